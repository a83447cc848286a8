"""Finding events again, and what pruning may and may not take."""

import json

import pytest

from eventd.core.model import Origin, Route
from eventd.store.deliveries import Lane, Unkeyed
from eventd.store.events import MAX_COPIES, DeliveryTrace, EventQuery, EventTrace, StoredEvent
from eventd.store.storage import WholeArchive
from tests.store.support import (
    DAY,
    HISTORY,
    HOUR,
    KIB,
    MINUTE,
    NOW,
    OWN_POLICY,
    event,
    ids,
    letter_ids,
    numbered,
    retry,
)

KEPT = EventQuery(archive="kept")


async def archive(bench, *events, name="kept", at=NOW):
    await bench.publish(*events, at=at)
    deliveries = await bench.fresh()
    await bench.settle(delivered=deliveries, archive=name, at=at)
    return deliveries


def at_minute(minute):
    return event(f"m{minute}", time=f"2027-01-15T08:{minute:02}:00Z")


async def test_history_gives_events_as_they_were_accepted_from_any_cursor(bench):
    assert await bench.search() == []
    sent = [event("a"), event("b", bus="orders", origin=Origin.FORWARDED), event("c")]
    await bench.publish(*sent, to=[])
    a, b, c = await bench.store.search(HISTORY, (await bench.store.extent(HISTORY)).start)
    assert b == StoredEvent((NOW, b.cursor[1]), sent[1].body, "orders", Origin.FORWARDED)
    assert await bench.store.search(HISTORY, a.cursor) == [b, c]
    assert await bench.search(EventQuery(last_seq=b.cursor[1])) == ["a", "b"]


async def test_a_range_of_history_is_whole_even_if_the_clock_stepped_back(bench):
    for name, offset_ms in zip("abcdef", (0, 10, 50, 20, 30, 40), strict=True):
        bench.publish(name, at=NOW + offset_ms)
    await bench.store.flush()
    query = EventQuery(NOW + 10, NOW + 30)
    extent = await bench.store.extent(query)
    await bench.publish("later", at=NOW + 15)
    assert extent.events == 3
    assert extent.size_bytes >= 3 * len(event("a").body)
    assert await bench.search(query._replace(last_seq=extent.last_seq)) == ["b", "d", "e"]


@pytest.mark.parametrize("query", [HISTORY, KEPT], ids=["history", "archive"])
@pytest.mark.parametrize(("count", "size"), [(100, 0), (1, 400 * KIB)])
async def test_a_long_search_comes_in_pages(bench, query, count, size):
    expected = []
    for number in range(6):
        expected += ids(await archive(bench, *numbered(count, f"{number}-", size=size)))
    first = await bench.store.search(query, (await bench.store.extent(query)).start)
    assert len(first) < len(expected)
    assert await bench.search(query) == expected


async def test_an_archive_is_searched_by_the_events_own_times(bench):
    await archive(bench, at_minute(3), at_minute(1), at_minute(4), at_minute(2))
    await archive(bench, at_minute(2), name="other")
    await archive(bench, event("zoneless", time="soon"), at=NOW + HOUR)
    assert await bench.search(KEPT) == ["m1", "m2", "m3", "m4", "zoneless"]
    query = EventQuery(NOW + 2 * MINUTE, NOW + 3 * MINUTE, "kept")
    extent = await bench.store.extent(query)
    assert (extent.events, extent.size_bytes) == (2, 2 * len(at_minute(2).body))
    await archive(bench, at_minute(2))
    query = query._replace(last_seq=extent.last_seq)
    assert await bench.search(query) == await bench.search(query, after=(0, 0)) == ["m2", "m3"]


async def test_an_event_archived_twice_is_kept_once_and_outlives_history(bench):
    await bench.settle(delivered=await archive(bench, "a"), archive="kept")
    await bench.prune(NOW + 400 * DAY)
    assert (await bench.search(), await bench.search(KEPT)) == ([], ["a"])
    assert (await bench.store.extent(KEPT)).events == 1


async def test_an_archive_s_retention_runs_from_acceptance(bench):
    await archive(bench, *numbered(450, time="2001-01-01T00:00:00Z"))
    await archive(bench, "newer", at=NOW + MINUTE)
    await archive(bench, "elsewhere", name="other")
    assert (await bench.prune(NOW + HOUR - 1, kept=HOUR)).next_ms == NOW + HOUR
    assert len(await bench.search(KEPT)) == 451
    assert (await bench.prune(NOW + HOUR, kept=HOUR)).next_ms == NOW + HOUR + MINUTE
    assert await bench.search(KEPT) == ["newer"]
    assert await bench.search(EventQuery(archive="other")) == ["elsewhere"]


async def test_deleting_an_archive_leaves_the_others(bench):
    await archive(bench, *numbered(450))
    await archive(bench, "elsewhere", name="other")
    while (await bench.store.prune(WholeArchive("kept"))).has_more:
        pass
    assert await bench.search(KEPT) == []
    assert await bench.search(EventQuery(archive="other")) == ["elsewhere"]


async def test_a_trace_shows_where_each_delivery_stands(bench):
    targets = ["waits", "done", "retries", "dead", "dropped", "purged"]
    await bench.publish("before", event("a", bus="orders"), to=targets)
    taken = {name: (await bench.fresh(name))[1:] for name in targets}
    await bench.settle("done", delivered=taken["done"])
    await bench.settle("retries", NOW + 1, retries=[retry(*taken["retries"], NOW + 9)])
    await bench.give_up(taken["dead"], "dead", NOW + 2)
    await bench.settle("dropped", NOW + 3, dropped=taken["dropped"])
    await bench.give_up(taken["purged"], "purged")
    await bench.store.purge(await bench.letters(target="purged"), NOW + 4)
    deliveries = [
        ("waits", "pending", 0),
        ("done", "delivered", 1),
        ("retries", "retrying", 1, "503", NOW + 1, NOW + 9),
        ("dead", "dead", 1, "400", NOW + 2),
        ("dropped", "dropped", 0, "dropped as the oldest past max_backlog", NOW + 3),
        ("purged", "dropped", 1, "400 (purged from the DLQ)", NOW + 4),
    ]
    expected = [DeliveryTrace("r", *fields) for fields in deliveries]
    (trace,) = await bench.store.trace("a")
    whole = EventTrace(event("a").body, "orders", Origin.PUBLISHED, NOW, ["r"], expected)
    assert trace._replace(routed=()) == whole
    assert await bench.store.states(trace.routed[::-1]) == expected[::-1]
    assert set((await bench.states("before")).values()) == {"pending"}


async def test_a_trace_lists_delayed_copies_and_then_the_newest_first(bench):
    await bench.publish(event("a", size=1), event("a", size=2))
    await bench.publish(*numbered(21_000), to=[])
    await bench.publish(event("a", size=3), event("a", size=4, deliver_at_ms=NOW + HOUR))
    await bench.publish(event("a 1", deliver_at_ms=NOW + HOUR))
    copies = await bench.store.trace("a")
    assert [len(json.loads(copy.body)["detail"]["padding"]) for copy in copies] == [4, 3, 2, 1]
    assert (copies[0].accepted_ms, copies[0].deliver_at_ms) == (None, NOW + HOUR)
    assert await bench.store.trace("unknown") == []


async def test_a_trace_tells_apart_ids_with_one_checksum_and_has_a_limit(bench):
    await bench.publish("plumless", *["buckeroo"] * (MAX_COPIES + 1), to=[])
    assert len(await bench.store.trace("plumless")) == 1
    assert len(await bench.store.trace("buckeroo")) == MAX_COPIES


async def test_a_trace_keeps_the_newest_copies_that_fit_in_its_bytes(bench, monkeypatch):
    for size in (5_000, 4_000, 3_000):
        await bench.publish(event("a", size=size), event("a", size=size - 1), to=[])
    await bench.publish("wide", "wide", "wide", to=["t0", "t1", "t2", "t3"])

    async def sizes(limit_bytes):
        monkeypatch.setattr("eventd.store.history.MAX_TRACE_BYTES", limit_bytes)
        return [len(json.loads(x.body)["detail"]["padding"]) for x in await bench.store.trace("a")]

    assert await sizes(1) == [2_999]
    assert await sizes(11_000) == [2_999, 3_000, 3_999]
    assert [len(copy.deliveries) for copy in await bench.store.trace("wide")] == [4, 4]


async def test_history_expires_on_time_and_says_when_more_will(bench):
    assert (await bench.prune()).next_ms is None
    await bench.publish("a", to=[])
    await bench.publish("b", to=[], at=NOW + HOUR)
    assert (await bench.prune(NOW + DAY - 1)).next_ms == NOW + DAY
    assert await bench.search() == ["a", "b"]
    assert (await bench.prune(NOW + DAY)).next_ms == NOW + DAY + HOUR
    assert (await bench.search(), await bench.store.trace("a")) == (["b"], [])
    assert (await bench.store.usage()).history_start_ms == NOW + HOUR
    assert (await bench.prune(NOW + 2 * DAY)).next_ms is None
    usage = await bench.store.usage()
    assert (usage.history_bytes, usage.history_start_ms) == (0, None)


async def test_history_past_its_size_loses_the_oldest(bench):
    await bench.configure(history_bytes=35 * KIB)
    for each in numbered(8, size=10 * KIB):
        bench.publish(each, to=[])
    await bench.store.flush()
    await bench.prune()
    assert await bench.search() == ["e5", "e6", "e7"]


async def test_positions_are_not_used_again_once_everything_is_pruned(bench):
    await bench.publish("a")
    (old,) = await bench.fresh()
    await bench.settle(delivered=[old])
    await bench.prune(NOW + DAY)
    await bench.reopen()
    await bench.publish("b")
    assert (await bench.fresh())[0].position > old.position


async def test_pruning_keeps_just_the_bodies_that_rows_need_and_frees_each_in_turn(bench):
    empty_bytes = await bench.used_bytes()
    events = numbered(40, size=20 * KIB)
    events[9].routes = (OWN_POLICY,)
    await bench.publish(*events, to=[Route(target="t", input="x")])
    taken = await bench.fresh()
    fresh, retrying, dead = taken.pop(30), taken.pop(20), taken.pop(0)
    await bench.settle(delivered=taken, retries=[retry(retrying)])
    await bench.give_up([dead])

    async def pruned_events():
        await bench.prune(NOW + 9 * DAY)
        await bench.reopen()  # So that no body is served from memory.
        return round((await bench.used_bytes() - empty_bytes) / (20 * KIB))

    assert await pruned_events() in (4, 5)
    assert (await bench.search(), await bench.states("e0")) == ([], {"t": "dead"})
    assert await bench.fresh() == [fresh]
    (row,) = await bench.due()
    (own,) = await bench.take(Unkeyed(with_fresh=False))
    assert (row.event, own.event, own.route) == (events[20].body, events[9].body, OWN_POLICY)
    await bench.settle(delivered=[fresh, own], dropped=[row])
    assert await pruned_events() in (1, 2)
    assert letter_ids(await bench.letters()) == ["e0"]
    await bench.store.redrive(await bench.letters(), {}, NOW)
    await bench.give_keys()
    assert await pruned_events() in (1, 2)
    assert [delivery.event for delivery in await bench.due(Lane.UNTRIED)] == [events[0].body]
    await bench.give_up(await bench.due(Lane.UNTRIED))
    await bench.store.purge(await bench.letters(), NOW)
    assert await pruned_events() == 0


async def test_an_archive_of_large_events_is_given_up_a_little_at_a_time(bench):
    await bench.publish(*numbered(24, size=1_000_000))
    await bench.settle(delivered=await bench.fresh(), archive="kept")
    assert (await bench.store.prune(WholeArchive("kept"))).has_more
    assert 0 < (await bench.store.extent(EventQuery(archive="kept"))).events < 24
