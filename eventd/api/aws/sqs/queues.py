"""Making, describing, tagging and deleting queues."""

import secrets
from collections.abc import Iterable

from eventd.api.aws import paging, quotas
from eventd.api.aws.call import Call, Members, amend
from eventd.api.aws.errors import ApiError, bad_value
from eventd.api.aws.sqs import attributes
from eventd.api.aws.sqs.names import arn_of, find, no_such_queue, url_of, within
from eventd.api.aws.tags import with_tags, without_tags
from eventd.core.regions import plain
from eventd.core.resources import QUEUE_NAME, Queue

MAX_LISTED = 1_000
STRICT_WAIT_MS = 60_000


async def create_queue(call: Call, given: Members) -> Members:
    name, wanted = given["QueueName"], given.get("Attributes", {})
    asks_for_fifo = wanted.get("FifoQueue", "").lower() == "true"
    if not QUEUE_NAME.fullmatch(name) or name.endswith(".fifo") != asks_for_fifo:
        raise bad_value(
            "A queue's name has 1 to 80 letters, digits, hyphens or underscores. It ends in .fifo "
            "if, and only if, the attribute FifoQueue is true."
        )
    if old := call.catalog.queues.get(call.key(name)):
        before = attributes.settings_of(call, old)
        after = attributes.settings_of(call, attributes.with_settings(call, old, wanted))
        for key in (key for key in wanted if attributes.differs(key, before, after)):
            message = f"A queue already exists with the same name and a different {key}."
            raise ApiError("QueueNameExists", message)
        return {"QueueUrl": url_of(call, old)}
    _check_not_within_a_minute(call, "QueueDeletedRecently", call.key(name))
    quotas.QUEUES.check(call, len(call.catalog.queues) + 1)
    now = str(int(call.now_s))
    queue = Queue(name=call.key(name), id=secrets.token_hex(8))
    queue = amend(queue, CreatedTimestamp=now, LastModifiedTimestamp=now)
    queue = _tagged(call, attributes.with_settings(call, queue, wanted), given.get("tags", {}))
    await call.save(queue)
    return {"QueueUrl": url_of(call, queue)}


async def delete_queue(call: Call, given: Members) -> Members:
    await call.delete(queue := find(call, given))
    _begin_minute(call, "QueueDeletedRecently", queue.name)
    await call.services.queues.purge_deleted(queue)
    return {}


async def purge_queue(call: Call, given: Members) -> Members:
    queue = find(call, given)
    _check_not_within_a_minute(call, "PurgeQueueInProgress", queue.id)
    _begin_minute(call, "PurgeQueueInProgress", queue.id)
    await call.services.queues.purge(queue)
    return {}


async def get_queue_url(call: Call, given: Members) -> Members:
    account = given.get("QueueOwnerAWSAccountId", call.settings.account)
    if not QUEUE_NAME.fullmatch(given["QueueName"]):
        raise no_such_queue()
    return {"QueueUrl": url_of(call, find(call, {"QueueUrl": f"{account}/{given['QueueName']}"}))}


async def get_queue_attributes(call: Call, given: Members) -> Members:
    queue, wanted = find(call, given), set(given.get("AttributeNames", ()))
    for name in wanted - attributes.KNOWN - {"All"}:
        raise attributes.unknown(name)
    wanted = attributes.KNOWN if "All" in wanted else wanted
    found = attributes.settings_of(call, queue) | {"QueueArn": arn_of(call, queue.name)}
    found |= {key: queue.aws.get(key, "0") for key in ("CreatedTimestamp", "LastModifiedTimestamp")}
    if not wanted.isdisjoint(attributes.COUNTS):
        (counts,) = await call.services.queues.counts([queue])
        found |= {name: str(getattr(counts, field)) for name, field in attributes.COUNTS.items()}
    chosen = {name: text for name, text in found.items() if name in wanted}
    return {"Attributes": chosen} if chosen else {}


async def set_queue_attributes(call: Call, given: Members) -> Members:
    queue = attributes.with_settings(call, find(call, given), given["Attributes"])
    await call.save(amend(queue, LastModifiedTimestamp=str(int(call.now_s))))
    return {}


async def list_queues(call: Call, given: Members) -> Members:
    found = _urls(call, "QueueUrls", given, call.visible(call.catalog.queues).values())
    return found if found["QueueUrls"] else {}


async def list_dead_letter_source_queues(call: Call, given: Members) -> Members:
    return _urls(call, "queueUrls", given, sources_of(call, find(call, given)))


def sources_of(call: Call, queue: Queue) -> list[Queue]:
    queues = call.visible(call.catalog.queues).values()
    return [each for each in queues if each.dead_letter_queue == plain(queue.name)]


async def list_queue_tags(call: Call, given: Members) -> Members:
    return {"Tags": tags} if (tags := find(call, given).aws.get("Tags")) else {}


async def tag_queue(call: Call, given: Members) -> Members:
    await call.save(_tagged(call, find(call, given), given["Tags"]))
    return {}


async def untag_queue(call: Call, given: Members) -> Members:
    await call.save(without_tags(find(call, given), given["TagKeys"]))
    return {}


def _tagged(call: Call, queue: Queue, tags: dict[str, str]) -> Queue:
    if any(not 1 <= len(key) <= 128 or len(value) > 256 for key, value in tags.items()):
        raise bad_value("A tag's key has 1 to 128 characters, and its value at most 256.")
    return with_tags(call, queue, tags)


def _urls(call: Call, listing: str, given: Members, queues: Iterable[Queue]) -> Members:
    size = within(given, "MaxResults", 1, MAX_LISTED)
    wanted = given | {
        "MaxResults": size or MAX_LISTED,
        "NamePrefix": given.get("QueueNamePrefix", ""),
    }
    named = ((plain(queue.name), queue) for queue in queues)
    found = paging.page(listing, wanted, named, lambda queue: url_of(call, queue))
    return found if size else {listing: found[listing]}  # SQS gives a token only if asked to page.


def _begin_minute(call: Call, error: str, subject: str) -> None:
    if call.settings.aws_strict:
        now_ms = call.services.clock.now_ms()
        call.memory.keep((error, subject), True, now_ms, STRICT_WAIT_MS)


def _check_not_within_a_minute(call: Call, error: str, subject: str) -> None:
    if call.settings.aws_strict and call.memory.recall(
        (error, subject), call.services.clock.now_ms()
    ):
        raise ApiError(error, "SQS would have you wait 60 seconds, and aws_strict is on.")
