"""Making schedules in bulk, and importing them into a daemon."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

import orjson

from scripts.bench.harness import expect

LINES_PER_CALL = 5_000
ZONES = [UTC, ZoneInfo("Asia/Tokyo"), ZoneInfo("Asia/Kolkata"), ZoneInfo("America/Lima")]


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
