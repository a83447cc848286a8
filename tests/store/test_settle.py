"""Settling, leases, and what is recorded about a target."""

import asyncio

import pytest
from msgspec.structs import replace

from eventd.store.deliveries import (
    CaughtUp,
    Fresh,
    Health,
    Lane,
    LeaseLost,
    Pause,
    Removed,
    Results,
    Resume,
    RetryNow,
    TargetCounts,
    TargetRecord,
    Unrouted,
)
from eventd.store.events import Admission, EventQuery, Forwarded
from tests.store.support import (
    ALL,
    DAY,
    HOUR,
    MINUTE,
    NOTHING,
    NOW,
    OWN_POLICY,
    failure,
    ids,
    numbered,
    retry,
)

DOWN = Health(down_since_ms=NOW, failing_since_ms=NOW - 5, last_error="503")


async def test_each_result_moves_its_delivery_and_no_other(bench):
    await bench.publish(*"abcde", to=["t", "u"])
    a, b, c, d, _ = await bench.fresh()
    await bench.settle(delivered=[a], retries=[retry(b)], dropped=[c])
    await bench.give_up([d])
    for _ in ("as counted", "as stored"):
        assert await bench.counts() == TargetCounts(1, 1, 1, 1, backlog=2, dead=1)
        assert (ids(await bench.fresh()), ids(await bench.due())) == (["e"], ["b"])
        assert ids(await bench.fresh("u")) == list("abcde")
        await bench.reopen()


async def test_results_that_are_not_urgent_commit_by_themselves(bench):
    await bench.publish("a")
    await bench.store.settle(await bench.lease(), Results(delivered=await bench.fresh()))
    await bench.reopen()
    assert await bench.fresh() == []


async def test_a_success_settled_twice_counts_once(bench):
    await bench.publish("fresh", "row", "left")
    fresh, row, _ = await bench.fresh()
    await bench.settle(retries=[retry(row)])
    both = [fresh, *await bench.due()]
    await bench.settle(delivered=both + both, at=NOW + 1)
    await bench.settle(delivered=both, at=NOW + 2)
    assert await bench.counts() == TargetCounts(delivered=2, retried=1, backlog=1)
    (trace,) = await bench.store.trace("row")
    assert trace.deliveries[0][2:6] == ("delivered", 2, "503", NOW + 1)


async def test_a_delivery_that_has_ended_is_not_brought_back_by_a_late_result(bench):
    await bench.publish("fresh", "row")
    fresh, row = await bench.fresh()
    await bench.settle(retries=[retry(row)])
    both = [fresh, *await bench.due()]
    await bench.settle(delivered=both)
    await bench.prune(NOW + 2 * DAY)
    await bench.settle(retries=[retry(delivery) for delivery in both])
    await bench.settle(keyed=both)
    await bench.reopen()
    assert await bench.counts() == TargetCounts(delivered=2, retried=1)
    assert await bench.due() == await bench.due(Lane.UNTRIED) == []


@pytest.mark.parametrize("how", ["replaced", "released"])
async def test_a_lost_lease_can_read_and_change_nothing(bench, how):
    store = bench.store
    await bench.publish("a", "b", "c")
    old, (a, b, c) = await bench.lease(), await bench.fresh()
    before = await bench.status()
    await (store.lease("t") if how == "replaced" else store.release(old))
    for refused in (
        store.settle(old, Results(delivered=[a], retries=[retry(b)], health=DOWN)),
        store.settle(old, Results(delivered=[a], archive="kept")),
        store.add_dead(old, [failure(c)], NOW),
        bench.publish("a", admission=Admission.MOVE, progress=Forwarded(old, [a])),
        store.take(old, Fresh(), NOTHING, ALL),
    ):
        with pytest.raises(LeaseLost):
            await refused
    assert await bench.status() == before
    assert await bench.search() == ["a", "b", "c"]
    assert await bench.search(EventQuery(archive="kept")) == []
    new = await store.lease("t")
    assert (await store.take(new, Fresh(), NOTHING, ALL)).deliveries == [a, b, c]


@pytest.mark.parametrize("is_released", [False, True])
async def test_the_next_holder_sees_all_that_the_last_one_had_asked_for(bench, is_released):
    await bench.publish("a", "b")
    old, (a, b) = await bench.lease(), await bench.fresh()
    settled = bench.store.settle(old, Results(delivered=[a], health=DOWN))
    if is_released:
        bench.store.release(old)
    new = await bench.store.lease("t")
    assert new.record.last_error == "503"
    assert (await bench.store.take(new, Fresh(), NOTHING, ALL)).deliveries == [b]
    await settled


async def test_a_release_takes_effect_in_order_even_if_it_is_cancelled(bench):
    await bench.publish("a")
    lease, taken = await bench.lease(), await bench.fresh()
    asyncio.ensure_future(bench.store.release(lease)).cancel()
    with pytest.raises(LeaseLost):
        await bench.settle(delivered=taken)


async def test_releasing_an_old_lease_leaves_the_new_one_alone(bench):
    await bench.publish("a")
    old = await bench.store.lease("t")
    await bench.lease()
    await bench.store.release(old)
    assert ids(await bench.fresh()) == ["a"]


async def test_health_and_a_pause_outlive_a_restart_without_disturbing_each_other(bench):
    await bench.lease()
    bench.store.update_target("t", Pause(NOW))
    await bench.settle(health=DOWN)
    await bench.settle()
    await bench.reopen()
    assert (await bench.lease()).record == TargetRecord(paused_ms=NOW, **DOWN._asdict())
    await bench.settle(health=Health())
    assert (await bench.status()).record == TargetRecord(paused_ms=NOW)


async def test_a_pause_runs_from_the_first_request_and_its_rate_until_caught_up(bench):
    for change in (Pause(NOW), Pause(NOW + 1), Resume(NOW + 9, rate=2.5)):
        await bench.store.update_target("t", change)
    await bench.reopen()
    resumed = TargetRecord(pauses=((NOW, NOW + 9),), catch_up_rate=2.5)
    assert (await bench.status()).record == resumed
    await bench.store.update_target("t", CaughtUp())
    assert (await bench.status()).record == replace(resumed, catch_up_rate=None)


@pytest.mark.parametrize(
    ("change", "due_now"),
    [
        (RetryNow(NOW), ["plain"]),
        (Resume(NOW), ["plain"]),
        (RetryNow(NOW, everything=True), ["plain", "asked", "own"]),
    ],
)
async def test_retry_now_spares_retry_after_and_own_policies_unless_told(bench, change, due_now):
    await bench.publish("plain", "asked")
    await bench.publish("own", to=[OWN_POLICY])
    await bench.give_keys()
    plain, asked, own = await bench.due(Lane.UNTRIED) + await bench.due(Lane.OWN_POLICY)
    held = retry(asked, NOW + HOUR, hold_ms=NOW + MINUTE)
    await bench.settle(retries=[retry(plain, NOW + HOUR), held, retry(own, NOW + HOUR)])
    await bench.store.update_target("t", change)
    assert ids(await bench.due(Lane.RETRY, NOW) + await bench.due(Lane.OWN_POLICY, NOW)) == due_now
    assert ids(await bench.due(Lane.RETRY, NOW + MINUTE)) == ["plain", "asked"]


async def test_retry_now_reaches_every_row_of_that_target_alone(bench):
    await bench.publish(*numbered(1100), to=["t", "u"])
    for target in "tu":
        await bench.settle(target, retries=[retry(each) for each in await bench.fresh(target)])
    await bench.store.update_target("t", RetryNow(NOW))
    assert [len(await bench.due(at=NOW, target=target)) for target in "tu"] == [1100, 0]


async def test_a_removed_target_is_forgotten_only_if_nothing_of_it_is_left(bench):
    await bench.publish("a", to=["done", "waiting", "dead"])
    await bench.settle("done", delivered=await bench.fresh("done"))
    await bench.give_up(await bench.fresh("dead"), "dead")
    for name in ("done", "waiting", "dead"):
        await bench.settle(name, health=DOWN)
        await bench.store.update_target(name, Pause(NOW))
        await bench.store.update_target(name, Removed())
    for _ in ("as counted", "as stored"):
        records = {name: status.record for name, status in (await bench.store.targets()).items()}
        assert records == {"waiting": TargetRecord(), "dead": TargetRecord()}
        await bench.reopen()


async def test_a_pause_just_after_a_removal_is_kept(bench):
    bench.store.update_target("t", Removed())
    await bench.store.update_target("t", Pause(NOW))
    await bench.reopen()
    assert (await bench.status()).record.paused_ms == NOW


async def test_a_lease_just_after_a_removal_is_known(bench):
    bench.store.update_target("t", Removed())
    await bench.lease()
    await bench.store.flush()
    assert (await bench.status()).was_leased


async def test_targets_lists_only_those_it_knows_and_as_they_were(bench):
    await bench.publish("a", to=["waiting"])
    await bench.lease("leased")
    known = await bench.store.targets()
    assert {name: s.was_leased for name, s in known.items()} == {"waiting": False, "leased": True}
    assert list(await bench.store.targets(["waiting", "unknown"])) == ["waiting"]
    await bench.publish("b", to=["waiting"])
    assert known["waiting"].counts.backlog == 1


async def test_the_age_of_a_backlog_is_that_of_its_oldest_row_or_fresh_delivery(bench):
    await bench.publish("a", at=NOW)
    await bench.publish("b", at=NOW + 1)
    await bench.settle(retries=[retry((await bench.fresh())[0])])
    assert (await bench.status()).oldest_ms == NOW
    await bench.settle(delivered=await bench.due())
    assert (await bench.status()).oldest_ms == NOW + 1
    await bench.settle(delivered=await bench.fresh())
    assert (await bench.status()).oldest_ms is None


async def test_an_unrouted_target_is_forgotten_unless_it_is_paused_or_has_work(bench):
    await bench.publish("a", to=["waiting"])
    await bench.store.update_target("paused", Pause(NOW))
    for name in ("idle", "waiting", "paused"):
        await bench.lease(name)
        await bench.store.update_target(name, Unrouted())
    known = await bench.store.targets()
    assert {name: s.was_leased for name, s in known.items()} == {"waiting": False, "paused": False}
