"""Healthy targets beside a dead one that has a million events waiting, and the memory used."""

from contextlib import contextmanager
from functools import partial

from scripts.bench.daemon import Daemon, rule
from scripts.bench.harness import Row, Sample, Turn, compare, expect
from scripts.bench.receiver import dead_target
from scripts.bench.traffic import Traffic, encode

SOURCE = "stuck"
EVENTS_AT_ONCE = 100_000
WAITING = (1_000_000, 2_000)  # In full, and when quick.
TITLE = "Beside a dead target, {:,} waiting"


def measure(run):
    traffic, count, waiting = Traffic.of(run), run.size(100_000, 600), run.size(*WAITING)
    with _burdened(Daemon, traffic, waiting) as burdened, Daemon(traffic.config()) as free:
        for daemon in burdened, free:  # To warm up.
            traffic.throughput(daemon, count // 5)
        ours, theirs = run.interleave(
            lambda: traffic.throughput(burdened, count), lambda: traffic.throughput(free, count)
        )
        peak = Sample(burdened.peak_memory_mb(), notes={"MB without": free.peak_memory_mb()})
    yield compare(TITLE.format(waiting), "events/s", ours, "without it", theirs)
    yield Row(f"Peak memory, {waiting:,} waiting", "MB", peak)


def turns(run, new_daemon):
    traffic, waiting = Traffic.of(run), run.size(*WAITING)
    with _burdened(new_daemon, traffic, waiting) as daemon:
        take = partial(traffic.throughput, daemon, run.size(10_000, 200))
        yield Turn(TITLE.format(waiting), "events/s", take)


@contextmanager
def _burdened(new_daemon, traffic, waiting):
    stuck = [encode(event | {"source": SOURCE}) for event in traffic.events]
    # One rule in a hundred also feeds the dead target, so that its backlog goes on growing.
    patterns = [{"source": [SOURCE]}, *list(traffic.rules.values())[::100]]
    rules = {f"dead-{number}": rule(pattern, "dead") for number, pattern in enumerate(patterns)}
    with dead_target() as target, new_daemon(traffic.config({"dead": target}, rules)) as daemon:
        for done in range(0, waiting, EVENTS_AT_ONCE):
            daemon.publish(stuck, min(EVENTS_AT_ONCE, waiting - done))
        daemon.wait()
        dead = daemon.target("dead")
        expect("the dead target", (dead["state"], dead["backlog"]), ("down", waiting))
        yield daemon
