"""Attempts, retries, the breaker and the dead-letter queue."""

import time
from collections import Counter

import pytest

from eventd.client.control import CommandFailed
from eventd.core.units import parse_time_ms
from tests.support.daemon import EVERYTHING, event, eventually, numbered, routed_to
from tests.support.webhook import HANG

pytestmark = pytest.mark.both_stores

FILE = {"type": "file", "path": "out.jsonl"}


def only_delivery(daemon, event_id):
    (delivery,) = daemon.trace(event_id)["deliveries"]
    return delivery


def test_n_retries_are_n_plus_one_attempts_even_when_the_target_is_down(start_manual, webhook):
    webhook.answer = 500
    daemon = start_manual(routed_to(hook=webhook.target(max_retries=3)))
    ids = daemon.put(*numbered(10))
    daemon.advance("1m")
    assert len(webhook.requests) == 40
    letters = daemon.dead_letters()
    assert {letter["id"] for letter in letters} == set(ids)
    assert {(x["attempts"], x["reason"]) for x in letters} == {
        (4, "500: Internal Server Error (no retries left)")
    }
    assert (daemon.target("hook")["backlog"], daemon.target("hook")["dead"]) == (0, 10)


@pytest.mark.parametrize("answer", [400, 302, (503, {"Retry-After": "-1"})])
def test_a_final_answer_is_not_retried_and_does_not_open_the_breaker(start_manual, webhook, answer):
    webhook.answer = answer
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*numbered(8))
    daemon.advance("1h")
    assert len(webhook.requests) == 8
    assert (daemon.target("hook")["dead"], daemon.target("hook")["breaker"]) == (8, "closed")


def test_retry_after_is_honoured_across_a_restart(start_manual, webhook):
    webhook.answer = (429, {"Retry-After": "90"})
    daemon = start_manual(routed_to(hook=webhook.target()))
    (event_id,) = daemon.put(event())
    daemon.wait()
    webhook.answer = 200
    waiting = only_delivery(daemon, event_id)
    assert (waiting["state"], waiting["attempts"]) == ("retrying", 1)
    assert parse_time_ms(waiting["next_attempt_at"]) == daemon.now_ms() + 90_000
    daemon.crash_and_restart().advance("89s")
    assert len(webhook.requests) == 1
    daemon.advance("1h")
    assert [request.status for request in webhook.requests] == [429, 200]
    done = only_delivery(daemon, event_id)
    assert (done["state"], done["attempts"], done["last_error"][:3]) == ("delivered", 2, "429")


def test_an_open_breaker_spends_no_attempts_and_drains_on_recovery(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(concurrency=1)))
    ids = daemon.put(*numbered(300))
    daemon.advance("10m")
    down = daemon.target("hook")
    assert (down["state"], down["backlog"], down["last_error"][:3]) == ("down", 300, "503")
    assert 0 < parse_time_ms(down["next_try"]) - daemon.now_ms() <= 60_000
    assert 5 + 10 <= len(webhook.requests) <= 5 + 27  # Probes end up 30 to 60 seconds apart.
    assert only_delivery(daemon, ids[150])["state"] == "pending"  # Probes take from both ends.
    webhook.answer = 200
    daemon.advance("1m")
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)
    assert daemon.target("hook")["state"] == "ok"
    eventually(lambda: daemon.log("target recovered"))
    assert (len(daemon.log("target down")), len(daemon.log("target recovered"))) == (1, 1)


def test_a_start_probes_at_once(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(event())
    daemon.advance("10m")
    webhook.answer = 200
    daemon.crash_and_restart().wait()
    assert len(webhook.delivered()) == 1


def test_a_few_events_that_always_fail_cannot_keep_a_target_down(start_manual, webhook):
    webhook.answer = lambda request: 500 if request.json["detail"] else 200
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*numbered(6))
    daemon.advance("5m")
    assert daemon.target("hook")["state"] == "down"
    (healthy,) = daemon.put(event())
    daemon.advance("1m")
    assert [body["id"] for body in webhook.delivered()] == [healthy]


def test_events_expire_on_time_behind_an_open_breaker(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(max_age="10m")))
    daemon.put(*numbered(2000))
    daemon.advance("9m59s")
    assert daemon.target("hook")["dead"] == 0
    daemon.advance("1s")
    assert (daemon.target("hook")["backlog"], daemon.target("hook")["dead"]) == (0, 2000)
    reason = daemon.dead_letters()[-1]["reason"]
    assert reason == "older than max_age of 10m; last error: 503: Service Unavailable"


def test_a_hanging_target_delays_no_other(start, webhook):
    webhook.answer = HANG
    daemon = start(routed_to(hook=webhook.target(timeout="1h", concurrency=3), out=FILE))
    ids = daemon.put(*(event({"pad": "x" * 1000}) for _ in range(10_000)))
    eventually(lambda: daemon.target("out")["delivered"] == len(ids))
    assert [line["id"] for line in daemon.written()] == ids
    eventually(lambda: webhook.in_flight >= 3)
    assert (webhook.most_in_flight, daemon.target("hook")["backlog"]) == (3, len(ids))


def test_a_target_that_overflowed_its_mailbox_gets_each_event_once(start, webhook):
    daemon = start(routed_to(out=FILE))
    daemon.control.call("target/pause", name="out")
    ids = daemon.put(*(event({"pad": "x" * 1000}) for _ in range(5000)))
    daemon.control.call("target/resume", name="out")
    ids += daemon.put(*numbered(5000))
    daemon.wait()
    assert [line["id"] for line in daemon.written()] == ids


def test_rate_spaces_attempts_out(start_manual, webhook):
    daemon = start_manual(routed_to(hook=webhook.target(rate=50)))
    began_s = time.monotonic()
    daemon.put(*numbered(26))
    daemon.wait()
    assert len(webhook.requests) == 26
    assert webhook.requests[-1].at_s - began_s > 0.4


def test_redrive_goes_only_to_the_failed_target_and_keeps_the_id(start_manual, webhook):
    webhook.answer = 404
    daemon = start_manual(routed_to(hook=webhook.target(), out=FILE))
    first, second = daemon.put(*numbered(2))
    daemon.advance("3d")  # Past max_age and history: a dead letter outlives both.
    webhook.answer = 200
    assert daemon.redrive(dry_run=True) == 2
    assert daemon.redrive(since="now") == daemon.redrive(target="out") == 0
    assert daemon.redrive(id=second) == 1
    daemon.wait()
    assert [body["id"] for body in webhook.delivered()] == [second]
    assert len(daemon.written()) == 2
    assert [letter["id"] for letter in daemon.dead_letters(target="hook")] == [first]


def test_a_redrive_that_fails_again_ends(start_manual, webhook):
    webhook.answer = 404
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*numbered(200))
    daemon.wait()
    assert daemon.redrive() == 200
    daemon.wait()
    assert (len(webhook.requests), daemon.target("hook")["dead"]) == (400, 200)


def test_a_purge_is_on_record(start_manual, webhook):
    webhook.answer = 404
    daemon = start_manual(routed_to(hook=webhook.target()))
    (event_id,) = daemon.put(event())
    daemon.wait()
    assert daemon.control.call("dlq/purge", target="hook")["count"] == 1
    assert (daemon.dead_letters(), only_delivery(daemon, event_id)["state"]) == ([], "dropped")
    with pytest.raises(CommandFailed, match="no target 'hok'; did you mean 'hook'"):
        daemon.control.call("dlq/purge", target="hok")


def with_template(webhook, template):
    return f"""
        [targets.hook]
        type = "http"
        url = "{webhook.url}"
        headers = {{ X-Parcel = "$.detail.code" }}
        [rules.parcels]
        pattern = '{EVERYTHING}'
        targets = [{{name = "hook", input_paths.p = "$.detail.p", input_template = '{template}'}}]
    """


def test_what_cannot_be_rendered_is_dead_lettered_until_the_template_is_mended(start, webhook):
    daemon = start(with_template(webhook, '{"parcel": "<p>"}'))
    daemon.put(event({"code": "PX-41", "p": {"kg": 2}}))
    daemon.wait()
    (letter,) = daemon.dead_letters()
    assert (letter["code"], letter["attempts"], webhook.requests) == ("INVALID_JSON", 0, [])
    daemon.reload(with_template(webhook, '{"parcel": <p>, "by": <aws.events.rule-name>}'))
    daemon.redrive()
    daemon.wait()
    (request,) = webhook.requests
    assert request.json == {"parcel": {"kg": 2}, "by": "parcels"}
    assert request.headers["X-Parcel"] == "PX-41"


def test_a_forward_keeps_the_envelope_and_goes_one_hop(start):
    daemon = start(
        routed_to(forward={"type": "bus", "bus": "second"})
        + f"""
        [buses.second]
        [targets.out]
        type = "file"
        path = "out.jsonl"
        [targets.back]
        type = "bus"
        bus = "default"
        [rules.second]
        bus = "second"
        pattern = '{EVERYTHING}'
        targets = ["out", "back"]
        """
    )
    (event_id,) = daemon.put(event({"n": 1}))
    daemon.wait()
    trace = daemon.trace(event_id)
    assert daemon.written() == [trace["event"]]
    assert [(d["bus"], d["target"], d["state"]) for d in trace["deliveries"]] == [
        ("default", "forward", "delivered"),
        ("second", "out", "delivered"),
        ("second", "back", "dead"),
    ]
    assert daemon.dead_letters()[0]["code"] == "THIRD_ACCOUNT_HOP_DETECTED"
    assert (daemon.status()["accepted"], daemon.target("forward")["delivered"]) == (1, 1)


def test_a_rule_may_have_no_targets_or_sixty(start):
    files = {f"t{n}": {"type": "file", "path": f"{n}.jsonl"} for n in range(60)}
    daemon = start(routed_to(**files) + f"[rules.none]\npattern = '{EVERYTHING}'\n")
    ids = daemon.put(*numbered(3))
    daemon.wait()
    assert all([line["id"] for line in daemon.written(f"{n}.jsonl")] == ids for n in range(60))
    trace = daemon.trace(ids[0])
    assert (sorted(trace["rules"]), len(trace["deliveries"])) == (["all", "none"], 60)


def test_an_exec_target_is_retried_and_its_error_kept(start_manual):
    script = "cat >> out.jsonl; echo >> out.jsonl; echo no luck >&2; exit 3"
    target = {"type": "exec", "command": ["sh", "-c", script], "max_retries": 1}
    daemon = start_manual(routed_to(run=target))
    (event_id,) = daemon.put(event())
    daemon.advance("1s")
    assert [line["id"] for line in daemon.written()] == [event_id] * 2
    assert all(part in daemon.dead_letters()[0]["reason"] for part in ("3", "no luck"))


def test_a_webhook_id_can_tell_two_rules_apart_and_yet_repeat_at_a_retry(start_manual, webhook):
    webhook.answer = 503
    rules = '[rules.again]\npattern.source = ["test"]\n'
    rules += 'targets = ["hook", { name = "hook", input = "1" }]\n'
    daemon = start_manual(routed_to(hook=webhook.target(webhook_id="event-and-rule")) + rules)
    (event_id,) = daemon.put(event())
    daemon.wait()
    webhook.answer = 200
    daemon.advance("1m")
    headers = [request.headers for request in webhook.requests]
    assert list(Counter(each["webhook-id"] for each in headers).values()) == [2, 2, 2]
    assert {each["X-Eventd-Event-Id"] for each in headers} == {event_id}
