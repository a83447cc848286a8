"""A database that cannot be trusted is named, refused and left as it is."""

import errno
import sqlite3
from contextlib import closing, suppress
from random import Random

import pytest

from eventd.client.control import CommandFailed
from eventd.store.sqlite import schema
from tests.support.daemon import event, eventually, routed_to

FILE = {"type": "file", "path": "out.jsonl"}
PAGE_BYTES = 8192


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def contents(daemon):
    """SQLite makes an empty log merely to read."""
    paths = (daemon.database, daemon.database.with_name("eventd.db-wal"))
    return [path.read_bytes() if path.exists() else b"" for path in paths]


def refusal(daemon):
    before = contents(daemon)
    daemon.spawn()
    words = daemon.last_words()
    assert contents(daemon) == before
    assert str(daemon.database) in words
    return words


@pytest.fixture
def stopped(start):
    """A daemon that was stopped with a paused backlog and a schedule."""
    nightly = '[schedules.nightly]\nexpression = "cron(0 3 * * ? *)"\ntargets = ["out"]\n'
    daemon = start(nightly + routed_to(out=FILE))
    daemon.control.call("target/pause", name="out")
    daemon.put(*[event({"mark": "original"})] * 50)
    assert daemon.stop() == 0
    return daemon


@pytest.mark.parametrize("kind", ["text", "empty", "another program's"])
def test_a_foreign_file_is_refused(prepare, kind):
    daemon = prepare()
    daemon.data_dir.mkdir()
    daemon.database.write_text("notes\n" * 100 if kind == "text" else "")
    if kind == "another program's":
        run_sql(daemon.database, "CREATE TABLE photos (name)")
    assert "is not an eventd database, and was left untouched" in refusal(daemon)
    assert list(daemon.data_dir.iterdir()) == [daemon.database]


@pytest.mark.parametrize("crashed", [False, True])
def test_a_newer_format_is_refused(stopped, crashed):
    with closing(sqlite3.connect(stopped.database)) as newer:
        newer.execute("PRAGMA user_version = 99")
        while_open = contents(stopped)
    if crashed:  # The new number is only in the log.
        stopped.database.write_bytes(while_open[0])
        stopped.database.with_name("eventd.db-wal").write_bytes(while_open[1])
    assert "has format 99, from a newer eventd" in refusal(stopped)


def test_a_log_without_its_database_is_refused(start):
    daemon = start()
    daemon.put(event())
    daemon.kill()
    daemon.database.unlink()
    assert "is missing, but its log eventd.db-wal is there" in refusal(daemon)


def test_a_truncated_database_is_refused(stopped):
    stopped.database.write_bytes(stopped.database.read_bytes()[: 3 * PAGE_BYTES])
    assert "is corrupt" in refusal(stopped)


@pytest.mark.parametrize("table", ["meta", "pending", "target", "schedule"])
def test_a_damaged_page_met_at_the_start_is_refused(stopped, table):
    ((page,),) = query(stopped.database, f"SELECT rootpage FROM sqlite_schema WHERE name='{table}'")
    with stopped.database.open("r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(b"\xa5" * PAGE_BYTES)
    assert "is corrupt" in refusal(stopped)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE body SET events = CAST(replace(events, 'original', 'tampered') AS BLOB)",
        "DELETE FROM body",
        "UPDATE pending SET items = x'c1'",
        "UPDATE pending SET items = x'91ce7f000000'",
        "UPDATE pending SET target = CAST(x'ff' AS TEXT)",
        "UPDATE target SET state = x'7b'",
        "UPDATE schedule SET document = 7",
        "UPDATE meta SET counters = 7",
    ],
)
def test_a_damaged_row_stops_the_daemon_and_is_never_delivered(stopped, damage):
    run_sql(stopped.database, damage)
    before, logged = stopped.database.read_bytes(), stopped.log_path.stat().st_size
    stopped.spawn()
    eventually(lambda: stopped.process.poll() is not None or stopped.log("ready", logged))
    with suppress(CommandFailed):
        stopped.control.call("target/resume", name="out")
    assert f"{stopped.database} is corrupt" in stopped.last_words()
    assert stopped.database.read_bytes() == before
    assert stopped.written() == []


def test_corruption_met_by_a_command_stops_the_daemon(start, webhook):
    webhook.answer = 400
    daemon = start(routed_to(hook=webhook.target()))
    daemon.put(event({"mark": "original"}))
    daemon.wait()
    daemon.stop()
    daemon.database.write_bytes(daemon.database.read_bytes().replace(b"original", b"0riginal"))
    daemon.start().wait()
    before = contents(daemon)
    with pytest.raises(CommandFailed):
        daemon.dead_letters()
    assert "is corrupt (batch 1 is missing or fails its checksum)" in daemon.last_words()
    assert contents(daemon) == before


def test_migrations_run_in_one_transaction(stopped):
    adds = ("CREATE TABLE second (x)", "ALTER TABLE pending ADD COLUMN third")
    layout = "SELECT sql FROM sqlite_schema UNION ALL SELECT * FROM pragma_user_version"
    before = query(stopped.database, layout)
    with pytest.raises(sqlite3.OperationalError, match="nowhere"):
        schema.open_for_writing(stopped.database, (*schema.MIGRATIONS, *adds, "DROP TABLE nowhere"))
    assert query(stopped.database, layout) == before
    schema.open_for_writing(stopped.database, (*schema.MIGRATIONS, *adds)).close()
    assert query(stopped.database, "PRAGMA user_version") == [(len(schema.MIGRATIONS) + 2,)]
    assert query(stopped.database, "SELECT sum(count), max(third) FROM pending") == [(50, None)]


@pytest.mark.parametrize("syncs", range(4))
def test_a_first_start_that_is_cut_short_leaves_nothing_in_the_way(prepare, syncs):
    daemon = prepare(faulty=True)
    daemon.disk.fail("sync", "", errno.EIO, skip=2 * syncs, times=1000)
    daemon.spawn()
    eventually(lambda: daemon.disk.injected)
    daemon.cut_power(Random(syncs))
    daemon.disk.mend()
    daemon.start().put(event())
