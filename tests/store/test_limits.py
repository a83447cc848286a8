"""Storage limits. Whatever becomes of accepted events, they take at most about twice max_bytes."""

from contextlib import suppress
from itertools import count

import pytest

from eventd.core.errors import StorageFull
from eventd.store.catalog import ScheduleEdit
from eventd.store.deliveries import Health, Lane, PageLimit, TargetRecord
from eventd.store.events import Admission, EventQuery, Forwarded
from eventd.store.notices import RoomFreed
from tests.store.support import (
    HOUR,
    KIB,
    MIB,
    MINUTE,
    NOW,
    event,
    ids,
    numbered,
    retry,
    schedule,
)

MAX_BYTES = 2 * MIB
ABOUT_TWICE = 2.15 * MAX_BYTES
PAGE = PageLimit(200, 64 * KIB)


@pytest.fixture(autouse=True)
async def _small(bench):
    await bench.configure(max_bytes=MAX_BYTES)


async def fill(write):
    """Call `write(number)` until it is refused. Returns the refusal's text."""
    for number in range(500):
        try:
            await write(number)
        except StorageFull as refusal:
            return str(refusal)
    raise AssertionError("it was never refused")


def waiting_events(bench):
    return lambda n: bench.publish(*numbered(5, f"{n}-", size=10 * KIB))


def dedup_keys(bench, at=NOW):
    def write(n):
        keyed = [event("e", dedup_key=f"{at}-{n}-{k}".ljust(100, "k")) for k in range(300)]
        return bench.publish(*keyed, to=[], at=at)

    return write


async def forward(bench):
    """Pass on what waits for "bus" to "far", until it is all gone or there is no room."""
    with suppress(StorageFull):
        while page := await bench.fresh("bus", limit=PAGE):
            copies = [event(d.id, size=len(d.event) - len(event(d.id).body)) for d in page]
            progress = Forwarded(await bench.lease("bus"), page)
            await bench.publish(*copies, to=["far"], admission=Admission.MOVE, progress=progress)


async def test_history_gives_way_before_anything_is_refused(bench):
    for number in range(60):
        await bench.publish(event(f"e{number}", size=100 * KIB), to=[])
        assert (await bench.store.usage()).why_full is None
    assert await bench.used_bytes() < 1.1 * MAX_BYTES
    assert (await bench.search())[-10:] == [f"e{number}" for number in range(50, 60)]


async def test_a_full_store_refuses_whole_and_says_when_it_has_room_again(bench):
    refusal = await fill(waiting_events(bench))
    assert refusal == "max_storage is used up by waiting deliveries"
    usage = await bench.store.usage()
    assert (usage.why_full, usage.is_tight, usage.max_bytes) == (refusal, True, MAX_BYTES)
    assert 0.9 * MAX_BYTES < usage.used_bytes < 1.35 * MAX_BYTES
    with pytest.raises(StorageFull):
        await bench.publish(event("again", dedup_key="k"))
    waiting = await bench.fresh()
    assert len(waiting) == usage.accepted
    with bench.watch(RoomFreed) as inbox:
        await bench.settle(delivered=waiting)
        await bench.prune()
        await bench.quiet()
    assert inbox.was_told(RoomFreed())
    assert (await bench.store.usage()).why_full is None
    assert await bench.publish(event("again", dedup_key="k")) == ({}, [])


async def test_a_higher_limit_applies_to_the_very_next_write(bench):
    await fill(waiting_events(bench))
    with bench.watch(RoomFreed) as inbox:
        await bench.configure(max_bytes=2 * MAX_BYTES)
        await bench.publish("a")
        await bench.quiet()
    assert inbox.was_told(RoomFreed())


async def test_a_full_store_still_moves_announces_and_takes_the_file_s_schedules(bench):
    await fill(waiting_events(bench))
    with pytest.raises(StorageFull):
        await bench.publish("new", admission=Admission.NEW)
    with pytest.raises(StorageFull):
        await bench.store.edit_schedules(
            ScheduleEdit(now_ms=NOW, save=[schedule("s")], needs_room=True)
        )
    await bench.store.edit_schedules(ScheduleEdit(now_ms=NOW, save=[schedule("s")]))
    await fill(lambda _: bench.publish(event("m", size=50 * KIB), admission=Admission.MOVE))
    assert 1.7 * MAX_BYTES < await bench.used_bytes() < ABOUT_TWICE
    await bench.publish("alert", admission=Admission.ALERT, to=["u"])
    assert ids(await bench.fresh("u")) == ["alert"]


@pytest.mark.parametrize("size", [0, 2 * KIB])
async def test_forwards_wait_at_the_limit_and_all_arrive_in_the_end(bench, size):
    await fill(lambda n: bench.publish(*numbered(10, f"{n}-", size=size), to=["bus"] * 20))
    expected, arrived = ids(await bench.fresh("bus")), []
    while len(arrived) < len(expected):
        await forward(bench)
        assert await bench.used_bytes() < ABOUT_TWICE
        far = await bench.fresh("far")
        assert far, "the forwards are stuck"
        await bench.settle("far", delivered=far)
        arrived += ids(far)
    assert arrived == expected


@pytest.mark.parametrize("cause", ["a wide batch", "a redrive", "a lower limit"])
async def test_forwards_can_leave_a_store_that_they_themselves_overfill(bench, cause):
    if cause == "a lower limit":
        await bench.configure(max_bytes=100 * MAX_BYTES)
    await bench.publish(*numbered(120), to=["bus"] * 100)
    if cause == "a redrive":
        await bench.give_up(await bench.fresh("bus"), "bus")
        await bench.store.redrive(await bench.letters(), {}, NOW)
    await bench.configure(max_bytes=MAX_BYTES)
    await bench.reopen()
    await bench.publish("moved", to=["far"], admission=Admission.MOVE)
    assert ids(await bench.fresh("far")) == ["moved"]
    with pytest.raises(StorageFull):
        await bench.publish("new")


@pytest.mark.parametrize("error", ["503", "x" * 500, "✓" * 500], ids=["short", "long", "wide"])
async def test_failures_of_every_waiting_delivery_fit_the_room_reserved(bench, error):
    targets = [f"a-target-with-a-long-name-{number}" for number in range(10)]
    await fill(lambda n: bench.publish(*numbered(20, f"{n:032}-"), to=targets))
    for target in targets:
        while page := await bench.fresh(target, limit=PAGE):
            await bench.settle(target, retries=[retry(each, error=error) for each in page])
    assert await bench.used_bytes() < ABOUT_TWICE
    for target in targets:
        await bench.give_up(await bench.due(Lane.RETRY, target=target), target, reason=error)
    assert await bench.used_bytes() < ABOUT_TWICE
    letters = await bench.letters()
    assert len(letters) == 10 * (await bench.store.usage()).accepted
    assert all(letter.reason.startswith(error[:30]) for letter in letters)


async def test_errors_are_kept_whole_while_there_is_room(bench):
    await bench.publish("a")
    await bench.give_up(await bench.fresh(), reason="x" * 500)
    assert (await bench.letters())[0].reason == "x" * 500


async def test_dedup_keys_that_fill_the_store_are_named_and_go_with_a_shorter_window(bench):
    assert await fill(dedup_keys(bench)) == "max_storage is used up by dedup keys"
    assert await bench.used_bytes() < 1.2 * MAX_BYTES
    await bench.configure(dedup_window_ms=MINUTE)
    await bench.publish("keyless", at=NOW + MINUTE)
    await bench.prune(NOW + MINUTE)
    assert await bench.used_bytes() < MAX_BYTES / 4


async def test_expired_keys_make_room_for_new_ones_without_being_pruned(bench):
    await fill(dedup_keys(bench))
    for number in range(15):
        await dedup_keys(bench, NOW + HOUR)(number)
    assert await bench.used_bytes() < ABOUT_TWICE


@pytest.mark.parametrize("what", ["dead letters", "schedules", "archived events"])
async def test_a_refusal_names_what_fills_the_store(bench, what):
    async def write(_):
        later_ms = NOW + HOUR if what == "schedules" else None
        await bench.publish(*numbered(5, size=20 * KIB, deliver_at_ms=later_ms))
        if what == "dead letters":
            await bench.give_up(await bench.fresh())
        else:
            await bench.settle(delivered=await bench.fresh(), archive="kept")

    assert await fill(write) == f"max_storage is used up by {what}"
    assert await bench.used_bytes() < 1.35 * MAX_BYTES


async def test_archiving_that_has_no_room_changes_nothing(bench):
    await bench.publish(event("a", size=200 * KIB), to=["t"] * 40)
    waiting, names = await bench.fresh(), count()
    await fill(lambda n: bench.settle(delivered=[waiting[n]], archive=f"copy{next(names)}"))
    left = await bench.fresh()
    with pytest.raises(StorageFull):
        await bench.settle(delivered=left, archive="kept", health=Health(last_error="x"))
    assert await bench.fresh() == left
    assert await bench.search(EventQuery(archive="kept")) == []
    assert (await bench.status()).record == TargetRecord()
    assert await bench.used_bytes() < ABOUT_TWICE
