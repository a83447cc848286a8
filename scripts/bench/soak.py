"""Run a steady load with a short history and one dead target that matches 1% of events.

Exits 1 unless memory, the WAL and descriptors stay flat, and the disk holds little beyond history
and that target's backlog. The first third of the run is warm-up; the last is held to the middle.
"""

import argparse
import sys
import time
from typing import NamedTuple

from eventd.config.paths import DATABASE_NAME
from eventd.core.units import parse_duration_ms
from scripts.bench import options
from scripts.bench.daemon import Daemon, rule
from scripts.bench.harness import WrongResult, expect
from scripts.bench.receiver import Receiver, dead_target
from scripts.bench.traffic import Traffic, encode

# Sent together, so that batches mix delivered events with stuck ones. One is for the dead target
# and ten for a healthy HTTP target, besides whatever the workload's rules send to the files.
BURST = 100
HOOKED = 10
DISTINCT_BURSTS = 20
READINGS = 30
SWEEP_LAG_S = 1
ID_BYTES = 44  # What the daemon adds to each event.
# What each gauge may rise by and still be flat: a share, and an amount.
FLAT = {"memory_mb": (0.05, 5), "wal_mb": (0.25, 4), "descriptors": (0, 16)}
STORED_SHARE, STORED_SLACK_MB = 1.25, 2  # Rows, indexes and part-filled pages.
SWEPT_BYTES = 25  # A batch that still holds one event keeps a hash and a place for each other.
FILE_SLACK_MB = 45  # Free pages kept for reuse, and the reserve file.


class Reading(NamedTuple):
    seconds: float
    events: int
    backlog: int
    memory_mb: float
    wal_mb: float
    descriptors: int
    needed_mb: float  # The bodies of the events in history and in the backlog.
    stored_mb: float  # The database's pages in use.
    disk_mb: float  # The data directory, but for the WAL.


def judge(readings):
    third = len(readings) // 3
    middle, last = readings[third : 2 * third], readings[2 * third :]
    problems = []
    for gauge, (share, amount) in FLAT.items():
        was, now = (max(getattr(each, gauge) for each in part) for part in (middle, last))
        if now > was * (1 + share) + amount:
            problems.append(f"{gauge} rose from {was:.1f} to {now:.1f}")
    for gauge, slack_mb in ("stored_mb", STORED_SLACK_MB), ("disk_mb", FILE_SLACK_MB):
        worst = max(middle + last, key=lambda each: getattr(each, gauge) - _allowed_mb(each))
        if (held_mb := getattr(worst, gauge)) > _allowed_mb(worst) + slack_mb:
            problems.append(f"{gauge} was {held_mb:.1f} for {worst.needed_mb:.1f} MB of events")
    return problems


def _allowed_mb(reading):
    return reading.needed_mb * STORED_SHARE + reading.backlog * (BURST - 1) * SWEPT_BYTES / 1e6


def soak(workload, duration_s, rate):
    """Yields readings."""
    traffic = Traffic(workload, BURST * DISTINCT_BURSTS)
    lines = [
        encode(event | {"resources": [_mark(number % BURST)]})
        for number, event in enumerate(traffic.events)
    ]
    event_mb = (sum(map(len, lines)) / len(lines) + ID_BYTES) / 1e6
    history_s = max(1, round(duration_s / 20))
    bursts = max(1, round(duration_s * rate / BURST / READINGS))  # Between two readings.
    with Receiver() as receiver, dead_target() as dead:
        targets = {"dead": dead, "hook": receiver.target("hook")}
        rules = {name: rule({"resources": [name]}, name) for name in targets}
        with Daemon(traffic.config(targets, rules, history=f"{history_s}s")) as daemon:
            started_s, sent, hooked, filed = time.monotonic(), 0, 0, 0
            for _ in range(READINGS):
                for _ in range(bursts):
                    time.sleep(max(0, started_s + sent / rate - time.monotonic()))
                    daemon.publish(lines[sent % len(lines) :][:BURST])
                    sent += BURST
                daemon.wait()
                hooked += len(receiver.take())
                filed += daemon.new_lines()
                daemon.remove_files()
                status = daemon.status()
                backlog = status["targets"]["dead"]["backlog"]
                expect("the dead target's backlog", backlog, sent // BURST)
                expect("HTTP deliveries", hooked, sent // BURST * HOOKED)
                expect("lines in the files", filed, traffic.deliveries(sent))
                sizes = {path.name: path.stat().st_size / 1e6 for path in daemon.data_dir.iterdir()}
                wal_mb = sizes.pop(f"{DATABASE_NAME}-wal")
                yield Reading(
                    time.monotonic() - started_s,
                    sent,
                    backlog,
                    daemon.memory_mb(),
                    wal_mb,
                    daemon.descriptors(),
                    (min(sent, rate * (history_s + SWEEP_LAG_S)) + backlog) * event_mb,
                    status["storage"]["used_bytes"] / 1e6,
                    sum(sizes.values()),
                )


def _mark(place):
    return "dead" if place == 0 else "hook" if place <= HOOKED else "plain"


def _seconds(text):
    try:
        return parse_duration_ms(text) / 1000
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument(
        "--duration", type=_seconds, default="20m", help="default: 20m; history is a twentieth"
    )
    parser.add_argument(
        "--rate", type=options.positive, default=2_000, help="events a second; default: 2000"
    )
    options.add_workload(parser)
    given, readings = parser.parse_args(), []
    print(*(f"{name:>11}" for name in Reading._fields))
    try:
        for reading in soak(given.workload, given.duration, given.rate):
            readings.append(reading)
            print(*(f"{x:>11,.{int(isinstance(x, float))}f}" for x in reading), flush=True)
        problems = judge(readings)
    except WrongResult as reason:
        problems = [reason]
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "Everything stayed flat.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
