"""Commands see, and act on, the whole cluster from any node."""

from contextlib import closing

import pytest

from eventd.client.control import CommandFailed
from tests.endpoints.support import OPEN
from tests.support.cluster import Nodes, metrics, rule_for, target, written
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import Webhook

FILE = {"type": "file", "path": "out.jsonl"}


@pytest.fixture(scope="module")
def hook():
    with Webhook() as server:
        yield server


@pytest.fixture(scope="module")
def trio(hook):
    config = OPEN + target("out", **FILE) + rule_for("test", "out")
    for name in ("paused", "dying", "failing"):
        config += target(name, **hook.target(f"/{name}", backoff_first="1h", backoff_max="1h"))
        config += rule_for(name, name)
    with Nodes() as nodes:
        yield nodes.start(config, config, config)


def test_a_dedup_key_is_known_to_every_node(trio):
    replies = [node.send(event(dedup_key="once"))[0] for node in trio]
    assert [reply.get("duplicate", False) for reply in replies] == [False, True, True]
    (first,) = {reply["id"] for reply in replies}
    assert [line["id"] for line in written(trio)].count(first) == 1


def test_status_trace_and_metrics_count_all_nodes_events(trio):
    trio[0].wait()
    before = trio[0].status()
    ids = [node.put(event())[0] for node in trio]
    trio[1].wait()
    for node in trio:
        status = node.status()
        assert status["accepted"] == before["accepted"] + 3
        assert status["targets"]["out"]["delivered"] == before["targets"]["out"]["delivered"] + 3
        assert [each["id"] for each in status["nodes"]] == [x["id"] for x in before["nodes"]]
        for sent in ids:
            assert [each["state"] for each in node.trace(sent)["deliveries"]] == ["delivered"]
        shown = metrics(node)
        assert shown["accepted_total"] == status["accepted"]
        assert (shown["nodes"], shown["database_away"], shown["database_no_standby"]) == (3, 0, 1)
        assert "database_oldest_transaction_seconds" in shown


def test_tail_follows_every_node(trio):
    with closing(trio[1].control.lines("tail")) as lines:
        assert b"following" in next(lines)
        for node in trio:
            (sent,) = node.put(event())
            assert sent.encode() in next(lines)


def test_a_pause_holds_everywhere_and_any_node_resumes_at_a_rate(trio, hook):
    for turn in range(3):
        a, b, c = trio[turn:] + trio[:turn]
        hook.requests.clear()
        a.control.call("target/pause", name="paused")
        ids = b.put(*[event(source="paused")] * 2)
        c.wait()
        assert (c.target("paused")["state"], hook.delivered("/paused")) == ("paused", [])
        c.control.call("target/resume", name="paused", rate=0.001)
        eventually(lambda: hook.delivered("/paused"))
        assert a.target("paused")["catch_up_rate"] == 0.001
        assert len(hook.delivered("/paused")) == 1
        b.control.call("target/resume", name="paused")
        a.wait()
        assert sorted(body["id"] for body in hook.delivered("/paused")) == sorted(ids)


def test_dead_letters_are_listed_redriven_and_purged_anywhere(trio, hook):
    a, b, c = trio
    hook.answer = 404
    ids = [node.put(event(source="dying"))[0] for node in trio]
    a.wait()
    hook.answer = 200
    for node in trio:
        assert sorted(letter["id"] for letter in node.dead_letters()) == sorted(ids)
    assert a.control.call("dlq/purge", id=ids[0])["count"] == 1
    assert b.redrive() == 2
    c.wait()
    assert sorted(body["id"] for body in hook.delivered("/dying")) == sorted(ids[1:])
    assert c.dead_letters() == []


def test_every_node_shows_why_a_target_is_failing(trio, hook):
    hook.answer = 500
    trio[0].put(event(source="failing"))
    trio[0].wait()
    hook.answer = 200
    for node in trio:
        eventually(lambda node=node: "500" in (node.target("failing")["last_error"] or ""))


def test_every_node_shows_when_an_endpoint_is_next_tried(trio, hook):
    waits = {"backoff_first": "1h", "backoff_max": "1h"}
    trio[0].control.call(
        "endpoint/put", name="acme", url=hook.url, pattern={"source": ["acme"]}, **waits
    )
    hook.answer = 500
    trio[1].put(event(source="acme"))
    trio[1].wait()
    hook.answer = 200
    for node in trio:
        eventually(lambda node=node: node.control.call("endpoint/show", name="acme")["next_try"])


def test_backup_and_the_manual_clock_say_what_to_do_instead(trio, nodes, tmp_path):
    assert "pg_dump" in trio[0].cli("backup", tmp_path / "copy").stderr
    assert not (tmp_path / "copy" / "eventd.db").exists()
    alone = nodes.make("", "--clock", "manual").start()
    second = nodes.make()
    second.spawn()
    assert second.process.wait(60) != 0
    assert "a manual clock cannot be shared" in second.log_path.read_text()
    alone.put(event())


def test_a_replay_is_started_and_cancelled_anywhere_and_outlives_its_leader(nodes):
    config = routed_to(out=FILE)
    a, b, c = nodes.start(config, config, config)
    ids = a.put(*[event()] * 20) + c.put(*[event()] * 20)
    b.control.call("replay/start", name="stuck", since="1w", rate=0.001)
    with pytest.raises(CommandFailed, match="already a replay"):
        c.control.call("replay/start", name="stuck", since="1w")
    assert c.control.call("replay/cancel", name="stuck")["state"] == "cancelled"

    c.control.call("replay/start", name="moved", since="1w", rate=25)
    eventually(lambda: b.control.call("replay/show", name="moved")["sent"])
    assert a.stop() == 0
    lines = written([b, c, a])
    assert sorted(x["id"] for x in lines if x.get("replay-name") == "moved") == sorted(ids)
    states = {each["name"]: each["state"] for each in b.control.stream("replay/list")}
    assert states == {"stuck": "cancelled", "moved": "completed"}


def test_max_storage_bounds_the_whole_cluster(nodes):
    config = '[daemon]\nmax_storage = "16MB"\n' + routed_to(out=FILE)
    a, b = nodes.start(config, config)
    a.control.call("target/pause", name="out")
    large = event({"text": "x" * 900_000})
    eventually(lambda: a.send(large)[0].get("error") == "StorageFull")
    # eventd's own event about the storage may be stored between two looks.
    eventually(lambda: len({node.status()["storage"]["used_bytes"] for node in (a, b)}) == 1)
    assert b.send(large)[0]["error"] == "StorageFull"
    b.control.call("target/resume", name="out")
    for node in (a, b):
        eventually(lambda node=node: "id" in node.send(large)[0])
