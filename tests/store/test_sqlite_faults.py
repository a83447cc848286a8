"""What the interface promises of a full disk and a damaged file. Only SQLite's can be arranged."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from eventd.config.paths import DATABASE_NAME
from eventd.core.errors import StorageFull, StoreError
from eventd.store.deliveries import Fresh, Pause, Results, TargetCounts
from eventd.store.notices import RoomFreed
from eventd.store.sqlite import database
from eventd.store.sqlite.store import SqliteStore
from tests.store.support import (
    ALL,
    KIB,
    LIMITS,
    NOTHING,
    NOW,
    Bench,
    event,
    ids,
    numbered,
    retry,
)


@pytest.fixture
async def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "FULL_RETRY_S", 0.001)
    async with Bench(tmp_path) as opened:
        yield opened


def set_disk(bench, is_full):
    """SQLite gives the same error at its page limit, which it never sets below the file's size."""
    pages = 1 if is_full else 2**30
    bench.store._database._writer.execute(f"PRAGMA max_page_count = {pages}").fetchall()


async def test_a_full_disk_refuses_events_whole_and_says_when_it_has_room(bench):
    await bench.publish("a")
    large = event("large", size=100 * KIB, dedup_key="k")
    with bench.watch(RoomFreed) as inbox:
        set_disk(bench, is_full=True)
        with pytest.raises(StorageFull, match="the disk is full"):
            await bench.publish(large)
        assert (await bench.store.usage()).accepted == (await bench.counts()).backlog == 1
        set_disk(bench, is_full=False)
        assert await bench.publish(large) == ({}, [])
    assert inbox.notices == [RoomFreed()]
    assert ids(await bench.fresh()) == ["a", "large"]


async def test_on_a_full_disk_results_wait_for_room_but_a_pause_does_not(bench):
    store = bench.store
    await bench.publish(*numbered(300))
    results = Results(retries=[retry(each, error="x" * 200) for each in await bench.fresh()])
    set_disk(bench, is_full=True)
    settled = store.settle(await bench.lease(), results)
    await store.flush()
    await store.update_target("t", Pause(NOW))
    assert (await bench.status()).record.paused_ms == NOW
    leasing = asyncio.create_task(store.lease("t"))
    with pytest.raises(StorageFull):
        await bench.publish("a")
    assert (settled.done(), leasing.done()) == (False, False)
    set_disk(bench, is_full=False)
    await settled
    assert (await store.take(await leasing, Fresh(), NOTHING, ALL)).deliveries == []
    await bench.reopen()
    assert await bench.counts() == TargetCounts(retried=300, backlog=300)
    assert (await bench.status()).record.paused_ms == NOW


async def test_a_damaged_event_is_never_handed_over_and_ends_the_store(tmp_path):
    async with Bench(tmp_path) as bench:
        await bench.publish("a")
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME, isolation_level=None)) as connection:
        connection.execute("UPDATE body SET events = ?", (event("b").body,))
    store = SqliteStore(tmp_path, LIMITS)
    await store.flush()
    with pytest.raises(StoreError, match="is corrupt"):
        await store.take(await store.lease("t"), Fresh(), NOTHING, ALL)
    with pytest.raises(StoreError, match="is corrupt"):
        await store.run()
