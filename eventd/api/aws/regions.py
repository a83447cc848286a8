"""A region's default bus and schedule group, which are stored when it is first called."""

from eventd.api.aws import quotas
from eventd.api.aws.call import Call
from eventd.core.model import DEFAULT_BUS
from eventd.core.regions import plain
from eventd.core.resources import DEFAULT_GROUP, Bus, Resource, ScheduleGroup


def is_new(call: Call) -> bool:
    return call.settings.aws_strict and call.key(DEFAULT_BUS) not in call.catalog.buses


async def open_if_new(call: Call) -> None:
    """Within an edit of the resources."""
    if not is_new(call):
        return
    quotas.REGIONS.check(call, sum(plain(name) == DEFAULT_BUS for name in call.catalog.buses) + 1)
    defaults: list[Resource] = [
        Bus(name=call.key(DEFAULT_BUS), aws={"CreationTime": call.now_s}),
        ScheduleGroup(name=call.key(DEFAULT_GROUP)),
    ]
    await call.services.resources.change(save=defaults)
