"""Every event goes to 60 targets: over HTTP beside a bare client, and to files beside one file."""

import time

from scripts.bench.daemon import EVERYTHING, Daemon, rule, toml
from scripts.bench.harness import Sample, compare, expect, p99_ms
from scripts.bench.posting import bare_loop, through_daemon
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic, file_targets

TARGETS = 60


def measure(run):
    lines = Traffic.of(run).lines
    count = run.size(200, 10)
    with Receiver() as receiver:
        hooks = {f"hook-{n}": receiver.target(f"hook-{n}") for n in range(TARGETS)}
        with _sending_to(hooks) as daemon:
            through_daemon(daemon, receiver, lines, count // 10, hooks)  # To warm up.
            ours, bare = run.interleave(
                lambda: through_daemon(daemon, receiver, lines, count, hooks),
                lambda: bare_loop(receiver, lines, count * TARGETS),
            )
    yield compare(f"Fan-out to {TARGETS} HTTP targets", "deliveries/s", ours, "bare aiohttp", bare)

    def to_files(daemon, events, files):
        exchange = daemon.publish(lines, events)
        daemon.wait()
        elapsed_s = time.time() - exchange.started_s
        expect("lines in the files", daemon.new_lines(), events * files)
        return Sample(events * files / elapsed_s, p99_ms(exchange.waits_s))

    count = run.size(5_000, 20)
    with _sending_to(file_targets(TARGETS)) as wide, _sending_to(file_targets(1)) as narrow:
        ours, one = run.interleave(
            lambda: to_files(wide, count, TARGETS), lambda: to_files(narrow, count * 10, 1)
        )
    yield compare(f"Fan-out to {TARGETS} file targets", "deliveries/s", ours, "one file", one)


def _sending_to(targets):
    return Daemon(toml(targets=targets, rules={"all": rule(EVERYTHING, *targets)}))
