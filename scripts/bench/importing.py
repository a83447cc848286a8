"""Making schedules in bulk, and importing them into a daemon."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from zoneinfo import ZoneInfo

import orjson

from scripts.bench.daemon import Daemon
from scripts.bench.harness import SEED, Row, Sample, Turn, expect, middle

HOUR_S = 3600
LINES_PER_CALL = 5_000
ZONES = [UTC, ZoneInfo("Asia/Tokyo"), ZoneInfo("Asia/Kolkata"), ZoneInfo("America/Lima")]


def measure(run):
    for turn in turns(run, Daemon):
        (samples,) = run.interleave(turn.take)
        yield Row(turn.title, turn.unit, middle(samples))


def turns(run, new_daemon):
    """Each turn starts from an empty store, so that the figure does not depend on the rounds."""
    size, chance, now_s = run.size(100_000, 100), random.Random(SEED), time.time()
    lines = [held(number, chance.random(), now_s) for number in range(size)]

    def take(way):
        with new_daemon() as daemon, daemon.cpu_meter() as cpu:
            rate = way(daemon, iter(lines), size)
        return Sample(rate, notes=cpu.each("a schedule", size))

    yield Turn(f"Import {size:,} by the command", "schedules/s", partial(take, _by_command))
    yield Turn(f"Import {size:,} by the API", "schedules/s", partial(take, import_schedules))


def _by_command(daemon, lines, count):
    """Schedules a second, counting the command's own start."""
    path = daemon.directory / "schedules.jsonl"
    path.write_text("\n".join(lines) + "\n")
    command = [*daemon.eventd, "schedule", "import", path, "--json", "--socket", daemon.socket]
    started_s = time.perf_counter()
    done = subprocess.run(command, env=os.environ | daemon.env, capture_output=True, check=False)
    took_s = time.perf_counter() - started_s
    expect("the command's complaints", done.stderr, b"")
    expect("the command's report", orjson.loads(done.stdout), {"saved": count, "refused": 0})
    return count / took_s


def held(number, share, now_s, step=1):
    """A schedule that is first due from 7 to 23 hours ahead, as `share` goes from 0 to 1.

    With a `step`, names are that far apart, which leaves room for copies.
    """
    return line("held", number * step, **timing(number, now_s + (7 + 16 * share) * HOUR_S))


def timing(number, due_s):
    """A cron, a rate or a one-time schedule, by turns, that is first due in that minute."""
    zone = ZONES[number % len(ZONES)]
    due = datetime.fromtimestamp(due_s, zone)
    if number % 3 == 0:
        return {"expression": f"cron({due.minute} {due.hour} * * ? *)", "timezone": str(zone)}
    if number % 3 == 1:
        return {"expression": "rate(1 day)", "start": due.isoformat(timespec="seconds")}
    return {"expression": f"at({due.isoformat()[:19]})", "timezone": str(zone)}


def line(group, number, **when):
    event = {"source": group, "detail-type": "Reminder", "detail": {"number": number}}
    return orjson.dumps({"name": f"{number:08}", "group": group, "event": event} | when).decode()


def import_schedules(daemon, lines, count):
    """Schedules a second. The next lines are made while the daemon takes the last ones."""

    def call(page):
        answer = daemon.control.call("schedule/import", documents=page)
        expect("remarks on the import", answer.get("notes", []), [])
        return answer["saved"]

    started_s, saved = time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        page = list(islice(lines, LINES_PER_CALL))
        while page:
            saving = pool.submit(call, page)
            page = list(islice(lines, LINES_PER_CALL))
            saved += saving.result()
    expect("schedules saved", saved, count)
    return count / (time.perf_counter() - started_s)
