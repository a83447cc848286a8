"""The most memory that a daemon adds, over what it had at rest, for targets in trouble."""

import os
import socket
import time
from contextlib import contextmanager

from scripts.bench.daemon import EVERYTHING, Daemon, rule, toml
from scripts.bench.harness import Row, Sample, expect
from scripts.bench.receiver import dead_target
from scripts.bench.traffic import encode
from tests.support.costly import KILOBYTE, multiplied
from tests.support.daemon import event, eventually

TARGETS_OF_A_RULE = 1000


def measure(run):
    yield wide_fan_out(run.size(1000, 10), run.size(3000, 30))
    yield large_backlogs(run.size(100, 3), run.size(6, 1))
    yield multiplying_template(run.size(4000, 40), run.size(1000, 10))
    yield hanging_targets(run.size(300, 3), run.size(200, 20), run.size(5, 0.1))


def to_all(names):
    """Rules that between them send the source `wide` to every target."""
    return {
        f"wide-{start}": rule({"source": ["wide"]}, *names[start : start + TARGETS_OF_A_RULE])
        for start in range(0, len(names), TARGETS_OF_A_RULE)
    }


def expect_of_each(daemon, names, **wanted):
    targets = daemon.status()["targets"]
    found = {tuple(targets[name][key] for key in wanted) for name in names}
    expect(f"the targets' {' and '.join(wanted)}", found, {tuple(wanted.values())})


def _added(title, daemon, rest_mb):
    added = Sample(daemon.peak_memory_mb() - rest_mb, notes={"MB at rest": rest_mb})
    return Row(f"Memory, {title}", "MB", added)


def _names(count):
    return [f"t{number}" for number in range(count)]


def _each_its_own(names, target):
    rules = {name: rule({"source": [name]}, name) for name in names}
    return toml(targets=dict.fromkeys(names, target), rules=rules)


def wide_fan_out(targets, events):
    names = _names(targets)
    with (
        dead_target() as dead,
        Daemon(toml(targets=dict.fromkeys(names, dead), rules=to_all(names))) as daemon,
    ):
        rest_mb = daemon.memory_mb()
        daemon.publish([encode(event(source="wide"))], events)
        daemon.wait()
        expect_of_each(daemon, names, state="down", backlog=events)
        return _added(f"{events:,} events for {targets:,} down targets", daemon, rest_mb)


def large_backlogs(targets, each_mb):
    names, events = _names(targets), each_mb * 100
    with dead_target() as dead, Daemon(_each_its_own(names, dead)) as daemon:
        rest_mb = daemon.memory_mb()
        for name in names:
            daemon.publish([encode(event({"pad": KILOBYTE * 10}, name))], events)
        daemon.wait()
        expect_of_each(daemon, names, state="down", backlog=events)
        return _added(f"{targets} down targets with {each_mb} MB each", daemon, rest_mb)


def multiplying_template(times, events):
    config = toml(
        targets={"out": {"type": "file", "path": os.devnull}},
        rules={"all": rule(EVERYTHING, multiplied("out", times))},
    )
    with Daemon(config) as daemon:
        rest_mb = daemon.memory_mb()
        daemon.control.call("target/pause", name="out")
        daemon.publish([encode(event({"pad": KILOBYTE}))], events)
        daemon.control.call("target/resume", name="out")
        daemon.wait()
        expect_of_each(daemon, ["out"], delivered=events, retried=0)
        return _added(f"{events:,} events of 1 KB rendered {times:,} times", daemon, rest_mb)


def hanging_targets(targets, event_kb, hang_s):
    """Each has an event of its own for every one of its sixteen connections, and a few more."""
    names, events = _names(targets), 20
    with _hanging_target() as hanging, Daemon(_each_its_own(names, hanging)) as daemon:
        rest_mb = daemon.memory_mb()
        for name in names:
            daemon.publish([encode(event({"pad": KILOBYTE * event_kb}, name))], events)
        eventually(lambda: daemon.target(names[0])["in_flight"])
        time.sleep(hang_s)  # `wait` would not return, and the last attempts have yet to start.
        expect_of_each(daemon, names, backlog=events, retried=0)
        return _added(f"{targets} targets hanging on {event_kb} KB events", daemon, rest_mb)


@contextmanager
def _hanging_target():
    """A target's settings. Its port listens, but nothing accepts or reads there."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as held:
        url = f"http://127.0.0.1:{held.getsockname()[1]}/"
        yield {"type": "http", "url": url, "timeout": "1h"}
