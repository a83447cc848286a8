"""Operations on schedules."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Name
from eventd.api.rest.paging import Cursor, Number, Paged, cursor_at, page_of, place_of
from eventd.api.rest.reserved_sources import check_schedule
from eventd.api.rest.schedule_import import import_lines
from eventd.api.rest.schedule_lines import LineReader, describe, table_of
from eventd.client import answers
from eventd.config.schedules import warnings_for
from eventd.config.values import ConfigError, read_name
from eventd.core.errors import ReadOnly
from eventd.core.resources import INTERNAL_GROUPS, RULES_GROUP
from eventd.core.timetable import ScheduleFilter, StoredSchedule, Timing
from eventd.service.schedules import SchedulePlace

DueBefore = Annotated[
    str, Meta(description="An RFC 3339 time, or a duration from now.", examples=["2h"])
]
_PROGRESS_KEYS = ("next", "occurrence", "state")  # Of a listing. A change works them out afresh.
_SENDING_KEYS = frozenset(("event", "bus", "targets", "routes", "aws"))


class ByName(Arguments, frozen=True):
    group: Name
    name: Name


class Deletion(ByName, frozen=True):
    dry_run: bool = False


class Filters(Arguments, frozen=True, kw_only=True):
    group: str | None = None
    prefix: str = ""
    due_before: DueBefore | None = None


class Listing(Paged, frozen=True, kw_only=True):
    group: str | None = None
    prefix: str = ""
    due_before: DueBefore | None = None


class Selection(Arguments, frozen=True, kw_only=True):
    group: Name | None = None  # Not empty: an unset shell variable must not mean "all".
    prefix: Name | None = None
    due_before: DueBefore | None = None
    dry_run: bool = False
    cursor: Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None


async def save(call: Call, given: ByName) -> answers.Schedule:
    """Add a schedule, or replace the one of that name."""
    return await _save(call, _named(table_of(call.documents[0]), given))


async def change(call: Call, given: ByName) -> answers.Schedule:
    """Change some of a schedule's keys, such as its `expression`, and keep the rest."""
    changes = _named(table_of(call.documents[0]), given)

    async def merge() -> answers.Schedule:
        row = await call.services.schedules.get(changes["group"], changes["name"])
        table = {key: x for key, x in describe(row).items() if key not in _PROGRESS_KEYS}
        table["enabled"] = row.schedule.enabled
        if "targets" in changes:
            table.pop("routes", None)
        # Whoever may manage schedules may move or disable one, whatever its source.
        sends_anew = not _SENDING_KEYS.isdisjoint(changes)
        return await _save(call, table | changes, must_exist=True, sends_anew=sends_anew)

    return await call.services.resources.edit(merge)  # The schedule may fire, and go, meanwhile.


async def import_many(call: Call, _: Arguments) -> answers.Imported:
    """Add or replace many schedules. Those that are refused are in `notes`, and the rest go in."""
    return await import_lines(call)


async def list_schedules(call: Call, given: Listing) -> answers.Page[answers.Schedule]:
    """List schedules by group and name, or with `due_before`, by when they are due."""

    async def walk() -> AsyncGenerator[tuple[object, answers.Schedule]]:
        async with aclosing(_pages(call, given)) as pages:
            async for page in pages:
                for row in page:
                    yield SchedulePlace.of(row), cast(answers.Schedule, describe(row))

    return await page_of(walk(), given.limit)


async def count(call: Call, given: Filters) -> answers.Count:
    """Count schedules."""
    return {"count": await call.services.schedules.count(_filter(call, given))}


async def show(call: Call, given: ByName) -> answers.Schedule:
    """Show one schedule."""
    row = await call.services.schedules.get(given.group, given.name)
    return cast(answers.Schedule, describe(row))


async def run(call: Call, given: ByName) -> answers.Accepted:
    """Fire a schedule now. Its own times are unchanged."""
    return {"id": await call.services.schedules.fire_now(given.group, given.name)}


async def delete(call: Call, given: Deletion) -> answers.Deleted:
    """Delete one schedule."""
    _check_not_a_rule(given.group)
    await call.services.schedules.delete(given.group, given.name, dry_run=given.dry_run)
    return {"deleted": 1, "from_file": 0}


async def delete_matching(call: Call, given: Selection) -> answers.Deleted:
    """Delete the schedules that the filters match. With no filter, all of them."""
    _check_not_a_rule(given.group)
    done: answers.Deleted = {"deleted": 0, "from_file": 0, "next": None}
    left = given.limit
    async with aclosing(_pages(call, given)) as pages:
        async for whole in pages:
            page = whole[:left]
            deleted = await call.services.schedules.delete_page(page, dry_run=given.dry_run)
            done["deleted"] += deleted
            done["from_file"] += sum([row.schedule.owner == "file" for row in page])
            if left is not None and not (left := left - len(page)):
                done["next"] = cursor_at(SchedulePlace.of(page[-1]))
                break
    return done


def _named(table: dict[str, Any], given: ByName) -> dict[str, Any]:
    for key, name in (("group", given.group), ("name", given.name)):
        if table.get(key, name) != name:
            raise ConfigError(f"{key}: the body and the path disagree")
    if given.group in INTERNAL_GROUPS:
        raise ConfigError(f"group: {given.group} is kept for eventd's own use")
    return table | {"group": given.group, "name": read_name("name", given.name)}


async def _save(
    call: Call, table: dict[str, Any], *, must_exist: bool | None = None, sends_anew: bool = True
) -> answers.Schedule:
    schedules, now_ms = call.services.schedules, call.services.clock.now_ms()
    schedule, timing = LineReader(call.services).read(table, now_ms)
    if sends_anew:
        check_schedule(call, schedule)
    key = schedule.group, schedule.name
    await schedules.save([schedule], {key: timing} if timing else None, must_exist=must_exist)
    # One that was due at once may have fired and deleted itself already.
    saved = describe(await schedules.find(*key) or StoredSchedule(0, schedule, Timing(), 0))
    warnings = warnings_for(schedule, now_ms)
    return cast(answers.Schedule, saved | {"warnings": warnings} if warnings else saved)


def _filter(call: Call, given: Filters | Listing | Selection) -> ScheduleFilter:
    due_ms = call.moment_ms("due_before", given.due_before, ahead=True)
    return ScheduleFilter(group=given.group, prefix=given.prefix or "", due_before_ms=due_ms)


def _pages(call: Call, given: Listing | Selection) -> AsyncGenerator[list[StoredSchedule]]:
    place = place_of(given.cursor, tuple[str, str, Number, Number])
    after = None if place is None else SchedulePlace(*place)
    return call.services.schedules.pages(_filter(call, given), after)


def _check_not_a_rule(group: str | None) -> None:
    if group == RULES_GROUP:
        raise ReadOnly("those belong to scheduled rules; disable or delete the rule instead")
