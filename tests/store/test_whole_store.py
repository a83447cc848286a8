"""Notices, reopening and backup."""

import asyncio
from contextlib import aclosing

import pytest

from eventd.config.paths import DATABASE_NAME
from eventd.core.model import Route
from eventd.store import notices
from eventd.store.catalog import BEFORE_ALL, Edit, ScheduleEdit
from eventd.store.deliveries import Pause, Resume, TargetRecord
from eventd.store.events import Admission, Fired, SchedulesFired
from eventd.store.notices import (
    UNKNOWN_BACKLOG,
    CatalogEdited,
    SchedulesChanged,
    TargetChanged,
    WorkAdded,
)
from tests.store.support import (
    HOUR,
    KIB,
    NOW,
    OWN_POLICY,
    QUEUE,
    Bench,
    event,
    ids,
    letter_ids,
    numbered,
    schedule,
)


async def test_new_work_is_announced_with_each_target_s_backlog(bench):
    with bench.watch(WorkAdded) as inbox:
        await bench.publish("a", "b", to=["t", "u"])
        await bench.publish("unmatched", to=[])
        await bench.publish("own", to=[OWN_POLICY])
        await bench.give_up(await bench.fresh("u"), "u")
        await bench.store.redrive(await bench.letters(), {"u": "t"}, NOW)
        await bench.quiet()
    two, three, five = [UNKNOWN_BACKLOG] * 3 if bench.store.cluster else (2, 3, 5)
    assert inbox.was_told(
        WorkAdded({"t": two, "u": two}),
        WorkAdded({"t": three}, are_rows=True),
        WorkAdded({"t": five}, are_rows=True, were_redriven=True),
    )


async def test_a_watcher_that_reads_at_each_notice_or_miss_finds_every_event(bench):
    class Waker(asyncio.Event):
        def offer(self, _):
            self.set()
            return True

        merge = offer

    await bench.lease()
    with bench.store.watch(waker := Waker(), WorkAdded):
        for number in range(40):
            bench.publish(f"e{number}")
            await waker.wait()
            waker.clear()
            assert len(await bench.fresh()) == number + 1


async def test_only_stored_events_are_announced(bench):
    await bench.publish(event("first", dedup_key="k"))
    await bench.quiet()
    with bench.watch(notices.EventsAdded) as inbox:
        bench.publish("refused", version=7)
        bench.publish(event("repeat", dedup_key="k"), event("later", deliver_at_ms=NOW + 1), "a")
        await bench.quiet()
    bodies = [notice.batch.bodies for notice in inbox.notices]
    assert bodies == ([] if inbox.has_missed else [[event("a").body]])


async def test_catalog_letters_and_pauses_are_announced_to_those_who_asked(bench):
    kinds = (CatalogEdited, notices.LettersAdded, TargetChanged)
    with bench.watch(*kinds) as inbox, bench.watch(SchedulesChanged) as other:
        await bench.publish("a", to=[Route(target="t", dead_letter_arn=QUEUE)])
        await bench.give_up(await bench.fresh())
        await bench.store.change_catalog(Edit(), None)
        await bench.store.change_catalog(Edit(), 0)
        await bench.store.update_target("t", Pause(NOW))
        await bench.store.update_target("t", Resume(NOW + 1))
        await bench.quiet()
    await bench.store.change_catalog(Edit(), 1)
    assert inbox.was_told(
        notices.LettersAdded(QUEUE),
        CatalogEdited(1),
        TargetChanged("t", TargetRecord(paused_ms=NOW)),
        TargetChanged("t", TargetRecord(pauses=((NOW, NOW + 1),)), try_now=True),
    )
    assert (other.notices, other.has_missed) == ([], False)


async def test_each_change_of_a_due_time_is_announced_with_its_schedule_s_id(bench):
    store = bench.store
    with bench.watch(SchedulesChanged) as inbox:
        await store.edit_schedules(ScheduleEdit(now_ms=NOW, save=[schedule("a"), schedule("b")]))
        await bench.publish(event("later", deliver_at_ms=NOW + HOUR))
        a, b, later = [number for _, number in await store.upcoming(BEFORE_ALL, 9)]
        await store.edit_schedules(ScheduleEdit(now_ms=NOW, delete=[("default", "a")]))
        fired = SchedulesFired([Fired(later, 0, None, has_event=True)])
        await bench.publish("later", admission=Admission.MOVE, progress=fired)
        await bench.quiet()
    changes = [[(a, NOW), (b, NOW)], [(later, NOW + HOUR)], [(a, None)], [(later, None)]]
    assert inbox.was_told(*map(SchedulesChanged, changes))


async def test_a_full_mailbox_is_told_that_it_missed_something_and_holds_nothing_up(bench):
    with bench.watch(WorkAdded, capacity=1) as full:
        for name in "abc":
            await bench.publish(name)
        await bench.quiet()
    assert full.has_missed


async def test_whatever_gives_pruning_work_asks_for_it(bench):
    async def is_asked_by(work):
        await bench.prune(NOW + HOUR)
        await bench.quiet()
        with bench.watch(notices.PruneDue) as inbox:
            await work
            await bench.quiet()
        return inbox.has_missed or bool(inbox.notices)

    async def publish():
        await bench.publish("a")

    async def deliver():
        await bench.settle(delivered=await bench.fresh())

    assert await is_asked_by(publish()), "history now has a time to expire"
    assert await is_asked_by(bench.configure(history_ms=1))
    assert await is_asked_by(deliver()), "a body past history has lost its last row"


async def test_the_manual_clock_outlives_a_restart(bench):
    assert (await bench.store.usage()).manual_clock_ms is None
    await bench.store.set_manual_clock(NOW)
    await bench.reopen()
    assert (await bench.store.usage()).manual_clock_ms == NOW


ON_ONE_NODE = pytest.mark.parametrize("bench", ["sqlite", "unreliable"], indirect=True)


@ON_ONE_NODE
async def test_a_backup_holds_every_earlier_write_and_none_made_while_it_streams(bench, tmp_path):
    await bench.publish(*numbered(8, size=200 * KIB), to=["dead"])
    await bench.give_up(await bench.fresh("dead"), "dead")
    bench.publish(event("unanswered", dedup_key="k"))
    size_bytes, chunks = None, []
    async for part in bench.store.backup():
        if size_bytes is None:
            size_bytes = part
        else:
            chunks.append(part)
        await bench.publish("meanwhile")
    assert sum(map(len, chunks)) == size_bytes
    (restored := tmp_path / "restored").mkdir()
    (restored / DATABASE_NAME).write_bytes(b"".join(chunks))
    async with Bench(restored, bench.open_store) as copy:
        assert letter_ids(await copy.letters()) == [f"e{number}" for number in range(8)]
        assert list((await copy.publish(event("repeat", dedup_key="k"), "next")).replies) == [0]
        await copy.reopen()
        assert ids(await copy.fresh()) == ["unanswered", "next"]
        assert (await copy.store.usage()).accepted == 10


@ON_ONE_NODE
async def test_an_abandoned_backup_leaves_nothing_behind(bench):
    before = set(bench.directory.iterdir())
    async with aclosing(bench.store.backup()) as parts:
        await anext(parts)
    assert set(bench.directory.iterdir()) == before
