"""A reload applies whole, and to all that is under way."""

import json
from concurrent.futures import ThreadPoolExecutor

from eventd.client.control import CommandFailed
from scripts.bench.daemon import rule, toml
from tests.support.daemon import event, eventually
from tests.support.sender import Sender
from tests.support.steady_load import steady_load

TESTS = {"source": ["test"]}
OUT = {"out": {"type": "file", "path": "out.jsonl"}}


def sending(**transform):
    return toml(targets=OUT, rules={"all": rule(TESTS, {"name": "out"} | transform)})


def test_a_new_transform_applies_to_all_that_is_sent_after_the_reload(start):
    daemon, ids = start(sending()), []
    for _ in range(8):  # Only events between matching and the disk are at risk.
        daemon.reload(sending())
        daemon.control.call("target/pause", name="out")
        with steady_load(daemon, at_once=20, senders=4) as accepted:
            daemon.reload(sending(input_path="$.id"))
        ids += accepted + daemon.put(event())
        daemon.control.call("target/resume", name="out")
        daemon.wait()
    written = daemon.written()
    assert sum(isinstance(line, dict) for line in written) == 0
    assert sorted(written) == sorted(ids)


def test_each_event_meets_the_rules_from_before_a_large_reload_or_those_from_after(start):
    def version(name):
        """The two rules that match are far apart, so a reload done in steps would part them."""
        target = {name: {"type": "file", "path": f"{name}.jsonl"}}
        filler = {f"{name}-m{n}": rule({"source": [f"{name}-{n}"]}) for n in range(3000)}
        first, last = ({f"{name}-{end}": rule(TESTS, name)} for end in "az")
        return target, first | filler | last

    (old, old_rules), (new, new_rules) = version("old"), version("new")
    daemon = start(toml(targets=old | new, rules=old_rules))
    with steady_load(daemon, at_once=1, senders=2) as ids:
        daemon.reload(toml(targets=old | new, rules=new_rules))
        (later,) = daemon.put(event())
    daemon.wait()
    by_old, by_new = ([x["id"] for x in daemon.written(f"{n}.jsonl")] for n in ("old", "new"))
    assert sorted(by_old + by_new) == sorted([*ids, later] * 2)
    assert set(by_old).isdisjoint(by_new)
    assert later in by_new


def limited_to(size):
    return f"[daemon]\nmax_event_size = {json.dumps(size)}\n"


def test_a_lower_max_event_size_applies_to_an_open_connection(start):
    daemon, large = start(limited_to("1MiB")), event({"pad": "x" * 5000})
    with Sender(daemon) as sender:
        assert "id" in sender.send(large)
        daemon.reload(limited_to("1KiB"))
        assert sender.send(large).get("error") == "EventTooLarge"
        assert "id" in sender.send(event())


def test_a_higher_max_event_size_applies_to_an_open_connection(start):
    daemon, large = start(limited_to("1KiB")), event({"pad": "x" * 500_000})
    with Sender(daemon) as sender:
        assert sender.send(large)["error"] == "EventTooLarge"
        daemon.reload(limited_to("1MiB"))
        assert "id" in sender.send(large)


def test_a_name_that_a_reload_is_about_to_store_cannot_be_taken_meanwhile(start_manual):
    daemon, last = start_manual(""), "s9999"
    daily = {"expression": "rate(1 day)", "start": "2040-01-01T00:00:00Z", "event": event()}
    config = toml(schedules={f"s{n}": daily for n in range(10_000)})

    def import_line(line):
        try:
            return str(list(daemon.control.stream("schedule/import", documents=[json.dumps(line)])))
        except CommandFailed as error:
            return str(error)

    with ThreadPoolExecutor(1) as pool:
        reload = pool.submit(daemon.reload, config)
        eventually(lambda: daemon.status()["schedules"]["next_due"])  # Its first page is in.
        imported = import_line(daily | {"name": last, "expression": "rate(2 days)"})
        reload.result()
    assert "comes from the configuration file" in imported
    (stored,) = daemon.control.stream("schedule/list", prefix=last)
    assert stored["owner"] == "file"
