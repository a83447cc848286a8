"""A pipe's tags, which this service spells as a map."""

from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import bad_parameter
from eventd.api.aws.pipes.pipes import find_pipe
from eventd.api.aws.tags import with_tags, without_tags
from eventd.core.resources import Pipe


async def list_tags(call: Call, given: Members) -> Members:
    return {"tags": _find(call, given).aws.get("Tags", {})}


async def tag(call: Call, given: Members) -> Members:
    await call.save(with_tags(call, _find(call, given), given["tags"]))
    return {}


async def untag(call: Call, given: Members) -> Members:
    await call.save(without_tags(_find(call, given), given["tagKeys"]))
    return {}


def _find(call: Call, given: Members) -> Pipe:
    arn = read_arn(given["resourceArn"], "resourceArn")
    if not arn.is_a("pipes", "pipe"):
        raise bad_parameter("resourceArn", "it must be like arn:aws:pipes:REGION:ACCOUNT:pipe/NAME")
    call.check_reach(arn)
    return find_pipe(call, arn.path)
