"""The disk is given back, and never from under a delivery or a reader."""

import sqlite3
from contextlib import closing

from eventd.core.batch import Batch
from eventd.core.model import Event
from eventd.store.events import Publication
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.store import SqliteStore
from eventd.store.storage import Limits
from tests.support.daemon import event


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


async def test_a_batch_swept_during_a_trace_is_not_taken_for_corruption(tmp_path, monkeypatch):
    """Commits run in a thread, so one can land between two reads with no await between them."""
    read, swept = Database.read, []

    def read_then_sweep(database, sql, parameters=()):
        rows = read(database, sql, parameters)
        if "id_hashes" in sql:
            with closing(sqlite3.connect(database.path)) as other:
                other.executescript("DELETE FROM batch; DELETE FROM body")
            swept.append(rows)
        return rows

    limits = Limits(max_bytes=10**9, history_ms=10**9, history_bytes=10**9, dedup_window_ms=1)
    with closing(SqliteStore(tmp_path, limits)) as store:
        body = b'{"id":"one"}'
        batch = Batch(0, [body], ["default"], b"\0", [], [], len(body))
        await store.publish(Publication([Event("one", body)], batch, [0], 0))
        monkeypatch.setattr(Database, "read", read_then_sweep)
        assert [copy.body for copy in await store.trace("one")] in ([], [body])
    assert swept[0]
