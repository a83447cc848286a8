"""Schedule groups. One that the file or a command merely names exists while it has schedules."""

from eventd.api.aws import client_tokens, quotas
from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members, pick
from eventd.api.aws.errors import already_exists, bad_parameter, denied, invalid, not_found
from eventd.api.aws.paging import page
from eventd.api.aws.tags import tagged
from eventd.core.regions import plain
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, ScheduleGroup


async def find_group(call: Call, name: str) -> ScheduleGroup:
    group = await _look_up(call, name)
    if group is None:
        raise not_found(f"Schedule group {name}")
    return group


async def find_tagged(call: Call, given: Members) -> ScheduleGroup:
    arn = read_arn(given["ResourceArn"], "ResourceArn")
    call.check_reach(arn)
    return await find_group(call, arn.path)


def check_name(name: str) -> None:
    if name in (".", ".."):
        raise bad_parameter("Name", f"{name!r} cannot be a name, since URLs give it a meaning")


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    check_name(name)
    if name in INTERNAL_GROUPS:
        raise bad_parameter("Name", f"{name} is kept for eventd's own use")
    if (namesake := await _look_up(call, name)) is not None:
        if client_tokens.was_made_by(call, namesake, given):
            return {"ScheduleGroupArn": _arn(call, name)}
        raise already_exists(f"Schedule group {name}")
    quotas.SCHEDULE_GROUPS.check(call, len(call.visible(call.catalog.groups)) + 1)
    dates = dict.fromkeys(("CreationDate", "LastModificationDate"), call.now_s)
    group = tagged(call, ScheduleGroup(name=call.key(name), aws=dates), given)
    await call.save(client_tokens.marked(call, group, given))
    return {"ScheduleGroupArn": _arn(call, name)}


async def get(call: Call, given: Members) -> Members:
    return _summary(call, await find_group(call, given["Name"]))


async def delete(call: Call, given: Members) -> Members:
    group = await find_group(call, given["Name"])
    if plain(group.name) == DEFAULT_GROUP:
        raise invalid("The default schedule group cannot be deleted.")
    if any(schedule.group == group.name for schedule in call.catalog.config.schedules.values()):
        raise denied(f"The configuration file has schedules in {group.name}; remove them there.")
    await call.delete(group)
    return {}


async def list_groups(call: Call, given: Members) -> Members:
    in_use = call.services.schedules.groups_in_use()
    groups = {name: ScheduleGroup(name=name) async for name in in_use} | call.catalog.groups
    return page(
        "ScheduleGroups", given, call.visible(groups).items(), lambda group: _summary(call, group)
    )


async def _look_up(call: Call, name: str) -> ScheduleGroup | None:
    name = call.key(name)
    if name in call.catalog.groups:
        return call.catalog.groups[name]
    in_use = name not in INTERNAL_GROUPS and await call.services.schedules.in_group(name, "", "", 1)
    return ScheduleGroup(name=name) if in_use else None


def _arn(call: Call, name: str) -> str:
    return call.arn(f"schedule-group/{plain(name)}", "scheduler")


def _summary(call: Call, group: ScheduleGroup) -> Members:
    members = {"Arn": _arn(call, group.name), "Name": plain(group.name), "State": "ACTIVE"}
    return members | pick(group.aws, "CreationDate", "LastModificationDate")
