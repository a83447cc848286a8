"""Prometheus metrics. They are read off existing counts at each scrape, so events pay nothing."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import anyio.to_thread
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from eventd.core.errors import Unavailable
from eventd.runtime.stats import Stats
from eventd.service.services import Services
from eventd.service.status import TargetFilter

# Shown even at zero, since `increase` cannot see the step that brings a series into being.
_ERRORS = (
    *("MalformedJson", "InvalidEvent", "EventTooLarge", "UnknownBus", "StorageFull", "Unavailable"),
    *("InvalidArgument", "NotAuthorizedForSourceException"),
)
_TARGET_COUNTERS = {
    "delivered": ("delivered", "Deliveries that succeeded."),
    "retried": ("retried", "Attempts that failed and will be made again."),
    "dead": ("dead_lettered", "Deliveries moved to the dead-letter queue."),
    "dropped": ("dropped", "Deliveries and dead letters dropped as the oldest past a limit."),
}
_TARGET_GAUGES = {
    "backlog": ("backlog", "Deliveries waiting, in flight or to be retried."),
    "dead_letters": ("dead", "Deliveries now in the dead-letter queue."),
    "oldest_age_seconds": ("oldest_age_s", "Age of the oldest delivery in the backlog."),
    "mailbox_depth": ("mailbox", "Messages in the target's mailbox."),
}


async def render_metrics(services: Services, wanted: TargetFilter) -> bytes:
    registry, status = CollectorRegistry(), None
    if services.cluster.why_away is None:
        with suppress(Unavailable):
            async with services.cluster.request():
                status = await services.status.snapshot(wanted)
    registry.register(_StatusCollector(status, services.stats))
    ProcessCollector(registry=registry)
    # Thousands of targets take long to write out, and the loop should not wait for that.
    return await anyio.to_thread.run_sync(generate_latest, registry)


class _StatusCollector(Collector):
    """There is no status while a cluster's database is away."""

    def __init__(self, status: dict[str, Any] | None, stats: Stats) -> None:
        self._status = status
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        if self._status is None or "cluster" in self._status:
            text = "1 while this node cannot use the database."
            yield GaugeMetricFamily("eventd_database_away", text, self._status is None)
        if self._status is not None:
            yield from self._from_status(self._status)
        yield from self._from_memory()

    def _from_status(self, status: dict[str, Any]) -> Iterator[Metric]:
        schedules, storage = status["schedules"], status["storage"]
        for name, text, value in (
            ("accepted", "Events acknowledged to senders.", status["accepted"]),
            ("unmatched", "Events that matched no rule.", status["unmatched"]),
            ("schedules_fired", "Occurrences and delayed events fired.", schedules["fired"]),
            ("schedules_skipped", "Occurrences missed or too late.", schedules["skipped"]),
        ):
            yield CounterMetricFamily(f"eventd_{name}", text, value)
        for name, text, value in (
            ("used_bytes", "Bytes that count towards max_storage.", storage["used_bytes"]),
            ("max_bytes", "The max_storage setting.", storage["max_bytes"]),
            ("history_bytes", "Bytes of history, which gives way first.", storage["history_bytes"]),
            ("full", "1 while events are refused for want of room.", storage["state"] == "full"),
        ):
            yield GaugeMetricFamily(f"eventd_storage_{name}", text, value)

        targets = status["targets"].items()
        for family, table in (
            (CounterMetricFamily, _TARGET_COUNTERS),
            (GaugeMetricFamily, _TARGET_GAUGES),
        ):
            for name, (key, text) in table.items():
                metric = family(f"eventd_{name}", text, labels=["target"])
                for target, facts in targets:
                    metric.add_metric([target], facts[key] or 0)
                yield metric
        for state in ("down", "failing", "paused", "disabled"):
            gauge = GaugeMetricFamily(f"eventd_target_{state}", f"1 if {state}.", labels=["target"])
            for target, facts in targets:
                gauge.add_metric([target], facts["state"] == state)
            yield gauge

        for family, name, key, text in (
            (GaugeMetricFamily, "visible", "visible", "Messages that wait to be received."),
            (GaugeMetricFamily, "in_flight", "in_flight", "Messages received and not yet deleted."),
            (GaugeMetricFamily, "delayed", "delayed", "Messages whose delay has not ended."),
            (GaugeMetricFamily, "oldest_age_seconds", "oldest_age_s", "Age of the oldest message."),
            (CounterMetricFamily, "expired", "expired", "Messages that outlived the retention."),
        ):
            metric = family(f"eventd_queue_{name}", text, labels=["queue"])
            for queue, facts in status["queues"].items():
                metric.add_metric([queue], facts[key] or 0)
            yield metric

        yield from _of_pipes(status["pipes"])
        yield from _of_sources(status["sources"])

        if cluster := status.get("cluster"):
            yield GaugeMetricFamily("eventd_nodes", "Live nodes.", len(status["nodes"]))
            yield GaugeMetricFamily(
                "eventd_database_no_standby",
                "1 if commits wait for no synchronous standby.",
                not cluster["has_synchronous_standby"],
            )
            yield GaugeMetricFamily(
                "eventd_database_oldest_transaction_seconds",
                "Age of the database's oldest open transaction.",
                cluster["oldest_transaction_s"],
            )

    def _from_memory(self) -> Iterator[Metric]:
        stats = self._stats
        refused = CounterMetricFamily("eventd_refused", "Events refused.", labels=["error"])
        for error in dict.fromkeys([*_ERRORS, *stats.refused]):
            refused.add_metric([error], stats.refused[error])
        yield refused
        for name, text, histogram in (
            ("ack_latency", "From reading an event to acknowledging it.", stats.ack_latency),
            (
                "delivery_latency",
                "From accepting an event to delivering it.",
                stats.delivery_latency,
            ),
            ("attempt_duration", "How long targets take to answer.", stats.attempt_latency),
            ("schedule_lateness", "From a due time to its synced firing.", stats.schedule_lateness),
        ):
            yield HistogramMetricFamily(
                f"eventd_{name}_seconds", text, histogram.buckets(), histogram.sum_s
            )


def _of_sources(sources: dict[str, dict[str, Any]]) -> Iterator[Metric]:
    for key, text in (
        ("accepted", "Webhooks accepted."),
        ("duplicates", "Webhooks that repeated an earlier one."),
        ("refused", "Webhooks refused."),
    ):
        counter = CounterMetricFamily(f"eventd_source_{key}", text, labels=["source"])
        for source, facts in sources.items():
            counter.add_metric([source], facts[key])
        yield counter
    text = "1 if the latest webhook was refused."
    gauge = GaugeMetricFamily("eventd_source_refusing", text, labels=["source"])
    for source, facts in sources.items():
        gauge.add_metric([source], facts["state"] == "refusing")
    yield gauge


def _of_pipes(pipes: dict[str, dict[str, Any]]) -> Iterator[Metric]:
    for family, key, text in (
        (CounterMetricFamily, "delivered", "Messages that left the queue for the target."),
        (CounterMetricFamily, "filtered", "Messages deleted since no filter matched."),
        (CounterMetricFamily, "failed", "Times that a message was left in the queue."),
        (GaugeMetricFamily, "in_flight", "Messages in hand."),
    ):
        metric = family(f"eventd_pipe_{key}", text, labels=["pipe"])
        for pipe, facts in pipes.items():
            metric.add_metric([pipe], facts[key])
        yield metric
    for state in ("failing", "missing", "paused", "stopped"):
        gauge = GaugeMetricFamily(f"eventd_pipe_{state}", f"1 if {state}.", labels=["pipe"])
        for pipe, facts in pipes.items():
            gauge.add_metric([pipe], facts["state"] == state)
        yield gauge
