"""History goes first, then events are refused; all else goes on, and it recovers by itself."""

import errno
import json
from random import Random

import pytest
from botocore.exceptions import ClientError

from eventd.client.control import CommandFailed
from eventd.core.units import format_time
from tests.durability.harness.aws import events_client
from tests.durability.harness.queue_clients import TurnedAway
from tests.durability.harness.queue_traffic import QUEUES, TARGETS, QueueTraffic
from tests.support.daemon import event, eventually, routed_to

MIB = 1024**2
LARGE = event({"pad": "x" * 50_000})
SMALL_STORE = '[daemon]\nmax_storage = "2MiB"\n'
FILE = {"type": "file", "path": "out.jsonl"}  # Not on the faulty disk.


@pytest.fixture(params=["max_storage", "disk"])
def cramped(request, prepare):
    """Starts a daemon with a few megabytes of room."""

    def start_daemon(config, *flags):
        if request.param == "max_storage":
            return prepare(SMALL_STORE + config, *flags).start()
        daemon = prepare(config, *flags, faulty=True)
        daemon.disk.resize(24 * MIB)
        return daemon.start()

    return start_daemon


def fill(daemon):
    """Publish until refused. Returns the ids accepted."""
    ids = []
    for _ in range(1000):
        replies = daemon.send(*[LARGE] * 4)
        ids += [reply["id"] for reply in replies if "id" in reply]
        if errors := {reply["error"] for reply in replies if "error" in reply}:
            assert errors == {"StorageFull"}
            return ids
    raise AssertionError("storage never filled")


def written_ids(daemon):
    return [line["id"] for line in daemon.written()]


def one_time(name, at_ms, **keys):
    expression = f"at({format_time(at_ms).removesuffix('Z')})"
    return json.dumps({"name": name, "expression": expression, "event": event()} | keys)


def accepts(daemon):
    return "id" in daemon.send(event(source="eventd"))[0]


def test_history_is_given_up_so_that_nothing_is_refused(cramped, webhook):
    daemon = cramped(routed_to(hook=webhook.target()))
    ids = []
    for _ in range(75):  # 30 MB.
        ids += daemon.put(*[LARGE] * 8)
        daemon.wait()
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)
    assert daemon.trace(ids[-1])["deliveries"][0]["state"] == "delivered"
    assert daemon.status()["storage"]["history_bytes"] < 24 * MIB


def test_a_backlog_fills_storage_and_draining_it_makes_room(cramped):
    warnings = '[targets.own]\ntype = "file"\npath = "own.jsonl"\n'
    warnings += '[rules.own]\npattern.detail-type = ["Storage Nearly Full"]\ntargets = ["own"]\n'
    daemon = cramped(warnings + routed_to(out=FILE))
    daemon.control.call("target/pause", name="out")
    ids = fill(daemon)
    daemon.wait()
    status = daemon.status()
    assert (status["storage"]["state"], status["storage"]["history_bytes"]) == ("full", 0)
    assert status["targets"]["out"]["backlog"] == len(ids)
    assert len(daemon.written("own.jsonl")) == 1
    assert daemon.crash_and_restart().send(LARGE)[0]["error"] == "StorageFull"
    assert daemon.trace(ids[0])["deliveries"][0]["state"] == "pending"
    daemon.reload(daemon.config_path.read_text() + "[buses.added]\n")
    daemon.control.call("target/resume", name="out")
    daemon.wait()
    assert written_ids(daemon) == ids
    daemon.put(LARGE)
    eventually(lambda: daemon.log("storage has room again: accepting events"))


@pytest.mark.parametrize("remedy", ["dlq/redrive", "dlq/purge"])
def test_dead_letters_that_fill_storage_can_be_listed_and_cleared(cramped, webhook, remedy):
    webhook.answer = 400
    daemon = cramped(routed_to(hook=webhook.target()))
    ids = fill(daemon)
    daemon.wait()
    assert sorted(letter["id"] for letter in daemon.dead_letters()) == sorted(ids)
    webhook.answer = 200
    assert sum(page["count"] for page in daemon.control.stream(remedy)) == len(ids)
    daemon.wait()
    assert len(webhook.delivered()) == (len(ids) if remedy == "dlq/redrive" else 0)
    daemon.put(LARGE)


def test_queues_that_fill_storage_refuse_sends_and_can_be_drained(cramped):
    queues, random, pad = QueueTraffic(visibility_s=600, clock_error_s=1), Random(1), "x" * 50_000
    daemon = cramped(queues.configuration(), "--http", "127.0.0.1:0")
    for name in TARGETS:  # So that these events still have to move when there is no room.
        daemon.control.call("target/pause", name=name)
    details = [{"n": n, "queues": QUEUES, "key": n % 2, "pad": pad} for n in range(8)]
    queues.ledger.sending(details)
    daemon.put(*map(event, details))
    for detail in details:
        queues.promised(detail)

    def send_many():
        for _ in range(1000):
            queues.send(daemon, random, pad)

    with pytest.raises(TurnedAway, match="StorageFull"):
        send_many()
    daemon.crash_and_restart()
    for name in TARGETS:
        daemon.control.call("target/resume", name=name)

    def is_drained():
        has_backlog = any(daemon.target(name)["backlog"] for name in TARGETS)
        return queues.drain_some(daemon) and not has_backlog

    eventually(is_drained)
    assert queues.ledger.breaches() == {}
    queues.send(daemon, random, pad)


def test_forwards_and_delayed_events_go_on_and_schedules_wait_for_room(start):
    config = (
        SMALL_STORE
        + '[buses.side]\n[targets.out]\ntype = "file"\npath = "out.jsonl"\n'
        + '[rules.side]\nbus = "side"\npattern.source = ["test"]\ntargets = ["out"]\n'
        + '[targets.held]\ntype = "file"\npath = "held.jsonl"\n'
        + '[rules.held]\npattern.detail.pad = [{exists = true}]\ntargets = ["held"]\n'
        + routed_to(forward={"type": "bus", "bus": "side"})
    )
    daemon = start(config, "--clock", "manual")
    at_ms = daemon.now_ms() + 60_000
    daemon.control.call(
        "schedule/import", documents=[one_time("t", at_ms, event=event({"timed": 1}))]
    )
    ids = daemon.put(event(deliver_at=format_time(daemon.now_ms() + 61_000)))
    for name in ("held", "forward"):
        daemon.control.call("target/pause", name=name)
    ids += fill(daemon)
    daemon.control.call("target/resume", name="forward")
    daemon.advance("62s")
    assert sorted(written_ids(daemon)) == sorted(ids)
    daemon.control.call("target/resume", name="held")
    daemon.advance("2s")
    (fired,) = [line for line in daemon.written() if "timed" in line["detail"]]
    assert fired["time"] == format_time(at_ms)


@pytest.mark.parametrize("kind", ["delayed events", "one-time schedules"])
def test_storage_that_is_full_of_what_is_due_empties_itself(start, kind):
    daemon = start(SMALL_STORE + routed_to(out=FILE), "--clock", "manual")
    at_ms = daemon.now_ms() + 60_000
    in_the_way = [one_time(f"kept{n}", at_ms - 1000) for n in range(300)]
    list(daemon.control.stream("schedule/import", documents=in_the_way))
    count = 0
    while daemon.status()["storage"]["state"] != "full":
        if kind == "delayed events":
            daemon.put(LARGE | {"deliver-at": format_time(at_ms)})
        else:
            line = one_time(f"s{count}", at_ms, event=LARGE, delete_after_completion=True)
            daemon.control.call("schedule/import", documents=[line])
        count += 1
    daemon.advance("65s")
    assert len(daemon.written()) == count + len(in_the_way)
    daemon.put(LARGE)


def test_raising_max_storage_takes_effect_at_a_reload(start):
    daemon = start(SMALL_STORE + routed_to(out=FILE))
    daemon.control.call("target/pause", name="out")
    fill(daemon)
    daemon.reload(routed_to(out=FILE))
    daemon.put(LARGE)


def test_the_aws_api_calls_full_storage_retryable(start):
    daemon = start(SMALL_STORE + routed_to(out=FILE), "--http", "127.0.0.1:0")
    daemon.control.call("target/pause", name="out")
    fill(daemon)
    client = events_client(daemon, attempts=2)
    with pytest.raises(ClientError, match="max_storage") as caught:
        client.put_events(Entries=[{"Source": "test", "DetailType": "Test", "Detail": "{}"}])
    assert caught.value.response["ResponseMetadata"]["RetryAttempts"] == 1


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("unseen", [False, True], ids=["seen", "unseen"])
def test_delivery_goes_on_when_something_else_takes_the_last_byte(prepare, unseen, restart):
    daemon = prepare(routed_to(out=FILE), faulty=True)
    daemon.disk.resize(1024 * MIB)
    daemon.start().control.call("target/pause", name="out")
    ids = daemon.put(*[LARGE] * 140)  # Nearly as much as the log holds.
    daemon.wait()
    if restart:
        daemon.stop()
    daemon.disk.fill(unseen=unseen)
    if restart:
        daemon.start()
    ids += fill(daemon)
    daemon.control.call("target/resume", name="out")
    eventually(lambda: daemon.target("out")["backlog"] == 0)
    assert written_ids(daemon) == ids
    daemon.disk.unfill()
    eventually(lambda: accepts(daemon))
    assert (daemon.data_dir / "reserve").stat().st_size


def test_senders_and_commands_are_answered_while_no_write_at_all_succeeds(prepare):
    daemon = prepare(routed_to(out=FILE), faulty=True)
    daemon.disk.resize(1024 * MIB)
    ids = daemon.start().put(LARGE)
    daemon.wait()
    daemon.disk.fail("write", "eventd.db-wal", errno.ENOSPC, times=10**9)
    daemon.disk.fill()
    assert {daemon.send(event())[0]["error"] for _ in range(3)} == {"StorageFull"}
    assert daemon.status()["storage"]["state"] == "full"
    assert daemon.trace(ids[0])["deliveries"][0]["state"] == "delivered"
    daemon.control.call("target/pause", name="out")
    with pytest.raises(CommandFailed, match=r"the disk is .*full"):
        daemon.control.call("schedule/import", documents=[one_time("refused", 0)])
    daemon.disk.mend()
    daemon.disk.unfill()
    eventually(lambda: accepts(daemon))
    assert daemon.crash_and_restart().target("out")["state"] == "paused"


def test_a_spent_quota_counts_as_a_full_disk(start):
    daemon = start(routed_to(out=FILE), faulty=True)
    ids = daemon.put(event())
    daemon.wait()
    daemon.disk.fail("write", "eventd.db-wal", errno.EDQUOT, times=10**9)
    assert {daemon.send(event())[0]["error"] for _ in range(3)} == {"StorageFull"}
    daemon.disk.mend()
    ids.append(eventually(lambda: daemon.send(event())[0].get("id")))
    daemon.crash_and_restart().wait()
    assert set(written_ids(daemon)) == set(ids)


def test_max_backlog_refuses_only_events_for_the_full_target(start):
    other = '[targets.other]\ntype = "file"\npath = "other.jsonl"\n'
    other += '[rules.other]\npattern.source = ["eventd"]\ntargets = ["other"]\n'
    daemon = start(other + routed_to(out=FILE | {"max_backlog": 5}))
    daemon.control.call("target/pause", name="out")
    replies = daemon.send(*[event(dedup_key=str(n)) for n in range(8)])
    assert [reply.get("error") for reply in replies] == [None] * 5 + ["StorageFull"] * 3
    assert replies[-1]["message"] == "target out has 5 events waiting, which is its max_backlog"
    assert accepts(daemon)
    assert daemon.crash_and_restart().send(event())[0]["error"] == "StorageFull"
    daemon.control.call("target/resume", name="out")
    daemon.wait()
    (again,) = daemon.send(event(dedup_key="7"))
    daemon.wait()
    assert written_ids(daemon) == [reply["id"] for reply in (*replies[:5], again)]


@pytest.mark.parametrize("why", ["paused", "down", "ordered and down"])
def test_max_backlog_drops_the_oldest_on_record(start, webhook, why):
    webhook.answer = 503
    target = webhook.target(max_backlog=10, when_full="drop-oldest", ordered="ordered" in why)
    daemon = start(routed_to(hook=target), "--clock", "manual")
    if why == "paused":
        daemon.control.call("target/pause", name="hook")
    ids = []
    for count in (8, 1, 15, 6):
        ids += daemon.put(*[event()] * count)
        daemon.advance("1s")
    states = [daemon.trace(each)["deliveries"][0] for each in ids]
    assert [state["state"] == "dropped" for state in states] == [True] * 20 + [False] * 10
    assert "max_backlog" in states[0]["last_error"]
    eventually(lambda: len(daemon.log("dropped")) == 20)
    assert daemon.crash_and_restart().target("hook")["dropped"] == 20
    webhook.answer = 200
    daemon.control.call("target/resume", name="hook")
    daemon.advance("2m")
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids[20:])
