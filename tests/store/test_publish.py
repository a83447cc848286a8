"""Publishing: order, duplicates, backlog limits, delays, and what commits with the events."""

import asyncio
import gc

import pytest

from eventd.core.model import Accepted, Origin, Route
from eventd.core.resources import DELAYED_GROUP, Bus, Replay
from eventd.core.timetable import Timing
from eventd.store.catalog import BEFORE_ALL, CatalogChanged, Edit, InGroup
from eventd.store.deliveries import TargetCounts
from eventd.store.events import Admission, Fired, Forwarded, ReplayAdvanced, SchedulesFired
from tests.store.support import HOUR, MINUTE, NOW, event, ids


async def test_an_event_reaches_each_route_as_it_was_published(bench):
    route = Route(target="u", rule="other", input_path="$.detail", parameters={"a": [1]})
    sent = event("a", bus="orders", origin=Origin.REPLAYED)
    assert await bench.publish(sent, to=["t", route]) == ({}, [])
    for _ in ("from memory", "from the disk"):
        (first,), (second,) = await bench.fresh("t"), await bench.fresh("u")
        assert first.event == second.event == sent.body
        assert first.position != second.position
        assert (second.route, second.origin, second.attempts) == (route, Origin.REPLAYED, 0)
        assert second.accepted_ms == second.age_start_ms == NOW
        await bench.reopen()


async def test_writes_commit_in_the_order_of_the_calls(bench):
    names, writes = [f"e{number}" for number in range(200)], []
    for number, name in enumerate(names):
        writes.append(bench.publish(name))
        if number % 7 == 0:
            await asyncio.sleep(0)
    await writes[-1]
    taken = await bench.fresh()
    assert ids(taken) == await bench.search() == names
    assert [d.position for d in taken] == sorted({d.position for d in taken})


async def test_a_write_goes_ahead_if_its_caller_is_cancelled_or_never_waits(bench):
    async def wait(write):
        await write

    for passes in range(5):
        caller = asyncio.create_task(wait(bench.publish(f"cancelled{passes}")))
        for _ in range(passes + 1):
            await asyncio.sleep(0)
        caller.cancel()
    bench.publish("ignored")
    await bench.store.flush()
    await bench.reopen()
    assert ids(await bench.fresh()) == [*(f"cancelled{n}" for n in range(5)), "ignored"]


async def test_a_refusal_that_nobody_waits_for_is_not_reported_as_an_error(bench):
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report))
    bench.publish("a", version=7)
    await bench.publish("b")
    await bench.publish("c")
    gc.collect(1)
    assert reports == []


async def test_a_refused_write_does_not_disturb_those_beside_it(bench):
    writes = [bench.publish("a"), bench.publish("b", version=7), bench.publish("c")]
    first, refusal, last = await asyncio.gather(*writes, return_exceptions=True)
    assert first == last == ({}, [])
    assert isinstance(refusal, CatalogChanged)
    assert await bench.search() == ["a", "c"]


async def test_events_matched_against_older_rules_are_refused_whole(bench):
    bench.store.change_catalog(Edit(save=[Bus(name="orders")]), 0)
    with pytest.raises(CatalogChanged) as caught:
        await bench.publish(event("a", dedup_key="k"))
    assert caught.value.version == 1
    assert (await bench.store.usage()).accepted == 0
    assert await bench.publish(event("b", dedup_key="k"), version=1) == ({}, [])
    assert ids(await bench.fresh()) == ["b"]


async def test_only_senders_new_events_count_as_accepted_or_unmatched(bench):
    await bench.publish(event("a", dedup_key="k"), event("b", dedup_key="k"), to=[])
    await bench.publish("c")
    await bench.publish(event("d", origin=Origin.OWN), to=[], admission=Admission.ALERT)
    await bench.publish(event("e", deliver_at_ms=NOW + 1), to=[])
    await bench.reopen()
    usage = await bench.store.usage()
    assert (usage.accepted, usage.unmatched) == (3, 1)


async def test_a_rule_with_no_targets_matches_but_delivers_nothing(bench):
    await bench.publish("a", to=[Route(target="", rule="idle")])
    (trace,) = await bench.store.trace("a")
    assert (trace.rules, trace.deliveries) == (["idle"], [])
    assert await bench.store.targets() == {}


async def test_a_repeated_key_gets_the_first_id_and_is_not_stored(bench):
    first = bench.publish(event("a", dedup_key="k"), event("b", dedup_key="k"), "c")
    second = bench.publish("d", event("e", dedup_key="k"), event("f", dedup_key="other"))
    assert (await first).replies == (await second).replies == {1: Accepted("a", duplicate=True)}
    await bench.reopen()
    assert (await bench.publish(event("g", dedup_key="k"))).replies == {0: Accepted("a", True)}
    assert ids(await bench.fresh()) == await bench.search() == ["a", "c", "d", "f"]


async def is_duplicate(bench, at):
    return bool((await bench.publish(event("again", dedup_key="k"), at=at)).replies)


async def test_a_key_lasts_for_the_window_from_its_first_use(bench):
    await bench.publish(event("a", dedup_key="k"))
    assert await is_duplicate(bench, NOW + HOUR - 1)
    assert not await is_duplicate(bench, NOW + HOUR)
    assert await is_duplicate(bench, NOW + 2 * HOUR - 1)


@pytest.mark.parametrize("window_ms", [MINUTE, 5 * HOUR])
async def test_a_changed_window_applies_to_the_keys_already_stored(bench, window_ms):
    await bench.publish(event("a", dedup_key="k"))
    await bench.configure(dedup_window_ms=window_ms)
    assert await is_duplicate(bench, NOW + window_ms - 1)
    await bench.reopen()
    assert (await bench.prune(NOW + window_ms - 1)).next_ms == NOW + window_ms
    assert await is_duplicate(bench, NOW + window_ms - 1)
    assert not await is_duplicate(bench, NOW + window_ms)


async def test_a_full_target_refuses_only_the_events_that_go_to_it(bench):
    await bench.configure(max_backlogs={"t": 3})
    bench.publish("a", "b")
    elsewhere = event("e", routes=(Route(target="u"),))
    published = await bench.publish("c", "d", to=["t", "u"])
    await bench.publish(elsewhere, to=[])
    ((offset, refusal),) = published.replies.items()
    assert (offset, refusal.error) == (1, "StorageFull")
    assert refusal.message == "target t has 3 events waiting, which is its max_backlog"
    assert ids(await bench.fresh("t")) == ["a", "b", "c"]
    assert ids(await bench.fresh("u")) == ["c", "e"]


async def test_an_event_refused_for_backlog_can_be_sent_again_with_its_key(bench):
    await bench.configure(max_backlogs={"t": 1})
    assert list((await bench.publish("a", event("b", dedup_key="k"))).replies) == [1]
    await bench.settle(delivered=await bench.fresh())
    assert (await bench.publish(event("b", dedup_key="k"))).replies == {}
    assert (await bench.publish(event("c", dedup_key="k"))).replies == {0: Accepted("b", True)}


@pytest.mark.parametrize("admission", [Admission.NEW, Admission.MOVE, Admission.ALERT])
async def test_keys_delays_and_backlog_limits_apply_only_to_senders(bench, admission):
    await bench.configure(max_backlogs={"t": 1})
    events = [event(name, dedup_key="k", deliver_at_ms=NOW + 1) for name in "ab"]
    assert await bench.publish(*events, admission=admission) == ({}, [])
    assert ids(await bench.fresh()) == ["a", "b"]


async def test_an_event_for_later_waits_as_a_schedule_until_it_is_fired(bench):
    later = event("later", bus="orders", deliver_at_ms=NOW + HOUR, dedup_key="k")
    published = await bench.publish(event("now", deliver_at_ms=NOW), later, later)
    assert published == ({2: Accepted("later", duplicate=True)}, [1])
    await bench.reopen()
    assert ids(await bench.fresh()) == await bench.search() == ["now"]
    (waiting,) = await bench.store.schedules(InGroup(DELAYED_GROUP, "", "", 10))
    assert (waiting.schedule.event, waiting.schedule.delayed_bus) == (later.body, "orders")
    assert waiting.timing == Timing(NOW + HOUR, NOW + HOUR)

    fired = SchedulesFired([Fired(waiting.id, waiting.version, None, has_event=True)])
    await bench.publish("later", admission=Admission.MOVE, progress=fired)
    assert ids(await bench.fresh()) == ["now", "later"]
    assert await bench.store.upcoming(BEFORE_ALL, 10) == []


async def test_delayed_events_may_share_an_id(bench):
    twin = event("twin", deliver_at_ms=NOW + HOUR)
    await bench.publish(twin, twin)
    await bench.publish(twin)
    assert len(await bench.store.upcoming(BEFORE_ALL, 10)) == 3


async def test_a_forward_and_the_end_of_its_delivery_commit_together(bench):
    await bench.publish("a", "b", to=["bus"])
    forwarded = Forwarded(await bench.lease("bus"), await bench.fresh("bus"))
    with pytest.raises(CatalogChanged):
        await bench.publish("a", "b", admission=Admission.MOVE, progress=forwarded, version=7)
    await bench.publish("a", admission=Admission.MOVE, progress=forwarded.first(1))
    await bench.reopen()
    assert (ids(await bench.fresh("bus")), ids(await bench.fresh("t"))) == (["b"], ["a"])
    assert await bench.counts("bus") == TargetCounts(delivered=1, backlog=1)


@pytest.mark.parametrize("events", [[], ["a"]])
async def test_a_replay_s_progress_commits_with_its_events(bench, events):
    replay = Replay(name="again", since_ms=0, until_ms=NOW, cursor=(NOW, 5), sent=len(events))
    await bench.publish(*events, admission=Admission.NEW, progress=ReplayAdvanced(replay))
    assert await bench.store.changes_since(None) == (0, [replay])
    assert ids(await bench.fresh()) == events
