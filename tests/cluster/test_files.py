"""Configuration files that differ, and changing one a node at a time."""

import json

import pytest

from eventd.config.load import load_config
from eventd.config.shared_file import file_digest, shared_part
from tests.support.cluster import rule_for, target, written
from tests.support.daemon import event, eventually

NAMES = [f"new{n}" for n in (0, 1, 4, 5)]  # Two would be placed on each of two nodes.
OLD = target("out", type="file", path="out.jsonl") + rule_for("test", "out")
NEW = (
    OLD
    + "".join(target(name, type="file", path=f"{name}.jsonl") for name in NAMES)
    + rule_for("new", *NAMES)
    + '[schedules.yearly]\nexpression = "cron(0 0 1 1 ? *)"\ntargets = ["new0"]\n'
)


def file_warnings(node):
    return [each for each in node.status()["cluster"]["warnings"] if "file" in each]


def delivered_to_new(node):
    return [line["id"] for name in NAMES for line in written([node], f"{name}.jsonl")]


def in_force(node):
    """Which of the two files' rules and schedules the node goes by."""
    (sent,) = node.put(event(source="new"))
    found = len(node.trace(sent)["deliveries"]), len(list(node.control.stream("schedule/list")))
    return {(0, 0): OLD, (len(NAMES), 1): NEW}[found]


def test_a_file_changes_a_node_at_a_time_in_both_directions(nodes):
    a, b = nodes.start(OLD, OLD)
    b_id = b.status()["cluster"]["node"]
    assert file_warnings(a) == []

    a.reload(NEW)
    assert in_force(b) is NEW
    assert len(delivered_to_new(a)) == len(NAMES)
    differ, behind = file_warnings(b)
    assert "differ" in differ
    assert b_id in behind
    assert [node["file_is_current"] for node in a.status()["nodes"]] == [True, False]
    assert behind in a.cli("status").stdout
    eventually(lambda: behind in [line["warning"] for line in b.log("configuration")])
    b.reload(NEW)
    assert file_warnings(a) == []

    a.wait()
    b.reload(OLD)
    assert in_force(a) is OLD
    a.reload(OLD)
    assert (file_warnings(b), a.dead_letters()) == ([], [])


@pytest.mark.parametrize(
    ("old", "new", "is_told"),
    [
        ("sources.shop", "sources.store", True),
        ('"bearer"', '"github"', True),
        ("10.1.", "10.2.", True),
        ('["read"]', '["manage"]', True),
        ("keys.ann", "keys.bob", True),
        ("first-secret", "other-secret", False),
        ("node1", "node2", False),
    ],
)
def test_files_are_told_apart_by_their_sources_and_access(tmp_path, old, new, is_told):
    def digest(text):
        (path := tmp_path / "eventd.toml").write_text(text)
        return file_digest(config := load_config(path), shared_part(config))

    text = """
        [api]
        allowed_hosts = ["node1"]
        endpoint_networks = ["10.1.0.0/16"]
        keys.ann = { secret = "first-secret-of-the-key" }
        tokens.shop = { secret = "first-secret-of-the-token", can = ["read"] }
        [sources.shop]
        verify = "bearer"
        secret = "first-secret-of-the-source"
    """
    assert old in text
    assert (digest(text) != digest(text.replace(old, new))) == is_told


def test_the_last_reload_wins_and_no_restart_undoes_it(nodes):
    a, b = nodes.start(OLD, OLD)
    a.reload(NEW)
    b.stop()
    assert in_force(b.start()) is NEW
    (bare,) = nodes.start(None)
    assert in_force(bare) is NEW
    bare.control.call("reload")
    assert in_force(a) is NEW
    a.wait()
    b.control.call("reload")
    assert [in_force(node) for node in (a, b, bare)] == [OLD] * 3
    assert a.dead_letters() == []


def test_an_old_node_holds_the_backlog_of_a_target_that_it_has_not_heard_of(nodes):
    old, new = nodes.start(OLD, NEW)
    new.stop()
    ids = old.put(*[event(source="new")] * 3)
    line = {"name": "extra", "expression": "cron(0 0 1 1 ? *)", "targets": ["new1"]}
    assert old.control.call("schedule/import", documents=[json.dumps(line)]) == {"saved": 1}
    old.crash_and_restart().wait()
    facts = old.target("new0")
    assert (facts["state"], facts["backlog"], old.dead_letters()) == ("missing", 3, [])
    assert "update the file" in facts["last_error"]
    old.reload(NEW)
    assert sorted(delivered_to_new(old)) == sorted(ids * len(NAMES))


def test_an_old_node_holds_what_it_would_send_to_a_renamed_queue_or_bus(nodes):
    def config(name):
        text = f"[queues.{name}]\n[buses.{name}]\n" + rule_for("test", *queues, *buses)
        text += "".join(target(each, type="queue", queue=name) for each in queues)
        return text + "".join(target(each, type="bus", bus=name) for each in buses)

    queues, buses = ([f"to-{kind}{n}" for n in range(8)] for kind in ("queue", "bus"))
    a, b = nodes.start(config("before"), config("before"))
    a.reload(config("after"))
    a.put(event())
    a.wait()
    held = {name[:-1] for name, each in a.status()["targets"].items() if each["backlog"]}
    assert (held, a.dead_letters()) == ({"to-queue", "to-bus"}, [])
    b.reload(config("after"))
    a.wait()
    assert {each["delivered"] for each in a.status()["targets"].values()} == {1}


def test_a_removed_targets_backlog_is_delivered_or_dead_but_never_stranded(nodes):
    a, b = nodes.start(NEW, NEW)
    for name in NAMES:
        a.control.call("target/pause", name=name)
    a.put(event(source="new"))
    a.reload(OLD)
    b.reload(OLD)
    a.wait()
    assert sorted(letter["target"] for letter in b.dead_letters()) == NAMES
