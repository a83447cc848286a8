"""The `scheduler` service."""

from eventd.api.aws.call import Operation
from eventd.api.aws.scheduler import groups, schedules
from eventd.api.aws.tags import tag_operations

OPERATIONS: dict[str, Operation] = {
    "CreateSchedule": schedules.create,
    "GetSchedule": schedules.get,
    "UpdateSchedule": schedules.update,
    "DeleteSchedule": schedules.delete,
    "ListSchedules": schedules.list_schedules,
    "CreateScheduleGroup": groups.create,
    "GetScheduleGroup": groups.get,
    "DeleteScheduleGroup": groups.delete,
    "ListScheduleGroups": groups.list_groups,
    **tag_operations(groups.find_tagged),
}
