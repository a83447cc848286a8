"""Which bus or rule a tagging call means."""

from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import bad_parameter
from eventd.api.aws.events.buses import find_bus
from eventd.api.aws.events.rules import bus_and_name, find_rule
from eventd.core.resources import Resource


async def find(call: Call, given: Members) -> Resource:
    arn = read_arn(given["ResourceARN"], "ResourceARN")
    call.check_reach(arn)
    if arn.is_a("events", "event-bus") and arn.path:
        return find_bus(call, arn.path)
    if arn.is_a("events", "rule"):
        return find_rule(call, *bus_and_name(arn.path))
    raise bad_parameter("ResourceARN", "only buses and rules take tags")
