"""Every event goes to 60 targets: over HTTP beside a bare client, and to files beside one file."""

import time
from functools import partial

from scripts.bench.daemon import Daemon, everything_to
from scripts.bench.harness import Sample, Turn, compare, expect, p99_ms
from scripts.bench.posting import bare_loop, through_daemon
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic, file_targets

TARGETS = 60
OVER_HTTP = f"Fan-out to {TARGETS} HTTP targets"
TO_FILES = f"Fan-out to {TARGETS} file targets"


def measure(run):
    lines = Traffic.of(run).lines
    count = run.size(200, 10)
    with Receiver() as receiver:
        hooks = _hooks(receiver)
        with Daemon(everything_to(hooks)) as daemon:
            through_daemon(daemon, receiver, lines, count // 10, hooks)  # To warm up.
            ours, bare = run.interleave(
                lambda: through_daemon(daemon, receiver, lines, count, hooks),
                lambda: bare_loop(receiver, lines, count * TARGETS),
            )
    yield compare(OVER_HTTP, "deliveries/s", ours, "bare aiohttp", bare)

    count = run.size(5_000, 20)
    with (
        Daemon(everything_to(file_targets(TARGETS))) as wide,
        Daemon(everything_to(file_targets(1))) as narrow,
    ):
        ours, one = run.interleave(
            lambda: _to_files(wide, lines, count, TARGETS),
            lambda: _to_files(narrow, lines, count * 10, 1),
        )
    yield compare(TO_FILES, "deliveries/s", ours, "one file", one)


def turns(run, new_daemon):
    lines = Traffic.of(run).lines
    with Receiver() as receiver:
        hooks = _hooks(receiver)
        with new_daemon(everything_to(hooks)) as daemon:
            take = partial(through_daemon, daemon, receiver, lines, run.size(40, 5), hooks)
            yield Turn(OVER_HTTP, "deliveries/s", take)
    with new_daemon(everything_to(file_targets(TARGETS))) as daemon:
        take = partial(_to_files, daemon, lines, run.size(1_000, 20), TARGETS)
        yield Turn(TO_FILES, "deliveries/s", take)


def _hooks(receiver):
    return {f"hook-{n}": receiver.target(f"hook-{n}") for n in range(TARGETS)}


def _to_files(daemon, lines, events, files):
    with daemon.cpu_meter() as cpu:
        exchange = daemon.publish(lines, events)
        daemon.wait()
    elapsed_s, deliveries = time.time() - exchange.started_s, events * files
    expect("lines in the files", daemon.new_lines(), deliveries)
    return Sample(
        deliveries / elapsed_s, p99_ms(exchange.waits_s), cpu.each("a delivery", deliveries)
    )
