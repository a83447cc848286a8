"""Trace, tail, pause, replay, backup, metrics and eventd's own events."""

import json
import socket
import time
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from eventd.client.control import CommandFailed
from eventd.core.units import time_or_none
from tests.support.daemon import EVERYTHING, Daemon, event, eventually, numbered, routed_to

pytestmark = pytest.mark.both_stores

FILE = {"type": "file", "path": "out.jsonl"}
LATE = '[targets.late]\ntype = "file"\npath = "late.jsonl"\n'


def test_trace_finds_an_event_among_many_until_history_ends(start_manual):
    daemon = start_manual(routed_to(out=FILE))
    daemon.put(event(id="needle"))
    daemon.put(*numbered(45_000))
    daemon.wait()
    daemon.crash_and_restart().advance("23h59m")
    (delivery,) = daemon.trace("needle")["deliveries"]
    assert (delivery["rule"], delivery["state"], delivery["attempts"]) == ("all", "delivered", 1)
    daemon.advance("1m")
    with pytest.raises(CommandFailed, match="no event has the id 'needle'; history is empty"):
        daemon.trace("needle")


def test_a_backlog_outlives_history_without_pinning_its_neighbours(start_manual):
    rare = '[rules.rare]\npattern.detail.rare = [true]\ntargets = ["late"]\n'
    daemon = start_manual('[daemon]\nhistory = "1m"\n' + LATE + rare)
    daemon.control.call("target/pause", name="late")
    ids = daemon.put(*(event({"rare": n % 100 == 0, "pad": "x" * 800}) for n in range(20_000)))
    full_bytes = daemon.status()["storage"]["used_bytes"]
    daemon.advance("1m")
    assert daemon.status()["storage"]["used_bytes"] < full_bytes / 10
    assert daemon.trace(ids[100])["deliveries"][0]["state"] == "pending"
    daemon.crash_and_restart().control.call("target/resume", name="late")
    daemon.wait()
    assert [line["id"] for line in daemon.written("late.jsonl")] == ids[::100]
    with pytest.raises(CommandFailed, match="no event"):
        daemon.trace(ids[100])


def test_what_is_left_of_many_batches_shares_pages(start_manual):
    rare = '[rules.rare]\npattern.detail.rare = [true]\ntargets = ["late"]\n'
    daemon = start_manual('[daemon]\nhistory = "1m"\n' + LATE + rare)
    daemon.control.call("target/pause", name="late")
    empty_bytes = daemon.status()["storage"]["used_bytes"]
    for _ in range(200):
        daemon.put(event({"rare": True}), *[event({"pad": "x" * 2300})] * 3)
    daemon.advance("1m")
    assert daemon.target("late")["backlog"] == 200
    assert daemon.status()["storage"]["used_bytes"] - empty_bytes < 200 * 1500


def test_history_stays_within_its_size(start):
    daemon = start('[daemon]\nhistory_size = "1MB"')
    ids = daemon.put(*[event({"pad": "x" * 1000})] * 5000)
    daemon.wait()
    assert 500_000 < daemon.status()["storage"]["history_bytes"] <= 1_000_000
    assert daemon.trace(ids[-1])["event"]["id"] == ids[-1]


def test_explain_uses_todays_rules_for_a_past_event(start):
    daemon = start()
    (event_id,) = daemon.put(event({"total": "42"}))
    daemon.reload(
        routed_to(out=FILE) + '[rules.big]\npattern.detail.total = [{numeric = [">", 9]}]'
    )
    explained = daemon.control.call("explain", id=event_id)
    (matched,), (missed,) = explained["matched"], explained["missed"]
    assert (matched["target"], json.loads(matched["payload"])["id"]) == ("out", event_id)
    assert (missed["rule"], missed["path"]) == ("big", "detail.total")


def test_tail_follows_what_its_filters_let_through(start):
    daemon = start("[buses.other]\n" + routed_to(out=FILE))
    filters = [{"pattern": '{"detail": {"n": [2]}}'}, {"bus": "other"}, {"target": "out"}]
    tails = [daemon.control.stream("tail", **each) for each in filters]
    assert [next(tail) for tail in tails] == [{"following": True}] * 3
    ids = daemon.put(event({"n": 0}, bus="other"), event({"n": 1}), event({"n": 2}))
    assert [next(tail)["event"]["id"] for tail in tails] == [ids[2], ids[0], ids[1]]


def test_a_slow_tail_is_told_what_it_missed_and_holds_nobody_up(start):
    daemon = start()
    tail = daemon.control.stream("tail")
    next(tail)
    count = len(daemon.put(*[event({"pad": "x" * 10_000})] * 1500))
    seen = missed = 0
    while seen + missed < count:
        line = next(tail)
        seen, missed = seen + ("event" in line), missed + line.get("missed", 0)
    assert (seen + missed, missed > 0) == (count, True)


def test_a_pause_survives_a_restart_and_its_events_do_not_age(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(max_age="10m")))
    daemon.put(event())
    daemon.advance("4m")
    daemon.control.call("target/pause", name="hook")
    daemon.put(event())
    attempts = len(webhook.requests)
    daemon.crash_and_restart().advance("7d")
    assert (daemon.target("hook")["state"], len(webhook.requests)) == ("paused", attempts)
    daemon.control.call("target/resume", name="hook")
    dead = []
    for duration in ("5m59s", "1s", "3m59s", "1s"):
        daemon.advance(duration)
        dead.append(daemon.target("hook")["dead"])
    assert dead == [0, 1, 1, 2]


def test_a_resume_rate_lasts_until_the_target_has_caught_up(start, webhook):
    daemon = start(routed_to(hook=webhook.target()))
    daemon.control.call("target/pause", name="hook")
    daemon.put(*numbered(26))
    began_s = time.monotonic()
    daemon.control.call("target/resume", name="hook", rate=50)
    daemon.wait()
    assert webhook.requests[25].at_s - began_s > 0.4
    assert daemon.target("hook")["catch_up_rate"] is None


def test_a_receiver_added_later_catches_up_by_replay(start_manual):
    daemon = start_manual(routed_to(out=FILE))
    daemon.put(event({"n": 1}))
    daemon.advance("1h")
    since_ms = daemon.now_ms()
    ids = daemon.put(*numbered(6))
    daemon.advance("1h")
    daemon.put(event({"n": 1}))
    odd = '[rules.odd]\npattern.detail.n = [1, 3, 5]\ntargets = ["late"]\n'
    daemon.reload(routed_to(out=FILE) + LATE + odd)
    daemon.control.call(
        "replay/start",
        name="catch-up",
        since=time_or_none(since_ms),
        until=time_or_none(since_ms + 1000),
        target="late",
        pattern='{"detail": {"n": [{"numeric": ["<", 5]}]}}',
    )
    daemon.wait()
    late = daemon.written("late.jsonl")
    assert [(x["id"], x["replay-name"]) for x in late] == [(ids[n], "catch-up") for n in (1, 3)]
    assert len(daemon.written()) == 8
    done = daemon.control.call("replay/show", name="catch-up")
    assert (done["state"], done["total"], done["sent"], done["note"]) == ("completed", 6, 2, None)


def test_a_replay_resumes_after_a_crash_without_skipping_or_doubling(start):
    daemon = start(LATE)
    ids = daemon.put(*numbered(200))
    daemon.control.call("target/pause", name="late")
    daemon.control.call("replay/start", name="slow", since="1w", target="late", rate=100)
    eventually(lambda: daemon.target("late")["backlog"])
    daemon.crash_and_restart().wait()
    daemon.control.call("target/resume", name="late")
    daemon.wait()
    assert [line["id"] for line in daemon.written("late.jsonl")] == ids


def test_a_replay_can_be_cancelled_and_never_replays_a_replay(start):
    daemon = start(routed_to(out=FILE))
    daemon.put(*numbered(5))
    daemon.control.call("replay/start", name="slow", since="1w", rate=0.01)
    eventually(lambda: len(daemon.written()) == 6)
    assert daemon.control.call("replay/cancel", name="slow")["state"] == "cancelled"
    daemon.control.call("replay/start", name="fast", since="1w")
    daemon.wait()
    names = [line.get("replay-name") for line in daemon.written()]
    assert names == [None] * 5 + ["slow"] + ["fast"] * 5


@pytest.mark.sqlite_only("a backup is a copy of SQLite's file")
def test_a_backup_opens_with_its_backlog(start):
    daemon = start(routed_to(out=FILE))
    daemon.control.call("target/pause", name="out")
    ids = daemon.put(*numbered(1000))
    restored = Daemon(routed_to(out=FILE))
    restored.data_dir.mkdir()
    with (restored.data_dir / "eventd.db").open("wb") as file:
        daemon.control.download("backup", file)
    with restored:
        restored.control.call("target/resume", name="out")
        restored.wait()
        assert [line["id"] for line in restored.written()] == ids
    eventually(lambda: not list(daemon.data_dir.glob("backup*")))


def test_metrics_count_what_happened_and_their_port_serves_nothing_else(start_manual, webhook):
    webhook.answer = lambda request: [200, 400, 503][request.json["detail"]["n"]]
    config = '[daemon]\nmetrics = "127.0.0.1:0"\n' + routed_to(hook=webhook.target())
    daemon = start_manual(config)
    daemon.send(*numbered(3), event(source="eventd"), {})
    daemon.wait()
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    url = f"http://{daemon.ready['metrics']}"
    values = {
        (sample.name.removeprefix("eventd_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(fetch(f"{url}/metrics").read().decode())
        for sample in family.samples
    }
    assert {
        ("accepted_total",): 4,
        ("unmatched_total",): 1,
        ("refused_total", "InvalidEvent"): 1,
        ("delivered_total", "hook"): 1,
        ("dead_total", "hook"): 1,
        ("retried_total", "hook"): 1,
        ("backlog", "hook"): 1,
        ("refused_total", "InvalidArgument"): 0,
        ("ack_latency_seconds_count",): 5,
        ("delivery_latency_seconds_count",): 1,
    }.items() <= values.items()
    assert fetch(f"{url}/healthz").read() == b"ok\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(f"{url}/api/status", b"{}")
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(str(daemon.control.address.control_socket))
        control.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 OK" in control.recv(1000)


def paging(pager):
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in pager.items())
    return (
        f'[targets.pager]\n{keys}[rules.page]\npattern.source = ["eventd"]\ntargets = ["pager"]\n'
    )


def test_eventd_announces_an_outage_its_dead_letters_and_the_recovery(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target(max_age="10m")) + paging(FILE))
    for _ in range(2):
        daemon.put(*numbered(10))
        daemon.advance("11m")
    webhook.answer = 200
    daemon.put(event())
    daemon.advance("1m")
    assert [(x["detail-type"], x["detail"]["target"]) for x in daemon.written()] == [
        ("Target Down", "hook"),
        ("Dead Letters", "hook"),
        ("Dead Letters", "hook"),  # Eleven minutes later.
        ("Target Recovered", "hook"),
    ]
    assert daemon.status()["accepted"] == 21


def test_announcements_cannot_feed_on_themselves(start_manual, webhook):
    webhook.answer = 500
    failing = webhook.target(max_retries=6)
    second_pager = paging(failing).replace("pager", "backup").replace("rules.page", "rules.more")
    daemon = start_manual(routed_to(hook=failing) + paging(failing) + second_pager)
    daemon.put(event())
    daemon.advance("1d")
    about = [x["event"]["detail"].get("target") for x in daemon.dead_letters()]
    assert sorted(about, key=str) == [None] + ["hook"] * 4


def test_an_announcement_is_not_sent_to_the_target_it_is_about(start_manual, webhook):
    webhook.answer = 400
    config = routed_to(hook=webhook.target()).replace(EVERYTHING, '{"id": [{"exists": true}]}')
    daemon = start_manual(config)
    daemon.put(event())
    daemon.wait()
    assert len(webhook.requests) == 1


def test_trace_says_why_an_untried_event_waits(start_manual, webhook):
    webhook.answer = 503
    daemon = start_manual(routed_to(hook=webhook.target()))
    daemon.put(*[event()] * 5)
    daemon.wait()
    (late,) = daemon.put(event())

    def delivery():
        return daemon.trace(late)["deliveries"][0]

    assert (delivery()["state"], delivery()["attempts"]) == ("pending", 0)
    assert delivery()["held_because"].startswith("the target is down: 503")
    daemon.control.call("target/pause", name="hook")
    assert delivery()["held_because"] == "the target is paused"
    webhook.answer = 200
    daemon.control.call("target/resume", name="hook")
    daemon.wait()
    assert (delivery()["state"], delivery()["held_because"]) == ("delivered", None)


def test_tail_and_trace_keep_to_their_limits(start):
    daemon = start()
    daemon.put(*[event(id="same")] * 1001)
    assert len(list(daemon.control.stream("trace", id="same"))) == 1000
    tails = [daemon.control.stream("tail") for _ in range(17)]
    assert [next(tail) for tail in tails[:16]] == [{"following": True}] * 16
    with pytest.raises(CommandFailed, match="16 readers"):
        next(tails[16])


FORWARDING = "[buses.side]\n" + routed_to(hop={"type": "bus", "bus": "side"})
ON_THE_SIDE = '[rules.side]\nbus = "side"\npattern.source = ["test"]\ntargets = ["late"]\n'


@pytest.mark.parametrize("before", ["", FORWARDING], ids=["new forward", "old forward"])
@pytest.mark.parametrize("rule", ["", ON_THE_SIDE], ids=["no rule", "rule on the other bus"])
def test_a_replay_to_one_target_sends_a_forwarded_event_once(start, before, rule):
    daemon = start(before)
    ids = daemon.put(event())
    daemon.wait()
    daemon.reload(FORWARDING + LATE + rule)
    daemon.control.call("replay/start", name="again", since="1w", target="late")
    daemon.wait()
    assert [line["id"] for line in daemon.written("late.jsonl")] == ids
