"""Events a second through a warm Python function, beside an `exec` target with the same code."""

import sys
import tempfile
import time
from pathlib import Path

from scripts.bench.daemon import Daemon, everything_to
from scripts.bench.harness import Sample, compare, expect
from scripts.bench.traffic import Traffic

CODE = """
import json, os, sys

tally = os.open("tally", os.O_WRONLY | os.O_APPEND)

def handler(event, context):
    os.write(tally, event["id"].encode() + b"\\n")

if __name__ == "__main__":
    handler(json.load(sys.stdin), None)
"""


def measure(run):
    lines = Traffic.of(run).lines
    with tempfile.TemporaryDirectory(prefix="eventd-") as directory:
        Path(directory, "app.py").write_text(CODE)
        tally = Path(directory, "tally")

        def daemon_for(**keys):
            return Daemon(everything_to({"app": keys | {"directory": directory}}))

        def through(daemon, count):
            tally.write_bytes(b"")
            with daemon.cpu_meter() as cpu:
                started_s = time.perf_counter()
                daemon.publish(lines, count)
                daemon.wait()
                taken_s = time.perf_counter() - started_s
            expect("events handled", tally.read_bytes().count(b"\n"), count)
            return Sample(count / taken_s, notes=cpu.each("an event", count))

        with (
            daemon_for(type="function", handler="app.handler") as warm,
            daemon_for(type="exec", command=[sys.executable, "app.py"]) as cold,
        ):
            through(warm, run.size(2_000, 10))
            through(cold, run.size(20, 1))
            ours, theirs = run.interleave(
                lambda: through(warm, run.size(20_000, 100)),
                lambda: through(cold, run.size(200, 4)),
            )
    yield compare("A warm Python function", "events/s", ours, "exec", theirs)
