# Example Prometheus rules. Set `metrics = "127.0.0.1:4011"` under [daemon], and scrape that
# address as the job "eventd".
groups:
  - name: eventd
    rules:
      - alert: EventdDown
        expr: up{job="eventd"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "eventd on {{ $labels.instance }} does not answer"

      - alert: EventdStorageFull
        expr: eventd_storage_full == 1
        labels: { severity: critical }
        annotations:
          summary: "eventd is refusing events for want of room"

      - alert: EventdStorageFilling
        expr: (eventd_storage_used_bytes - eventd_storage_history_bytes) / eventd_storage_max_bytes > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Undelivered events and schedules fill {{ $value | humanizePercentage }} of max_storage"

      - alert: EventdTargetDown
        expr: eventd_target_down == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} is down; `eventd status` gives the cause"

      - alert: EventdTargetFailing
        expr: eventd_target_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} is failing; `eventd status` gives the cause"

      - alert: EventdTargetDisabled
        expr: eventd_target_disabled == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} is disabled; mend it, then run `eventd target resume`"

      - alert: EventdBacklogOld
        expr: eventd_oldest_age_seconds > 3600 unless eventd_target_paused == 1 unless eventd_target_disabled == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for {{ $labels.target }}"

      - alert: EventdTargetLeftPaused
        expr: eventd_target_paused == 1
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} has been paused for 12 hours"

      - alert: EventdDeadLetters
        expr: eventd_dead_letters > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.target }} has {{ $value }} dead letters; see `eventd dlq list`"

      - alert: EventdQueueUnread
        expr: eventd_queue_oldest_age_seconds > 86400
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has a message over a day old, which its retention will delete"

      - alert: EventdRefusingEvents
        expr: increase(eventd_refused_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Senders are getting {{ $labels.error }}"

      - alert: EventdSourceRefusing
        expr: increase(eventd_source_refused_total[1h]) > 0 unless increase(eventd_source_accepted_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has refused webhooks, and accepted none; `eventd status` says why"

      - alert: EventdSchedulesSkipped
        expr: increase(eventd_schedules_skipped_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Schedules were missed or too late; the log names them"

      - alert: EventdSlowAcknowledgements
        expr: histogram_quantile(0.99, rate(eventd_ack_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One publish in a hundred takes over half a second; check the disk"
