"""One target on several nodes."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventd.client.control import CommandFailed
from tests.support.cluster import Nodes, rule_for, target, written
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import HANG, Webhook

BY_KEY = {"order_by": "$.detail.key"}


def keyed(source, count):
    return [event({"key": n % 20, "n": n}, source) for n in range(count)]


def by_key(bodies):
    numbers = defaultdict(list)
    for body in bodies:
        numbers[body["detail"]["key"]].append(body["detail"]["n"])
    return numbers


@pytest.fixture(scope="module")
def hook():
    with Webhook() as server:
        yield server


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shards")


@pytest.fixture(scope="module")
def pair(hook, directory):
    targets = {
        "local": {"type": "file", "path": "out.jsonl", **BY_KEY},
        "common": {"type": "file", "path": str(directory / "common.jsonl")},
        "program": {"type": "exec", "command": ["sh", "-c", "cat >> ran.jsonl"], "concurrency": 2},
        "ordered": hook.target("/ordered", backoff_first="1ms", **BY_KEY),
    }
    targets = {name: {"shards": 2 if name == "program" else 4} | x for name, x in targets.items()}
    config = "".join(target(name, **keys) + rule_for(name, name) for name, keys in targets.items())
    with Nodes() as nodes:
        yield nodes.start(config, config)


def test_keys_are_spread_over_the_nodes_and_each_stays_on_one_in_order(pair):
    events = keyed("local", 200)
    pair[0].put(*events[:100])
    pair[1].put(*events[100:])
    assert by_key(written(pair)) == by_key(events)
    here, there = (set(by_key(node.written())) for node in pair)
    assert here
    assert there
    assert not here & there


def test_order_holds_through_retries_and_redriven_events_keep_theirs(pair, hook):
    a, b = pair
    events, failed = keyed("ordered", 60), set()

    def fail_some_once(request):
        if (n := request.json["detail"]["n"]) % 7 or n in failed:
            return 200
        failed.add(n)
        return 500

    hook.answer = fail_some_once
    a.put(*events)
    eventually(lambda: len(hook.delivered("/ordered")) == 60)
    assert by_key(hook.delivered("/ordered")) == by_key(events)

    hook.answer = 404
    b.put(*events)
    eventually(lambda: a.target("ordered")["dead"] == 60)
    hook.answer = 200
    hook.requests.clear()
    assert a.redrive() == 60
    eventually(lambda: len(hook.delivered("/ordered")) == 60)
    assert by_key(hook.delivered("/ordered")) == by_key(events)


def test_nodes_that_append_to_one_file_leave_only_whole_lines(pair, directory):
    def send(node):
        large = event({"text": "x" * 200_000}, "common")
        return [sent for _ in range(12) for sent in node.put(*[large] * 4)]

    with ThreadPoolExecutor(2) as threads:
        ids = [sent for each in threads.map(send, pair) for sent in each]
    pair[0].wait()
    lines = (directory / "common.jsonl").read_bytes().splitlines()
    assert sorted(json.loads(line)["id"] for line in lines) == sorted(ids)


def test_a_program_runs_on_the_node_that_has_the_shard(pair):
    ids = [pair[0].put(event(source="program"))[0] for _ in range(4)]
    pair[0].wait()
    texts = [(node.directory / "ran.jsonl").read_text() for node in pair]
    assert [sum(sent in text for sent in ids) for text in texts] == [2, 2]


def test_the_shards_concurrency_adds_up_to_the_targets(nodes, webhook):
    webhook.answer = HANG
    config = routed_to(hook=webhook.target(shards=4, concurrency=8, timeout="1h"))
    a, b = nodes.start(config, config)
    for _ in range(4):
        a.put(*[event()] * 10)
    eventually(
        lambda: min(webhook.in_flight, *(x.target("hook")["in_flight"] for x in (a, b))) >= 8
    )
    assert (webhook.in_flight, b.target("hook")["in_flight"]) == (8, 8)


def test_an_ordered_targets_shards_change_only_once_it_has_drained(nodes, webhook):
    two, three = (routed_to(hook=webhook.target(shards=n, **BY_KEY)) for n in (2, 3))
    a, b = nodes.start(two, two)
    events = keyed("test", 80)
    a.control.call("target/pause", name="hook")
    a.put(*events[:40])
    with pytest.raises(CommandFailed, match="let it drain first"):
        b.reload(three)
    a.control.call("target/resume", name="hook")
    a.wait()
    b.reload(three)
    a.put(*events[40:])
    a.wait()
    assert by_key(webhook.delivered()) == by_key(events)


def test_an_unordered_targets_backlog_outlives_a_cut_in_its_shards(nodes, webhook):
    four, one = (routed_to(hook=webhook.target(shards=n)) for n in (4, 1))
    a, b = nodes.start(four, four)
    a.control.call("target/pause", name="hook")
    ids = [a.put(event())[0] for _ in range(8)]
    b.reload(one)
    a.control.call("target/resume", name="hook")
    a.wait()
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)


@pytest.mark.sqlite_only("it is about what SQLite does with shards")
def test_sqlite_ignores_shards(start, webhook):
    webhook.answer = HANG
    daemon = start(routed_to(hook=webhook.target(shards=4, concurrency=8, timeout="1h")))
    daemon.put(*[event()] * 20)
    eventually(lambda: webhook.in_flight == 8)
    assert [node["id"] for node in daemon.status()["nodes"]] == ["local"]
