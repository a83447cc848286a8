"""Tags. Every service keeps them alike, and EventBridge and Scheduler spell them alike too."""

from collections.abc import Awaitable, Callable, Iterable

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, Operation, R, amend
from eventd.core.resources import Resource


def with_tags(call: Call, resource: R, added: dict[str, str]) -> R:
    tags = resource.aws.get("Tags", {}) | added
    quotas.TAGS.check(call, len(tags))
    return amend(resource, Tags=tags or None)


def without_tags(resource: R, keys: Iterable[str]) -> R:
    gone = set(keys)
    kept = {key: text for key, text in resource.aws.get("Tags", {}).items() if key not in gone}
    return amend(resource, Tags=kept or None)


def tagged(call: Call, resource: R, given: Members) -> R:
    """The resource with the request's list of `Tags` added."""
    return with_tags(call, resource, {t["Key"]: t["Value"] for t in given.get("Tags", ())})


def tag_operations(find: Callable[[Call, Members], Awaitable[Resource]]) -> dict[str, Operation]:
    async def list_tags(call: Call, given: Members) -> Members:
        tags = (await find(call, given)).aws.get("Tags", {})
        return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}

    async def tag(call: Call, given: Members) -> Members:
        await call.save(tagged(call, await find(call, given), given))
        return {}

    async def untag(call: Call, given: Members) -> Members:
        await call.save(without_tags(await find(call, given), given["TagKeys"]))
        return {}

    return {"ListTagsForResource": list_tags, "TagResource": tag, "UntagResource": untag}
