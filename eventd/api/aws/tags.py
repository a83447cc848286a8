"""Tags, which EventBridge and Scheduler keep in the same way."""

from collections.abc import Awaitable, Callable

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, Operation, R, amend
from eventd.core.resources import Resource


def tagged(call: Call, resource: R, given: Members) -> R:
    """The resource with the request's `Tags` added."""
    tags = resource.aws.get("Tags", {}) | {t["Key"]: t["Value"] for t in given.get("Tags", ())}
    quotas.TAGS.check(call, len(tags))
    return amend(resource, Tags=tags or None)


def tag_operations(find: Callable[[Call, Members], Awaitable[Resource]]) -> dict[str, Operation]:
    async def list_tags(call: Call, given: Members) -> Members:
        tags = (await find(call, given)).aws.get("Tags", {})
        return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}

    async def tag(call: Call, given: Members) -> Members:
        await call.save(tagged(call, await find(call, given), given))
        return {}

    async def untag(call: Call, given: Members) -> Members:
        resource, gone = await find(call, given), set(given["TagKeys"])
        kept = {key: text for key, text in resource.aws.get("Tags", {}).items() if key not in gone}
        await call.save(amend(resource, Tags=kept or None))
        return {}

    return {"ListTagsForResource": list_tags, "TagResource": tag, "UntagResource": untag}
