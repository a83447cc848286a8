"""Schedule groups. One that the file or a command merely names exists while it has schedules."""

from collections.abc import Iterator

from eventd.api.aws import quotas
from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members, pick
from eventd.api.aws.errors import already_exists, bad_parameter, denied, invalid, not_found
from eventd.api.aws.paging import page
from eventd.api.aws.tags import tagged
from eventd.core.resources import DEFAULT_GROUP, INTERNAL_GROUPS, ScheduleGroup


def find_group(call: Call, name: str) -> ScheduleGroup:
    group = _look_up(call, name)
    if group is None:
        raise not_found(f"Schedule group {name}")
    return group


def find_tagged(call: Call, given: Members) -> ScheduleGroup:
    return find_group(call, read_arn(given["ResourceArn"], "ResourceArn").path)


def groups_in_use(call: Call, after: str = "") -> Iterator[str]:
    """In name order."""
    while (name := call.engine.stored_schedules.group_after(after)) is not None:
        yield name
        after = name


async def create(call: Call, given: Members) -> Members:
    name = given["Name"]
    if name in INTERNAL_GROUPS:
        raise bad_parameter("Name", f"{name} is kept for eventd's own use")
    if _look_up(call, name) is not None:
        raise already_exists(f"Schedule group {name}")
    quotas.SCHEDULE_GROUPS.check(call, len(call.catalog.groups) + 1)
    dates = dict.fromkeys(("CreationDate", "LastModificationDate"), call.now_s)
    await call.save(tagged(call, ScheduleGroup(name=name, aws=dates), given))
    return {"ScheduleGroupArn": _arn(call, name)}


async def get(call: Call, given: Members) -> Members:
    return _summary(call, find_group(call, given["Name"]))


async def delete(call: Call, given: Members) -> Members:
    group = find_group(call, given["Name"])
    if group.name == DEFAULT_GROUP:
        raise invalid("The default schedule group cannot be deleted.")
    if any(schedule.group == group.name for schedule in call.catalog.config.schedules.values()):
        raise denied(f"The configuration file has schedules in {group.name}; remove them there.")
    await call.delete(group)
    return {}


async def list_groups(call: Call, given: Members) -> Members:
    groups = {name: ScheduleGroup(name=name) for name in groups_in_use(call)} | call.catalog.groups
    return page("ScheduleGroups", given, groups.items(), lambda group: _summary(call, group))


def _look_up(call: Call, name: str) -> ScheduleGroup | None:
    if name in call.catalog.groups:
        return call.catalog.groups[name]
    in_use = name not in INTERNAL_GROUPS and call.engine.stored_schedules.by_name(name, "", "", 1)
    return ScheduleGroup(name=name) if in_use else None


def _arn(call: Call, name: str) -> str:
    return call.arn(f"schedule-group/{name}", "scheduler")


def _summary(call: Call, group: ScheduleGroup) -> Members:
    members = {"Arn": _arn(call, group.name), "Name": group.name, "State": "ACTIVE"}
    return members | pick(group.aws, "CreationDate", "LastModificationDate")
