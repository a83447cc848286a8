"""HTTP deliveries a second, one to a request and in batches, beside a bare aiohttp loop."""

from scripts.bench.daemon import EVERYTHING, Daemon, rule, toml
from scripts.bench.harness import compare
from scripts.bench.posting import bare_loop, through_daemon
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic

BATCH_SIZE = 100


def measure(run):
    lines, count = Traffic.of(run).lines, run.size(10_000, 100)

    def daemon_for(target):
        return Daemon(toml(targets={"hook": target}, rules={"all": rule(EVERYTHING, "hook")}))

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
    yield compare("HTTP deliveries", "events/s", singly, "bare aiohttp", bare)
    title = f"HTTP deliveries, batches of {BATCH_SIZE}"
    yield compare(title, "events/s", batched, "bare aiohttp", bare)
