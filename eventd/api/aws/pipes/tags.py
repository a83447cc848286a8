"""A pipe's tags, which this service spells as a map."""

from eventd.api.aws import quotas
from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members, amend
from eventd.api.aws.errors import bad_parameter
from eventd.api.aws.pipes.pipes import find_pipe
from eventd.core.resources import Pipe


async def list_tags(call: Call, given: Members) -> Members:
    return {"tags": _find(call, given).aws.get("Tags", {})}


async def tag(call: Call, given: Members) -> Members:
    pipe = _find(call, given)
    tags = pipe.aws.get("Tags", {}) | given["tags"]
    quotas.TAGS.check(call, len(tags))
    await call.save(amend(pipe, Tags=tags or None))
    return {}


async def untag(call: Call, given: Members) -> Members:
    pipe, gone = _find(call, given), set(given["tagKeys"])
    kept = {key: text for key, text in pipe.aws.get("Tags", {}).items() if key not in gone}
    await call.save(amend(pipe, Tags=kept or None))
    return {}


def _find(call: Call, given: Members) -> Pipe:
    arn = read_arn(given["resourceArn"], "resourceArn")
    if not arn.is_a("pipes", "pipe"):
        raise bad_parameter("resourceArn", "it must be like arn:aws:pipes:REGION:ACCOUNT:pipe/NAME")
    call.check_reach(arn)
    return find_pipe(call, arn.path)
