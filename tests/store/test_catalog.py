"""The catalog's versions, and schedules."""

import asyncio

import pytest

from eventd.core import resources
from eventd.core.model import Route
from eventd.core.resources import DELAYED_GROUP, RULES_GROUP, Bus, Replay, Rule
from eventd.core.timetable import ScheduleFilter, Timing
from eventd.store.catalog import (
    BEFORE_ALL,
    CatalogChanged,
    Changes,
    DueBefore,
    Edit,
    FromFile,
    InGroup,
    Named,
    NextGroup,
    Numbered,
    OwnerDiffers,
    ScheduleEdit,
    Snapshot,
)
from eventd.store.events import Admission, Fired, ScheduleChanged, SchedulesFired
from tests.store.support import HOUR, KIB, MINUTE, NOW, schedule

REPLAY = Replay(name="x", since_ms=0, until_ms=NOW, rules=("r",), cursor=(5, 6))
ONE_OF_EACH = [
    Bus(name="x", aws={"Tags": {"team": "naïve"}}),
    Rule(name="x", pattern="{}", routes=(Route(target="t", max_retries=0),)),
    Rule(name="x", bus="other"),
    resources.Connection(name="x", arn="c", auth_type="API_KEY", auth={"ApiKeyValue": "made-up"}),
    resources.Destination(name="x", arn="d", connection_arn="c", endpoint="e", method="PUT"),
    resources.Archive(name="x", arn="a", bus="x", retention_ms=HOUR),
    resources.ScheduleGroup(name="x"),
    REPLAY,
]


def save(bench, *schedules, at=NOW, **options):
    return bench.store.edit_schedules(ScheduleEdit(now_ms=at, save=schedules, **options))


async def stored(bench, *wanted):
    return await bench.store.schedules(Named([("default", name) for name in wanted]))


async def names(bench, query):
    return [found.schedule.name for found in await bench.store.schedules(query)]


def fire(bench, *firings):
    events = [f"fired{each.id}" for each in firings if each.has_event]
    return bench.publish(*events, admission=Admission.NEW, progress=SchedulesFired(firings))


def firing(found, following_ms=NOW + HOUR, has_event=True, skipped=0):
    following = following_ms and Timing(following_ms, following_ms)
    return Fired(found.id, found.version, following, has_event, skipped)


async def test_an_edit_counts_the_schedules_that_it_deleted_itself(bench):
    assert await save(bench, schedule("a"), schedule("b"), schedule("c")) == 0
    keys = [("default", name) for name in ("a", "b", "absent")]
    edits = [save(bench, schedule("c"), delete=keys), save(bench, delete=keys)]
    assert [await each for each in edits] == [2, 0]


async def test_every_kind_of_resource_is_kept_apart_from_others_of_its_name(bench):
    assert await bench.store.changes_since(None) == (0, [])
    assert await bench.store.change_catalog(Edit(save=ONE_OF_EACH), 0) == 1
    edited = Rule(name="x", enabled=False)
    assert await bench.store.change_catalog(Edit(save=[edited], delete=[Bus(name="x")]), 1) == 2
    await bench.reopen()
    version, found = await bench.store.changes_since(None)
    assert (version, len(found)) == (2, len(ONE_OF_EACH) - 1)
    assert all(resource in found for resource in [edited, *ONE_OF_EACH[2:]])
    assert await bench.store.changes_since(2) is None


async def test_of_two_edits_of_one_version_the_second_changes_nothing(bench):
    late = Edit(save=[Bus(name="b")], schedules=ScheduleEdit(now_ms=NOW, save=[schedule("s")]))
    writes = [bench.store.change_catalog(edit, 0) for edit in (Edit(save=[Bus(name="a")]), late)]
    version, refusal = await asyncio.gather(*writes, return_exceptions=True)
    assert (version, type(refusal), refusal.version) == (1, CatalogChanged, 1)
    assert await bench.store.changes_since(None) == (1, [Bus(name="a")])
    assert await stored(bench, "s") == []


async def test_a_reader_that_is_behind_learns_what_was_saved_and_what_was_deleted(bench):
    a, b, c = [Bus(name=name) for name in "abc"]
    await bench.store.change_catalog(Edit(save=[a, b]), 0)
    await bench.store.change_catalog(Edit(save=[c], delete=[a]), 1)
    found = await bench.store.changes_since(1)
    assert found in [Changes(2, [c], [(Bus, "a")]), Snapshot(2, [b, c])]


async def test_an_edit_with_no_version_leaves_the_version_alone(bench):
    await bench.store.change_catalog(Edit(), 0)
    assert await bench.store.change_catalog(Edit(save=[REPLAY]), None) == 1
    assert await bench.store.changes_since(1) is None
    assert await bench.store.changes_since(None) == (1, [REPLAY])


async def test_replacing_another_owner_s_schedule_refuses_the_whole_edit(bench):
    await save(bench, schedule("theirs", owner="file"), schedule("mine"))
    before = await stored(bench, "theirs", "mine", "new")
    wanted = [schedule("new"), schedule("mine", "rate(2 hours)"), schedule("theirs")]
    edit = Edit(save=[Bus(name="b")], schedules=ScheduleEdit(now_ms=NOW, save=wanted))
    with pytest.raises(OwnerDiffers) as caught:
        await bench.store.change_catalog(edit, 0)
    assert caught.value.schedule.name == "theirs"
    assert await stored(bench, "theirs", "mine", "new") == before
    assert await bench.store.changes_since(None) == (0, [])


async def test_a_schedule_saved_again_keeps_its_id_and_phase_unless_its_times_change(bench):
    await save(bench, schedule("s"))
    (first,) = await stored(bench, "s")
    await save(bench, schedule("s", event=b"[]"), at=NOW + MINUTE)
    (second,) = await stored(bench, "s")
    assert (second.id, second.timing, second.schedule.event) == (first.id, (NOW, NOW), b"[]")
    await save(bench, schedule("s", "cron(30 8 * * ? *)"))
    (third,) = await stored(bench, "s")
    assert third.timing.due_ms == NOW + 30 * MINUTE
    assert first.version < second.version < third.version


async def test_a_firing_moves_its_schedules_on_with_its_events(bench):
    await save(bench, schedule("a"), schedule("last"), schedule("skipped"))
    a, last, skipped = await stored(bench, "a", "last", "skipped")
    await fire(bench, firing(a), firing(last, None), firing(skipped, NOW + 1, False, 3))
    await bench.publish("by-hand", admission=Admission.NEW, progress=SchedulesFired())
    await bench.reopen()
    assert await bench.store.upcoming(BEFORE_ALL, 9) == [(NOW + 1, skipped.id), (NOW + HOUR, a.id)]
    assert await stored(bench, "last") == []
    usage = await bench.store.usage()
    assert (usage.fired, usage.skipped, len(await bench.fresh())) == (3, 3, 3)


@pytest.mark.parametrize("meanwhile", ["edited", "fired", "deleted", "made again", "held"])
async def test_a_firing_of_a_schedule_that_has_changed_stores_nothing(bench, meanwhile):
    changing = schedule("changing", owner="file")
    await save(bench, schedule("steady"), changing)
    steady, read = await stored(bench, "steady", "changing")
    if meanwhile in ("deleted", "made again"):
        save(bench, delete=[("default", "changing")])
    if meanwhile in ("edited", "made again"):
        save(bench, changing)
    if meanwhile == "fired":
        fire(bench, firing(read, has_event=False))
    if meanwhile == "held":
        save(bench, hold_file=True)
    with pytest.raises(ScheduleChanged):
        await fire(bench, firing(steady), firing(read))
    assert await stored(bench, "steady") == [steady]
    assert (await bench.fresh(), (await bench.store.usage()).fired) == ([], 0)


async def test_the_file_s_held_schedules_keep_their_occurrence_but_are_not_due(bench):
    off = schedule("off", owner="file", enabled=False)
    await save(bench, schedule("api"), schedule("file", owner="file"), off, hold_file=True)
    timings = [found.timing for found in await stored(bench, "api", "file", "off")]
    assert timings == [(NOW, NOW), (NOW, None), (None, None)]
    await save(bench, hold_file=False, at=NOW + HOUR)
    timings = [found.timing for found in await stored(bench, "api", "file", "off")]
    assert timings == [(NOW, NOW), (NOW, NOW), (None, None)]


async def test_due_schedules_page_in_order_through_a_crowded_moment(bench):
    await save(bench, schedule("late"), at=NOW + 1000)
    await save(bench, *[schedule(f"s{n}") for n in range(5)], schedule("off", enabled=False))
    due = [BEFORE_ALL]
    while page := await bench.store.upcoming(due[-1], 2):
        assert len(page) == 2
        due += page
    assert await names(bench, Numbered([number for _, number in due[1:]], 100 * KIB)) == [
        *(f"s{n}" for n in range(5)),
        "late",
    ]
    assert await names(bench, DueBefore(NOW + 1000, due[3], 9)) == ["s3", "s4"]
    assert await names(bench, DueBefore(NOW + 1001, due[3], 9)) == ["s3", "s4", "late"]
    assert await names(bench, DueBefore(NOW, due[3], 9)) == []


async def test_numbered_schedules_come_in_the_order_asked_as_far_as_they_fit(bench):
    await save(bench, *[schedule(name, event=b"x" * 10 * KIB) for name in "abc"])
    a, b, c = [found.id for found in await stored(bench, *"abc")]
    assert await names(bench, Numbered([c, 999, a, b], 25 * KIB)) == ["c", "a"]
    assert await names(bench, Numbered([999, b, a], 1)) == ["b"]


async def test_schedules_are_listed_and_counted_by_group_prefix_and_owner(bench):
    await save(bench, *[schedule(name, group="a") for name in ("xé", "y", "x", "w", "x1")])
    await save(bench, *[schedule("own", group=group) for group in (DELAYED_GROUP, RULES_GROUP)])
    await save(bench, *[schedule(n, group="z", owner="file") for n in ("f", "g")], at=NOW + 1000)
    assert await names(bench, InGroup("a", "x", "", 9)) == ["x", "x1", "xé"]
    assert await names(bench, InGroup("a", "x", "x", 1)) == ["x1"]
    assert [await names(bench, NextGroup(after)) for after in ("", "a", "z")] == [["w"], ["f"], []]
    (first,) = await bench.store.schedules(FromFile(0, 1))
    assert (first.schedule.name, await names(bench, FromFile(first.id, 9))) == ("f", ["g"])
    for wanted, count in [
        (ScheduleFilter(), 7),
        (ScheduleFilter(prefix="x"), 3),
        (ScheduleFilter(group=DELAYED_GROUP), 1),
        (ScheduleFilter(due_before_ms=NOW + 1000), 5),
    ]:
        assert await bench.store.count_schedules(wanted) == count
