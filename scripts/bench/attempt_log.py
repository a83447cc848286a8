"""What the attempt log costs: the daemon beside one that keeps none, in short turns."""

import sys
from functools import partial

from scripts.bench.against import compare_turns
from scripts.bench.daemon import Daemon, everything_to
from scripts.bench.harness import Turn, expect
from scripts.bench.posting import through_daemon
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import Traffic
from tests.support.daemon import EVENTD

_WITHOUT_LOG = """
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.cli import main
ResultBuffer.attempted = lambda *_: None
main()
"""


class _WithoutLog(Daemon):
    @property
    def command(self):
        return [sys.executable, "-c", _WITHOUT_LOG, *super().command[len(EVENTD) :]]


def measure(run):
    traffic = Traffic.of(run)
    to_files = partial(traffic.throughput, count=run.size(10_000, 300))
    yield _compare(run, "Socket to files", traffic.config(), "file-0", to_files)
    with Receiver() as receiver:

        def to_hook(daemon):
            return through_daemon(daemon, receiver, traffic.lines, run.size(1_500, 100), ["hook"])

        config = everything_to({"hook": receiver.target("hook")})
        yield _compare(run, "HTTP deliveries", config, "hook", to_hook)


def _compare(run, title, config, target, take):
    with Daemon(config) as ours, _WithoutLog(config) as theirs:
        turns = [
            Turn(f"{title}, with the log", "events/s", partial(take, x)) for x in (ours, theirs)
        ]
        rate, *_ = compare_turns(*turns, "without", run.rounds, run.size(60, 0))
        logs = [x.control.call("deliveries", name=target, limit=1)["log"] for x in (ours, theirs)]
        expect("entries in the logs", list(map(len, logs)), [1, 0])
    return rate
