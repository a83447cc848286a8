"""Schedules."""

from collections.abc import Iterable, Iterator
from itertools import chain

import anyio.lowlevel

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import already_exists, not_found
from eventd.api.aws.paging import page_of, page_size, resume_after
from eventd.api.aws.scheduler import definition
from eventd.api.aws.scheduler.groups import find_group, groups_in_use
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, Schedule


async def create(call: Call, given: Members) -> Members:
    group = find_group(call, given.get("GroupName", DEFAULT_GROUP)).name
    schedule = definition.read_schedule(call, given, group, call.now_s)
    if call.engine.stored_schedules.get(group, schedule.name) is not None:
        raise already_exists(f"Schedule {schedule.name}")
    return await _save(call, schedule)


async def get(call: Call, given: Members) -> Members:
    return definition.description(call, _find(call, given))


async def update(call: Call, given: Members) -> Members:
    old = _find(call, given)
    created_s = old.aws.get("CreationDate", call.now_s)
    return await _save(call, definition.read_schedule(call, given, old.group, created_s))


async def delete(call: Call, given: Members) -> Members:
    schedule = _find(call, given)
    await call.engine.schedules.delete(schedule.group, schedule.name)
    return {}


async def list_schedules(call: Call, given: Members) -> Members:
    """In order of group and name, read from the disk a page at a time."""
    found: list[tuple[str, Schedule]] = []
    for page in _pages(call, given):
        found += [(s.key, s) for s in page if given.get("State") in (None, definition.state_of(s))]
        if len(found) > page_size(given):
            break
        await anyio.lowlevel.checkpoint()
    return page_of("Schedules", given, found, lambda schedule: definition.summary(call, schedule))


def _pages(call: Call, given: Members) -> Iterator[list[Schedule]]:
    last_group, _, last_name = resume_after("Schedules", given).partition("/")
    groups: Iterable[str]
    if "GroupName" in given:
        groups = [find_group(call, given["GroupName"]).name]
    else:
        unfinished = [] if last_group in INTERNAL_GROUPS else [last_group]
        groups = chain(unfinished, groups_in_use(call, last_group))
    prefix, rows = given.get("NamePrefix", ""), page_size(given) + 1
    for group in groups:
        after = last_name if group == last_group else ""
        while True:
            page = [
                r.schedule for r in call.engine.stored_schedules.by_name(group, prefix, after, rows)
            ]
            yield page
            if len(page) < rows:
                break
            after = page[-1].name


def _find(call: Call, given: Members) -> Schedule:
    group = find_group(call, given.get("GroupName", DEFAULT_GROUP)).name
    stored = call.engine.stored_schedules.get(group, given["Name"])
    if stored is None:
        raise not_found(f"Schedule {given['Name']}")
    return stored.schedule


async def _save(call: Call, schedule: Schedule) -> Members:
    await call.engine.schedules.save([schedule])
    call.engine.control.warn_if_unserved(schedule.routes[0].arn)
    return {"ScheduleArn": definition.schedule_arn(call, schedule.group, schedule.name)}
