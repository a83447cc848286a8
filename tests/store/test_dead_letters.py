"""Dead letters: listing, redriving, purging, and offering them to a route's own queue."""

import asyncio

import pytest

from eventd.core.dead_letters import DeadLetter, DeadLetterFilter
from eventd.core.model import Route
from eventd.store.deliveries import Lane, LetterResult, Letters, PageLimit, TargetCounts, Unkeyed
from tests.store.support import (
    DAY,
    KIB,
    MIB,
    NOW,
    OWN_POLICY,
    QUEUE,
    ids,
    letter_ids,
    numbered,
    retry,
)

WITH_QUEUE = Route(target="t", rule="r", dead_letter_arn=QUEUE)


async def bury(bench, *events, to=("t",), target="t", at=NOW):
    await bench.publish(*events, to=to)
    return await bench.give_up(await bench.fresh(target), target, at)


async def test_a_letter_keeps_its_event_and_why_it_died(bench):
    await bench.publish("a")
    (fresh,) = await bench.fresh()
    await bench.settle(retries=[retry(fresh)])
    await bench.give_up(await bench.due(), at=NOW + 5, reason="400: naïve")
    await bench.reopen()
    (letter,) = await bench.letters()
    why = ("ERROR", "400: naïve", "MaximumRetryAttempts")
    assert letter == DeadLetter(letter.number, "t", 2, *why, NOW + 5, fresh)
    assert await bench.due() == []


async def test_adding_letters_says_how_many_that_target_had(bench):
    assert await bury(bench, "a", "b") == 0
    assert await bury(bench, "c", to=["u"], target="u") == 0
    assert await bury(bench, "d") == 2


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "abac"),
        ({"target": "u"}, "ac"),
        ({"id": "a"}, "aa"),
        ({"id": "b", "target": "u"}, ""),
        ({"since_ms": NOW + 1}, "ac"),
        ({"until_ms": NOW}, "ab"),
    ],
    ids=str,
)
async def test_letters_are_filtered_and_listed_in_order_of_death(bench, filters, expected):
    await bury(bench, "a", "b")
    await bury(bench, "a", "c", to=["u"], target="u", at=NOW + 1)
    assert letter_ids(await bench.letters(**filters)) == list(expected)


async def test_a_letter_is_found_by_a_long_or_foreign_id(bench):
    names = ["x" * 200, "x" * 200 + "y", "naïve ✓", 'a "quoted" id']
    await bury(bench, *names)
    for name in names:
        assert letter_ids(await bench.letters(id=name)) == [name]


@pytest.mark.parametrize(("size", "limit"), [(0, 2), (300 * KIB, 100)])
async def test_a_walk_covers_the_letters_that_were_there_when_it_began(bench, size, limit):
    await bury(bench, *numbered(6, size=size))
    found, cursor = await bench.store.list_dead(DeadLetterFilter(), None, limit)
    assert 0 < len(found) < 6
    await bench.store.purge(found, NOW)
    await bury(bench, "later")
    while cursor:
        page, cursor = await bench.store.list_dead(DeadLetterFilter(), cursor, limit)
        found += page
    assert letter_ids(found) == [f"e{number}" for number in range(6)]


async def test_a_redrive_starts_attempts_and_age_again_at_the_named_target(bench):
    await bury(bench, "a")
    await bury(bench, "b", to=["old"], target="old")
    assert await bench.store.redrive(await bench.letters(), {"old": "t"}, NOW + DAY) == 2
    assert await bench.letters() == []
    assert await bench.counts("old") == TargetCounts(dead_lettered=1)
    assert await bench.counts("t") == TargetCounts(dead_lettered=1, backlog=2)
    unkeyed = await bench.take(Unkeyed(with_fresh=False))
    assert ids(unkeyed) == ["a", "b"]
    for again in unkeyed:
        assert (again.attempts, again.accepted_ms, again.age_start_ms) == (0, NOW, NOW + DAY)
        assert again.last_error == "400"
    await bench.give_keys(lambda _: None)
    await bench.settle(delivered=await bench.due(Lane.UNTRIED))
    assert await bench.counts("t") == TargetCounts(delivered=2, dead_lettered=1)


async def test_a_redriven_delivery_keeps_its_route_s_own_policy(bench):
    await bench.publish("a", to=[OWN_POLICY])
    await bench.give_up(await bench.take(Unkeyed(with_fresh=False)))
    await bench.store.redrive(await bench.letters(), {}, NOW)
    await bench.give_keys()
    assert ids(await bench.due(Lane.OWN_POLICY)) == ["a"]


async def test_of_several_commands_only_the_first_gets_a_letter(bench):
    await bury(bench, "a", "b", "c")
    a, b, _ = await bench.letters()
    store = bench.store
    writes = [store.purge([a, a], NOW), store.redrive([a, b], {}, NOW), store.purge([a, b], NOW)]
    assert await asyncio.gather(*writes) == [1, 1, 0]
    assert await bench.counts() == TargetCounts(dead_lettered=3, backlog=1, dead=1)


async def test_a_letter_s_number_is_never_used_again(bench):
    await bury(bench, "a")
    stale = await bench.letters()
    await bench.store.purge(stale, NOW)
    await bench.reopen()
    await bury(bench, "b")
    assert await bench.store.purge(stale, NOW) == 0
    assert letter_ids(await bench.letters()) == ["b"]


@pytest.mark.parametrize("limit", [PageLimit(2, MIB), PageLimit(9, 3 * KIB)], ids=str)
async def test_a_queue_is_offered_only_its_own_letters_a_page_at_a_time(bench, limit):
    await bury(bench, "plain")
    await bury(bench, "other", to=[Route(target="t", dead_letter_arn=QUEUE + "2")])
    await bury(bench, *numbered(3, size=KIB), to=[WITH_QUEUE])
    first = await bench.work(Letters(QUEUE, 0), QUEUE, limit=limit)
    assert (letter_ids(first.letters), first.has_more) == (["e0", "e1"], True)
    rest = await bench.work(Letters(QUEUE, first.letters[-1].number), QUEUE, limit=limit)
    assert (letter_ids(rest.letters), rest.has_more) == (["e2"], False)


async def test_a_letter_is_offered_once_and_stays_unless_it_was_moved(bench):
    await bury(bench, "moved", "stays", to=[WITH_QUEUE])
    await bench.reopen()
    for names in (None, [QUEUE]):
        assert (await bench.store.targets(names))[QUEUE].has_letters_to_take
    moved, stays = (await bench.work(Letters(QUEUE, 0), QUEUE)).letters
    results = [LetterResult(moved.number, True, "sent"), LetterResult(stays.number, False, "403")]
    for _ in range(2):
        await bench.settle(QUEUE, letters=results)
    assert [(x.delivery.id, x.reason) for x in await bench.letters()] == [("stays", "400 (403)")]
    assert (await bench.work(Letters(QUEUE, 0), QUEUE)).letters == []
    assert not (await bench.status(QUEUE)).has_letters_to_take
    assert (await bench.counts()).dead == 1
    (trace,) = await bench.store.trace("moved")
    assert trace.deliveries[0][2:5] == ("dead", 1, "400 (sent)")
