"""The standard load beside 5,000 HTTP targets that have each had one event and now sit idle."""

from contextlib import contextmanager
from functools import partial

from scripts.bench.daemon import Daemon, idle_cpu_ms, rule
from scripts.bench.harness import Row, Sample, Turn, compare, expect
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic, encode

TARGETS = (5_000, 50)  # In full, and when quick.
WOKEN_AT_ONCE = 250


def measure(run):
    traffic, count, idle = Traffic.of(run), run.size(100_000, 600), run.size(*TARGETS)
    with crowded(Daemon, traffic, idle) as busy, Daemon(traffic.config()) as plain:
        for daemon in busy, plain:  # To warm up.
            traffic.throughput(daemon, count // 5)
        ours, theirs = run.interleave(
            lambda: traffic.throughput(busy, count), lambda: traffic.throughput(plain, count)
        )
        title = f"{idle:,} idle targets"
        yield compare(f"Beside {title}", "events/s", ours, "without them", theirs)

        held = Sample(busy.memory_mb(), notes={"s to start": busy.start_s})
        yield compare(f"Memory, {title}", "MB", [held], "without them", [Sample(plain.memory_mb())])
        used, spared = map(Sample, idle_cpu_ms([busy, plain], run.size(5, 0.1)))
        yield Row(
            f"CPU at rest, {title}", "ms/s", used, baseline_name="without them", baseline=spared
        )


def turns(run, new_daemon):
    traffic, idle = Traffic.of(run), run.size(*TARGETS)
    with crowded(new_daemon, traffic, idle) as daemon:
        take = partial(traffic.throughput, daemon, run.size(10_000, 200))
        yield Turn(f"Beside {idle:,} idle targets", "events/s", take)


@contextmanager
def crowded(new_daemon, traffic, idle):
    names = [f"idle-{number}" for number in range(idle)]
    rules = {name: rule({"source": [name]}, name) for name in names}
    with Receiver() as receiver:
        config = traffic.config({name: receiver.target(name) for name in names}, rules)
        with new_daemon(config) as daemon:
            wakers = [encode(traffic.events[0] | {"source": name}) for name in names]
            for start in range(0, idle, WOKEN_AT_ONCE):
                daemon.publish(wakers[start : start + WOKEN_AT_ONCE])
                daemon.wait()
            expect("the targets reached", sorted(a.path for a in receiver.take()), sorted(names))
            yield daemon
