"""SQLite files of format 1 open whole. `tests/formats/write.py` shows what was put in them."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from eventd.config.paths import DATABASE_NAME
from eventd.core.errors import StoreError
from eventd.core.model import Accepted
from eventd.core.resources import DELAYED_GROUP, RULES_GROUP
from eventd.store.catalog import BEFORE_ALL, Numbered
from eventd.store.deliveries import Lane, TargetCounts, TargetRecord
from eventd.store.events import Admission, EventQuery, Fired, SchedulesFired
from eventd.store.sqlite.schema import MIGRATIONS
from eventd.store.sqlite.store import SqliteStore
from tests.store.support import DAY, HOUR, LIMITS, MIB, Bench, event, ids, letter_ids

ROOT = Path(__file__).parents[2]
SOURCES = {"stopped": ROOT / "tests/formats/1/data", "killed": ROOT / "tests/formats/1-killed"}
WORK = [f"work-{n}" for n in range(4)]


@pytest.fixture(params=SOURCES)
def directory(request, tmp_path):
    return shutil.copytree(SOURCES[request.param], tmp_path / "data")


def connect(directory):
    return closing(sqlite3.connect(directory / DATABASE_NAME))


def layout(directory):
    """Every table's columns and every index's text: ALTER TABLE leaves its mark on a table's."""
    with connect(directory) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute(
            "SELECT s.name, iif(s.type = 'index', s.sql, NULL), c.* FROM sqlite_schema AS s "
            "LEFT JOIN pragma_table_info(s.name) AS c ORDER BY 1, 3"
        ).fetchall(), connection.execute("PRAGMA user_version").fetchall()


async def assert_whole(bench):
    store = bench.store
    usage = await store.usage()
    then_ms = usage.manual_clock_ms
    assert (usage.accepted, usage.unmatched, usage.fired) == (7, 1, 1)

    assert (await bench.lease("held")).record == TargetRecord(paused_ms=then_ms)
    assert await bench.counts("held") == TargetCounts(backlog=5)
    assert ids(await bench.fresh("held")) == WORK
    (order,) = await bench.due(Lane.OWN_POLICY, then_ms, "held")
    assert (json.loads(order.event)["detail"], order.route.max_retries) == ({"order": 17}, 3)

    assert (await bench.lease("flaky")).record.order_path == "$.detail.key"
    assert await bench.counts("flaky") == TargetCounts(retried=2, backlog=4)
    retrying = await bench.due(Lane.RETRY, then_ms + HOUR, "flaky")
    assert {(d.id, d.attempts, d.last_error) for d in retrying} == {
        (name, 1, "exit 1") for name in WORK[:2]
    }
    assert await bench.due(Lane.UNTRIED, then_ms + HOUR, "flaky") == []

    assert letter_ids(await bench.letters(target="hopeless")) == WORK
    (letter,) = await bench.letters(id="work-2")
    assert (letter.attempts, letter.delivery.route.input_path) == (1, "$.detail")
    states = {"held": "pending", "flaky": "retrying", "hopeless": "dead"}
    assert await bench.states("work-0") == states
    (unmatched,) = await store.trace("unmatched")
    assert json.loads(unmatched.body)["detail"] == {"text": "naïve ✓"}
    assert len(await bench.search()) == 7
    assert await bench.search(EventQuery(archive="kept")) == [order.id]

    (delayed,) = await store.trace("delayed")
    assert delayed.deliver_at_ms == then_ms + HOUR
    due = [number for _, number in await store.upcoming(BEFORE_ALL, 99)]
    schedules = [found.schedule for found in await store.schedules(Numbered(due, MIB))]
    assert {(s.group, s.name.split()[0], s.owner) for s in schedules} == {
        ("default", "from-file", "file"),
        ("default", "imported", "api"),
        ("billing", "close-day", "api"),
        (DELAYED_GROUP, "delayed", "api"),
        (RULES_GROUP, "default/daily", "api"),
    }
    version, resources = await store.changes_since(None)
    assert version == 0
    assert {(type(resource).__name__, resource.key) for resource in resources} == {
        ("Archive", "kept"),
        ("Bus", "orders"),
        ("Connection", "partner"),
        ("Destination", "partner"),
        ("Rule", "default/daily"),
        ("Rule", "orders/Events-Archive-kept"),
        ("Rule", "orders/placed"),
        ("ScheduleGroup", "billing"),
    }
    repeat = await bench.publish(event("repeat", dedup_key="once"), at=then_ms)
    assert repeat.replies == {0: Accepted("unmatched", duplicate=True)}


async def test_format_1_migrates_whole_to_the_layout_of_a_new_store(directory, tmp_path):
    async with Bench(directory) as bench:
        await assert_whole(bench)
        await bench.reopen()
        await assert_whole(bench)
    async with Bench(tmp_path):
        pass
    assert layout(directory) == layout(tmp_path)


def test_the_killed_daemon_s_events_are_only_in_its_log(tmp_path):
    """Opening the stored files in place would checkpoint them, and spoil every test of them."""
    shutil.copy(SOURCES["killed"] / DATABASE_NAME, tmp_path)
    with connect(tmp_path) as connection:
        assert connection.execute("PRAGMA user_version").fetchall() == [(1,)]
        for table in ("pending", "dead", "dedup"):
            assert connection.execute(f"SELECT * FROM {table}").fetchall() == []


async def test_migrated_work_can_be_finished(directory):
    async with Bench(directory) as bench:
        store = bench.store
        then_ms = (await store.usage()).manual_clock_ms
        await bench.prune(then_ms + 9 * DAY)
        await bench.settle("flaky", delivered=await bench.due(target="flaky"))
        assert ids(await bench.due(Lane.UNTRIED, target="flaky")) == WORK[2:]
        assert await store.redrive(await bench.letters(), {}, then_ms) == 4
        await bench.give_keys(lambda _: None, "hopeless")
        assert ids(await bench.due(Lane.UNTRIED, target="hopeless")) == WORK

        due = [number for _, number in await store.upcoming(BEFORE_ALL, 99)]
        fired = [
            Fired(s.id, s.version, None, False) for s in await store.schedules(Numbered(due, MIB))
        ]
        progress = SchedulesFired(fired)
        await bench.publish("new", to=["held"], admission=Admission.NEW, progress=progress)
        assert await store.upcoming(BEFORE_ALL, 99) == []
        assert ids(await bench.fresh("held")) == [*WORK, "new"]


async def test_a_kill_at_any_statement_of_the_migration_loses_nothing(directory, tmp_path):
    crashes = tmp_path / "crashes"
    command = [sys.executable, "-m", "tests.store.crash_migration", directory, crashes]
    subprocess.run(command, cwd=ROOT, check=True)
    async with Bench(directory):
        pass
    reached = []
    for crashed in sorted(crashes.iterdir()):
        reached.append((crashed / "reached").read_text())
        async with Bench(crashed) as bench:
            await assert_whole(bench)
        assert layout(crashed) == layout(directory)
    for statement in ";".join(MIGRATIONS[1:]).split(";"):
        assert any(statement.strip() in text for text in reached)
    assert reached[-2:] == ["COMMIT", "SELECT 'migrated'"]


@pytest.mark.parametrize("is_in_log", [False, True], ids=["stopped", "killed"])
async def test_a_newer_format_is_refused_and_left_untouched(tmp_path, is_in_log):
    running, newer = tmp_path / "running", len(MIGRATIONS) + 1
    shutil.copytree(SOURCES["stopped"], running)
    with connect(running) as connection:
        connection.execute(f"PRAGMA user_version = {newer}")
        directory = shutil.copytree(running, tmp_path / "killed") if is_in_log else running
    before = {path: path.read_bytes() for path in directory.iterdir() if "shm" not in path.name}
    assert len(before) == 1 + is_in_log
    with pytest.raises(StoreError) as caught:
        SqliteStore(directory, LIMITS)
    assert str(caught.value) == (
        f"{directory / DATABASE_NAME} has format {newer}, from a newer eventd; this one reads up "
        f"to format {newer - 1}. It was left untouched: upgrade eventd"
    )
    assert {path: path.read_bytes() for path in before} == before
