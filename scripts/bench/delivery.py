"""HTTP deliveries a second, one to a request and in batches, beside a bare aiohttp loop."""

from functools import partial

from scripts.bench.daemon import Daemon, everything_to
from scripts.bench.harness import Turn, compare
from scripts.bench.posting import bare_loop, through_daemon
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic

BATCH_SIZE = 100
SINGLY, BATCHED = "HTTP deliveries", f"HTTP deliveries, batches of {BATCH_SIZE}"


def measure(run):
    lines, count = Traffic.of(run).lines, run.size(10_000, 100)

    def daemon_for(target):
        return Daemon(everything_to({"hook": target}))

    with (
        Receiver() as receiver,
        daemon_for(receiver.target("hook")) as single,
        daemon_for(receiver.target("hook", batch_size=BATCH_SIZE)) as batching,
    ):
        for daemon in single, batching:  # To warm up.
            through_daemon(daemon, receiver, lines, count // 10, ["hook"])
        singly, bare, batched = run.interleave(
            lambda: through_daemon(single, receiver, lines, count, ["hook"]),
            lambda: bare_loop(receiver, lines, count),
            lambda: through_daemon(batching, receiver, lines, count * 4, ["hook"]),
        )
    yield compare(SINGLY, "events/s", singly, "bare aiohttp", bare)
    yield compare(BATCHED, "events/s", batched, "bare aiohttp", bare)


def turns(run, new_daemon):
    lines = Traffic.of(run).lines
    with Receiver() as receiver:
        for title, target, count in (
            (SINGLY, receiver.target("hook"), 1_500),
            (BATCHED, receiver.target("hook", batch_size=BATCH_SIZE), 8_000),
        ):
            with new_daemon(everything_to({"hook": target})) as daemon:
                take = partial(
                    through_daemon, daemon, receiver, lines, run.size(count, 100), ["hook"]
                )
                yield Turn(title, "events/s", take)
