"""Healthy targets beside a dead one that has a million events waiting, and the memory used."""

from scripts.bench.daemon import Daemon, rule
from scripts.bench.harness import Row, Sample, compare, expect
from scripts.bench.receiver import dead_target
from scripts.bench.traffic import Traffic, encode

SOURCE = "stuck"
EVENTS_AT_ONCE = 100_000


def measure(run):
    traffic, count = Traffic.of(run), run.size(100_000, 600)
    waiting = run.size(1_000_000, 2_000)
    stuck = [encode(event | {"source": SOURCE}) for event in traffic.events]
    # One rule in a hundred also feeds the dead target, so that its backlog goes on growing.
    patterns = [{"source": [SOURCE]}, *list(traffic.rules.values())[::100]]
    rules = {f"dead-{number}": rule(pattern, "dead") for number, pattern in enumerate(patterns)}
    with (
        dead_target() as target,
        Daemon(traffic.config({"dead": target}, rules)) as burdened,
        Daemon(traffic.config()) as free,
    ):
        for done in range(0, waiting, EVENTS_AT_ONCE):
            burdened.publish(stuck, min(EVENTS_AT_ONCE, waiting - done))
        burdened.wait()
        dead = burdened.target("dead")
        expect("the dead target", (dead["state"], dead["backlog"]), ("down", waiting))
        for daemon in burdened, free:  # To warm up.
            traffic.throughput(daemon, count // 5)
        ours, theirs = run.interleave(
            lambda: traffic.throughput(burdened, count), lambda: traffic.throughput(free, count)
        )
        peak = Sample(burdened.peak_memory_mb(), notes={"MB without": free.peak_memory_mb()})
    title = f"Beside a dead target, {waiting:,} waiting"
    yield compare(title, "events/s", ours, "without it", theirs)
    yield Row(f"Peak memory, {waiting:,} waiting", "MB", peak)
