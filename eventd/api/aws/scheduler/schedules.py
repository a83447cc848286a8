"""Schedules."""

from collections.abc import AsyncIterator

import anyio.lowlevel
from msgspec.structs import replace

from eventd.api.aws import client_tokens, strict
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import already_exists, not_found
from eventd.api.aws.paging import page_of, page_size, resume_after
from eventd.api.aws.scheduler import definition
from eventd.api.aws.scheduler.groups import check_name, find_group
from eventd.core.regions import plain
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, Schedule


async def create(call: Call, given: Members) -> Members:
    check_name(given["Name"])
    strict.check_steps(call, given["ScheduleExpression"])
    group = (await find_group(call, given.get("GroupName", DEFAULT_GROUP))).name
    namesake = await call.services.schedules.find(group, given["Name"])
    if namesake is not None and client_tokens.was_made_by(call, namesake.schedule, given):
        return {"ScheduleArn": definition.schedule_arn(call, plain(group), given["Name"])}
    schedule = definition.read_schedule(call, given, plain(group), call.now_s)
    if namesake is not None:
        raise already_exists(f"Schedule {schedule.name}")
    return await _save(call, client_tokens.marked(call, schedule, given), must_exist=False)


async def get(call: Call, given: Members) -> Members:
    return definition.description(call, await _find(call, given))


async def update(call: Call, given: Members) -> Members:
    old = await _find(call, given)
    if given["ScheduleExpression"] != old.expression:
        strict.check_steps(call, given["ScheduleExpression"])
    created_s = old.aws.get("CreationDate", call.now_s)
    new = definition.read_schedule(call, given, old.group, created_s, old)
    answer = await _save(call, new, must_exist=True)
    call.warn_if_shared(old)
    return answer


async def delete(call: Call, given: Members) -> Members:
    schedule = await _find(call, given)
    await call.services.schedules.delete(call.key(schedule.group), schedule.name)
    call.warn_if_shared(schedule)
    return {}


async def list_schedules(call: Call, given: Members) -> Members:
    """In order of group and name, read from the disk a page at a time."""
    found: list[tuple[str, Schedule]] = []
    async for page in _pages(call, given):
        found += [(s.key, s) for s in page if given.get("State") in (None, definition.state_of(s))]
        if len(found) > page_size(given):
            break
        await anyio.lowlevel.checkpoint()
    return page_of("Schedules", given, found, lambda each: definition.summary(call, _as_seen(each)))


async def _pages(call: Call, given: Members) -> AsyncIterator[list[Schedule]]:
    last_group, _, last_name = resume_after("Schedules", given).partition("/")
    prefix, rows = given.get("NamePrefix", ""), page_size(given) + 1
    async for group in _groups(call, given, last_group):
        after = last_name if group == last_group else ""
        while True:
            page = await call.services.schedules.in_group(group, prefix, after, rows)
            yield page
            if len(page) < rows:
                break
            after = page[-1].name


async def _groups(call: Call, given: Members, unfinished: str) -> AsyncIterator[str]:
    if "GroupName" in given:
        yield (await find_group(call, given["GroupName"])).name
        return
    if unfinished not in INTERNAL_GROUPS and call.sees(unfinished):
        yield unfinished
    async for group in call.services.schedules.groups_in_use(unfinished):
        if call.sees(group):
            yield group


async def _find(call: Call, given: Members) -> Schedule:
    group = (await find_group(call, given.get("GroupName", DEFAULT_GROUP))).name
    stored = await call.services.schedules.find(group, given["Name"])
    if stored is None:
        raise not_found(f"Schedule {given['Name']}")
    return _as_seen(stored.schedule)


def _as_seen(schedule: Schedule) -> Schedule:
    """With its group named as the caller names it, which `_save` undoes."""
    return replace(schedule, group=plain(schedule.group))


async def _save(call: Call, schedule: Schedule, *, must_exist: bool) -> Members:
    await call.services.schedules.save([call.placed(schedule)], must_exist=must_exist)
    if schedule.routes and schedule.routes[0].arn:
        route = call.services.catalog.resolve(schedule.routes[0])
        call.services.resources.warn_if_unserved(route.arn)
    return {"ScheduleArn": definition.schedule_arn(call, schedule.group, schedule.name)}
