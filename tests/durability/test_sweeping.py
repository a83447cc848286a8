"""The disk is given back, and never from under a delivery or a reader."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from eventd.core.batch import Batch
from eventd.core.model import Route
from eventd.core.packing import NewBatch
from eventd.core.units import LAST_MS
from eventd.runtime.idle import Activity
from eventd.store.sqlite import batches, dead_letters, sweep
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.dead_letters import DeadLetterFilter, DeadLetters, Failure
from eventd.store.sqlite.queue import TargetQueue
from tests.support.daemon import event

NO_HISTORY = sweep.HistoryLimits(LAST_MS, 0)


def stored(daemon):
    """How many events have bodies on the disk, and how many rows the tables around them have."""
    with closing(sqlite3.connect(f"file:{daemon.database}?mode=ro", uri=True)) as connection:
        bodies = connection.execute("SELECT events FROM body").fetchall()
        tables = ("batch", "pending", "retry", "dead", "outcome", "loose")
        rows = sum(connection.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables)
    return sum(len(list(filter(None, events.split(b"\n")))) for (events,) in bodies), rows


def test_a_sparse_batch_keeps_each_body_until_its_last_row_has_gone(start, webhook):
    names = ["waiting", "retrying", "dead"]
    config = '[daemon]\nhistory = "1m"\n' + "".join(
        f'[targets.{name}]\ntype = "http"\nurl = "{webhook.url}/{name}"\n'
        f'[rules.{name}]\npattern.detail.to = ["{name}"]\ntargets = ["{name}"]\n'
        for name in names
    )
    daemon = start(config, "--clock", "manual")
    daemon.control.call("target/pause", name="waiting")
    webhook.answer = lambda r: 400 if r.path == "/dead" else (503, {"Retry-After": "600"})
    wanted = dict.fromkeys(range(8), "waiting") | {50: "retrying", 70: "retrying", 99: "dead"}
    details = [{"n": n, "to": wanted.get(n), "pad": str(n) * 100} for n in range(100)]
    daemon.put(*map(event, details))
    daemon.advance("2m")
    assert stored(daemon)[0] == 11

    webhook.answer = 200
    daemon.crash_and_restart().control.call("target/resume", name="waiting")
    daemon.wait()
    assert stored(daemon)[0] == 3
    daemon.advance("10m")
    assert stored(daemon)[0] == 1
    daemon.crash_and_restart().redrive()
    daemon.wait()
    assert stored(daemon) == (0, 0)
    arrived = sorted((body["detail"] for body in webhook.delivered()), key=lambda d: d["n"])
    assert arrived == [details[n] for n in wanted]


def test_the_files_shrink_once_history_has_gone(start):
    daemon = start('[daemon]\nhistory = "1m"', "--clock", "manual")
    daemon.put(*[event({"pad": "x" * 1_000_000})] * 70)
    assert daemon.database.stat().st_size > 50_000_000
    daemon.advance("2m")
    assert daemon.database.stat().st_size < 36_000_000


@pytest.fixture
async def database(tmp_path):
    with closing(Database(tmp_path, 10**9, Activity())) as opened:
        yield opened


async def store_one(database, target):
    batch = Batch(0, [b'{"id":"one"}'], ["default"], b"\0", [Route(target=target)], [[0]], 12)
    await database.write(partial(batches.append, new=NewBatch(batch, ["one"], *batch.work())))


async def test_a_letter_just_read_has_its_body_though_a_commit_lands_in_between(database):
    """Commits run in a thread, so one can land between two reads with no await between them."""
    queue = TargetQueue(database, Batches(database), "out")
    letters = DeadLetters(database, Batches(database))
    await store_one(database, "out")
    failures = [Failure(delivery, "", "") for delivery in queue.take_pending(0)]
    await database.write(lambda step: dead_letters.bury(step, queue, failures, 0))
    page, _ = letters.page(DeadLetterFilter(), 0, 1, 10)
    database.submit(lambda step: dead_letters.discard(step, page, "dropped", "", 0))
    await database.write(lambda step: sweep.sweep_chunk(step, database, NO_HISTORY))
    assert letters.delivery(page[0]).id == "one"
    await database.write(lambda step: sweep.sweep_chunk(step, database, NO_HISTORY))
    assert database.read("SELECT * FROM body") == []


async def test_a_batch_swept_during_a_search_is_not_taken_for_corruption(database, monkeypatch):
    await store_one(database, "")
    read = database.read

    def read_then_sweep(sql, parameters):
        rows = read(sql, parameters)
        if "id_hashes" in sql:
            with closing(sqlite3.connect(database.path)) as other:
                other.executescript("DELETE FROM batch; DELETE FROM body")
        return rows

    monkeypatch.setattr(database, "read", read_then_sweep)
    assert [found async for found in Batches(database).find("one")] == []
