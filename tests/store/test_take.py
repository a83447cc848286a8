"""Each `Want`, and order keys."""

import pytest
from msgspec.structs import replace

from eventd.store.deliveries import (
    DELIVERY_BYTES,
    AnyRows,
    DueRows,
    Excess,
    ForProbe,
    Fresh,
    Lane,
    Oldest,
    PageLimit,
    Rekey,
    Taken,
    Unkeyed,
)
from tests.store.support import (
    HOUR,
    KIB,
    MIB,
    MINUTE,
    NOW,
    OWN_POLICY,
    event,
    ids,
    numbered,
    retry,
)

LIMITS = [PageLimit(1, MIB), PageLimit(4, MIB), PageLimit(100, 700), PageLimit(100, 1)]


def fits(deliveries, limit):
    size_bytes = sum(len(delivery.event) for delivery in deliveries)
    is_small = len(deliveries) == 1 or size_bytes <= limit.size_bytes
    return is_small and 0 < len(deliveries) <= limit.deliveries


def holding(*deliveries):
    return Taken(others={delivery.position for delivery in deliveries})


@pytest.mark.parametrize("limit", LIMITS, ids=str)
async def test_fresh_pages_give_each_delivery_once_in_order_and_within_the_limit(bench, limit):
    expected = []
    for number in range(20):
        events = numbered(1 + number % 3, f"{number}-", size=number * 10)
        bench.publish(*events, to=["t", "u", "t"])
        expected += [each.id for each in events for _ in range(2)]
    await bench.store.flush()
    found, cursor = [], Taken()
    while len(found) < len(expected):
        work = await bench.work(Fresh(), taken=cursor, limit=limit)
        found, cursor = found + ids(work.deliveries), Taken(work.fresh_through)
        assert fits(work.deliveries, limit)
        assert work.size_bytes == sum(len(d.event) + DELIVERY_BYTES for d in work.deliveries)
        assert work.has_more == (len(found) < len(expected))
    assert found == expected
    idle = await bench.work(Fresh(), taken=cursor)
    assert (idle.deliveries, idle.has_more, idle.fresh_through) == ([], False, cursor[0])
    await bench.publish("next")
    assert ids(await bench.fresh(taken=cursor)) == ["next"]


async def test_what_another_read_took_and_settled_is_not_fresh_again(bench):
    cursor = Taken((await bench.work(Fresh())).fresh_through)
    await bench.publish("a", "b")
    await bench.settle(delivered=await bench.take(ForProbe(False, True, NOW), taken=cursor))
    assert ids(await bench.fresh(taken=cursor)) == ["b"]


@pytest.mark.parametrize("batches", [3, 200])
async def test_a_target_that_had_caught_up_misses_nothing_even_when_it_goes_back(bench, batches):
    await bench.publish("first")
    cursor = Taken((await bench.work(Fresh())).fresh_through)
    names = [f"e{number}" for number in range(batches)]
    for name in names:
        bench.publish(name)
    await bench.store.flush()
    assert ids(await bench.fresh(taken=cursor)) == names
    await bench.publish("last")
    assert ids(await bench.fresh(taken=cursor)) == [*names, "last"]


async def test_taking_changes_nothing_and_leaves_out_what_is_held(bench):
    await bench.publish("a", "b", "c")
    a, b, c = await bench.fresh()
    assert await bench.fresh(taken=holding(b)) == [a, c]
    assert await bench.fresh(taken=Taken(a.position, {c.position})) == [b]
    assert await bench.fresh() == [a, b, c]


async def test_a_backlog_of_large_events_is_read_whole_from_the_disk(bench):
    events = numbered(12, size=250 * KIB)
    for each in events:
        bench.publish(each)
    await bench.store.flush()
    await bench.reopen()
    found, cursor, has_more = [], Taken(), True
    while has_more:
        work = await bench.work(Fresh(), taken=cursor)
        found, cursor, has_more = found + work.deliveries, Taken(work.fresh_through), work.has_more
    assert [delivery.event for delivery in found] == [each.body for each in events]


async def test_retries_come_back_when_due_soonest_first(bench):
    await bench.publish("a", "b", "c")
    a, b, c = await bench.fresh()
    await bench.settle(retries=[retry(a, NOW + 30), retry(b, NOW + 10, "slow"), retry(c, NOW + 20)])
    assert await bench.fresh() == []
    early = await bench.work(DueRows(Lane.RETRY, NOW + 9))
    assert (early.deliveries, early.next_ms) == ([], NOW + 10)
    work = await bench.work(DueRows(Lane.RETRY, NOW + 20))
    assert (ids(work.deliveries), work.has_more, work.next_ms) == (["b", "c"], False, NOW + 30)
    assert work.deliveries[0] == replace(b, attempts=1, last_error="slow", has_own_row=True)
    page = await bench.work(DueRows(Lane.RETRY, NOW + 30), taken=holding(b), limit=LIMITS[0])
    assert (ids(page.deliveries), page.has_more) == (["c"], True)


async def test_each_row_is_in_exactly_one_lane(bench):
    await bench.publish("failed", "postponed")
    await bench.publish("own", to=[OWN_POLICY])
    failed, postponed = await bench.fresh()
    unattempted = retry(postponed, was_attempted=False)._replace(attempts=0)
    await bench.settle(retries=[retry(failed), unattempted])
    assert await bench.due(Lane.OWN_POLICY) == []
    await bench.give_keys(lambda _: None)
    await bench.settle(retries=[retry(*await bench.due(Lane.OWN_POLICY))])
    assert [ids(await bench.due(lane)) for lane in Lane] == [["postponed"], ["failed"], ["own"]]
    assert (await bench.counts()).retried == 2


@pytest.mark.parametrize("limit", LIMITS, ids=str)
async def test_unkeyed_pages_merge_rows_and_fresh_deliveries_in_order(bench, limit):
    names = [f"e{number}" for number in range(14)]
    for number, name in enumerate(names):
        bench.publish(name, to=[OWN_POLICY if number % 5 in (1, 2) else "t"])
    await bench.store.flush()
    rows = ids(await bench.take(Unkeyed(with_fresh=False)))
    assert rows == ["e1", "e2", "e6", "e7", "e11", "e12"]
    found = []
    while len(found) < len(names):
        work = await bench.work(Unkeyed(with_fresh=True), limit=limit)
        found += ids(work.deliveries)
        assert fits(work.deliveries, limit)
        assert work.has_more == (len(found) < len(names))
        assert work.has_more_rows == ("e12" not in found)
        await bench.settle(keyed=[replace(d, order_key=b"k") for d in work.deliveries])
    assert found == names


async def test_a_probe_takes_the_oldest_or_the_newest_untried_delivery(bench):
    for number in range(20):
        bench.publish(f"a{number}", f"b{number}")
    await bench.store.flush()
    oldest, newest = ForProbe(False, True, NOW), ForProbe(True, True, NOW)
    everything = await bench.fresh()
    assert ids(await bench.take(oldest) + await bench.take(newest)) == ["a0", "b19"]
    assert ids(await bench.take(newest, taken=holding(*everything[3:]))) == ["a1"]
    assert await bench.take(ForProbe(False, False, NOW)) == []
    await bench.give_keys(lambda name: name.encode())
    assert ids(await bench.take(oldest) + await bench.take(newest)) == ["a0", "b19"]


async def test_a_probe_makes_do_with_a_retry_but_respects_retry_after(bench):
    await bench.publish("asked", "plain")
    await bench.publish("own", to=[OWN_POLICY])
    asked, plain = await bench.fresh()
    await bench.settle(retries=[retry(asked, NOW + 50, hold_ms=NOW + 50), retry(plain, NOW + HOUR)])
    await bench.give_keys(lambda _: None)
    assert await bench.take(ForProbe(True, True, NOW)) == []
    assert ids(await bench.take(ForProbe(False, True, NOW))) == ["plain"]
    held = await bench.work(ForProbe(False, True, NOW), taken=holding(plain))
    assert (held.deliveries, held.next_ms) == ([], NOW + 50)
    assert ids(await bench.take(ForProbe(False, True, NOW + 50))) == ["asked"]


async def test_oldest_finds_what_began_by_a_time_and_says_when_the_next_did(bench):
    await bench.publish("own", to=[OWN_POLICY], at=NOW - 1)
    for number, name in enumerate("abcd"):
        await bench.publish(name, at=NOW + number)
    a, _, _, d = await bench.fresh()
    await bench.settle(retries=[retry(a), retry(d)])
    assert (await bench.work(Oldest(NOW - 1))).next_ms == NOW
    found = []
    while (work := await bench.work(Oldest(NOW + 1), taken=holding(*found))).deliveries:
        assert work.has_more
        found += work.deliveries
    assert (ids(found), work.has_more, work.next_ms) == (["a", "b"], False, NOW + 2)


@pytest.mark.parametrize("limit", LIMITS, ids=str)
async def test_excess_is_the_oldest_of_every_kind_down_to_what_is_kept(bench, limit):
    for number in range(12):
        bench.publish(f"e{number}", at=NOW + number, to=[OWN_POLICY if number == 2 else "t"])
    await bench.store.flush()
    await bench.settle(retries=[retry(delivery) for delivery in (await bench.fresh())[::2]])
    dropped, has_more = [], True
    while has_more:
        work = await bench.work(Excess(keep=3), limit=limit)
        assert fits(work.deliveries, limit)
        await bench.settle(dropped=work.deliveries)
        dropped, has_more = dropped + ids(work.deliveries), work.has_more
    assert dropped == [f"e{number}" for number in range(9)]
    assert await bench.take(Excess(keep=3)) == []


async def test_excess_spares_what_is_in_flight(bench):
    await bench.publish("a", "b", "c")
    first, *_ = await bench.fresh()
    assert ids(await bench.take(Excess(keep=2), taken=holding(first))) == ["b"]


async def test_only_the_earliest_row_of_each_key_is_due(bench):
    await bench.publish("a1", "b1", "a2", "free1", "free2")
    await bench.give_keys(lambda name: None if "free" in name else name[0].encode())
    await bench.publish("b2", "c1")
    await bench.give_keys()
    due = await bench.due(Lane.UNTRIED, NOW)
    assert ids(due) == ["a1", "b1", "free1", "free2", "c1"]
    assert [delivery.order_key for delivery in due] == [b"a", b"b", None, None, b"c"]
    want = DueRows(Lane.UNTRIED, NOW, busy_keys={b"a", b"b"})
    assert ids(await bench.take(want, limit=PageLimit(1, MIB))) == ["free1"]


@pytest.mark.parametrize("end", ["delivered", "dropped", "dead"])
async def test_the_end_of_a_row_unblocks_the_next_with_its_key_but_a_retry_does_not(bench, end):
    await bench.publish("a1", "a2", "a3")
    await bench.give_keys()
    await bench.settle(retries=[retry(*await bench.due(Lane.UNTRIED))])
    await bench.reopen()
    assert await bench.due(Lane.UNTRIED) == []
    first = await bench.due()
    await (bench.give_up(first) if end == "dead" else bench.settle(**{end: first}))
    assert ids(await bench.due(Lane.UNTRIED, NOW)) == ["a2"]


async def test_one_target_s_keys_do_not_block_another_s(bench):
    await bench.publish("a1", to=["u"])
    await bench.publish("a2")
    await bench.give_keys(target="u")
    await bench.give_keys()
    assert ids(await bench.due(Lane.UNTRIED)) == ["a2"]


async def test_a_redriven_row_goes_back_ahead_of_its_key_even_past_one_in_flight(bench):
    await bench.publish("a1", "a2", "a3")
    await bench.give_keys()
    await bench.give_up(await bench.due(Lane.UNTRIED))
    (in_flight,) = await bench.due(Lane.UNTRIED)
    await bench.store.redrive(await bench.letters(), {}, NOW)
    await bench.give_keys()
    await bench.settle(retries=[retry(in_flight, NOW)])
    order = []
    while due := await bench.due(Lane.UNTRIED) + await bench.due(Lane.RETRY):
        order.append(ids(due))
        await bench.settle(delivered=due)
    assert order == [["a1"], ["a2"], ["a3"]]


async def test_rekeying_unkeys_every_row_of_that_target_and_keeps_their_attempts(bench):
    events = numbered(1100)
    await bench.publish(*events, to=["t", "u"])
    await bench.give_keys(target="u")
    await bench.give_keys()
    await bench.settle(retries=[retry(*await bench.due(Lane.UNTRIED), hold_ms=NOW + MINUTE)])
    await bench.store.update_target("t", Rekey("$.detail.n"))
    await bench.reopen()
    assert (await bench.lease()).record.order_path == "$.detail.n"
    assert await bench.due(Lane.UNTRIED) == await bench.due(Lane.RETRY) == []
    assert ids(await bench.take(Unkeyed(with_fresh=False))) == [each.id for each in events]
    assert await bench.take(Unkeyed(with_fresh=False), "u") == []
    await bench.give_keys(lambda _: None)
    assert [(d.id, d.attempts) for d in await bench.due(Lane.RETRY, NOW)] == [("e0", 1)]
    assert len(await bench.due(Lane.UNTRIED, NOW)) == 1099


async def test_a_row_rekeyed_while_in_flight_still_waits_for_its_key(bench):
    await bench.publish(event("a1"))
    await bench.give_keys()
    (in_flight,) = await bench.due(Lane.UNTRIED)
    await bench.store.update_target("t", Rekey(None))
    await bench.settle(retries=[retry(in_flight)])
    assert await bench.due() == []
    assert ids(await bench.take(Unkeyed(with_fresh=False))) == ["a1"]


async def test_any_rows_finds_every_kind_of_row_and_nothing_else(bench):
    async def has_rows(target="t"):
        return (await bench.work(AnyRows(), target)).has_more_rows

    await bench.publish(event("a1"), to=["t", "u"])
    assert not await has_rows()
    await bench.give_keys()
    assert await has_rows()
    await bench.settle(retries=[retry(*await bench.due(Lane.UNTRIED))])
    assert await has_rows()
    await bench.store.update_target("t", Rekey(None))
    assert await has_rows()
    assert not await has_rows("u")
    await bench.settle(delivered=await bench.take(Unkeyed(with_fresh=False)))
    assert not await has_rows()
