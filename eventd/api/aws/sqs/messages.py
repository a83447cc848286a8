"""Sending and deleting messages, and changing their visibility: one, or a batch."""

import re
from collections.abc import Awaitable, Callable

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import ApiError, bad_value
from eventd.api.aws.sqs.names import as_error, find
from eventd.core import message_digests as digests
from eventd.core import queue_messages
from eventd.core.queue_messages import (
    TRACE_HEADER,
    Content,
    MessageRefused,
    Receipt,
    sequence_number,
)
from eventd.core.resources import MAX_MESSAGE_BYTES, MAX_VISIBILITY_MS, Queue
from eventd.service.queues import Changed, Sent

MAX_ENTRIES = 10
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")
_EXPIRED = "the receipt handle has expired"
_GONE = "the message does not exist, or is not available for a change of its visibility"

_Results = list[Members | MessageRefused]
_Action = Callable[[Call, Queue, list[Members]], Awaitable[_Results]]


async def send_message(call: Call, given: Members) -> Members:
    return await _one(call, given, _send)


async def send_message_batch(call: Call, given: Members) -> Members:
    queue, entries = find(call, given), _entries(given)
    contents = [each for each in map(_content, entries) if not isinstance(each, MessageRefused)]
    if sum([content.size_bytes for content, _ in contents]) > MAX_MESSAGE_BYTES:
        message = f"Batch requests cannot be longer than {MAX_MESSAGE_BYTES} bytes."
        raise ApiError("BatchRequestTooLong", message)
    for entry in entries if queue.is_fifo else ():
        if "MessageGroupId" not in entry:
            raise bad_value("Each entry for a FIFO queue needs a MessageGroupId.")
        if "MessageDeduplicationId" not in entry and not queue.content_dedup:
            raise bad_value(
                "Each entry needs a MessageDeduplicationId, or the queue ContentBasedDeduplication."
            )
    return _batch_answer(entries, await _send(call, queue, entries))


async def delete_message(call: Call, given: Members) -> Members:
    return await _one(call, given, _delete)


async def delete_message_batch(call: Call, given: Members) -> Members:
    queue, entries = find(call, given), _entries(given)
    return _batch_answer(entries, await _delete(call, queue, entries))


async def change_message_visibility(call: Call, given: Members) -> Members:
    return await _one(call, given, _hide)


async def change_message_visibility_batch(call: Call, given: Members) -> Members:
    queue, entries = find(call, given), _entries(given)
    return _batch_answer(entries, await _hide(call, queue, entries))


async def _one(call: Call, given: Members, act: _Action) -> Members:
    (result,) = await act(call, find(call, given), [given])
    if isinstance(result, MessageRefused):
        raise as_error(result)
    return result


def _entries(given: Members) -> list[Members]:
    entries: list[Members] = given["Entries"]
    if not entries:
        raise ApiError("EmptyBatchRequest", "There should be at least one entry in the request.")
    if len(entries) > MAX_ENTRIES:
        message = f"A request has at most {MAX_ENTRIES} entries, and this has {len(entries)}."
        raise ApiError("TooManyEntriesInBatchRequest", message)
    ids = {entry["Id"] for entry in entries}
    if not all(map(_ENTRY_ID.fullmatch, ids)):
        message = "A batch entry's id has 1 to 80 letters, digits, hyphens or underscores."
        raise ApiError("InvalidBatchEntryId", message)
    if len(ids) < len(entries):
        raise ApiError("BatchEntryIdsNotDistinct", "Two of the batch's entries have the same id.")
    return entries


def _batch_answer(entries: list[Members], results: _Results) -> Members:
    successful, failed = [], []
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, MessageRefused):
            why = {"Code": result.code, "Message": as_error(result).message, "SenderFault": True}
            failed.append({"Id": entry["Id"]} | why)
        else:
            successful.append({"Id": entry["Id"]} | result)
    return {"Successful": successful, "Failed": failed}


def _content(entry: Members) -> tuple[Content, int | None] | MessageRefused:
    try:
        return queue_messages.content_of(entry)
    except MessageRefused as refusal:
        return refusal.with_traceback(None)


async def _send(call: Call, queue: Queue, entries: list[Members]) -> _Results:
    contents = list(map(_content, entries))
    results: _Results = []
    for given, sent in zip(contents, await call.services.queues.send(queue, contents), strict=True):
        if isinstance(sent, MessageRefused):
            results.append(sent)
        else:
            assert not isinstance(given, MessageRefused)
            results.append(_describe_sent(queue, given[0], sent))
    return results


def _describe_sent(queue: Queue, content: Content, sent: Sent) -> Members:
    members = {"MessageId": sent.id, "MD5OfMessageBody": digests.of_body(content.body)}
    if content.attributes:
        members["MD5OfMessageAttributes"] = digests.of_attributes(content.attributes)
    if content.trace_header is not None:
        system = {TRACE_HEADER: ("String", content.trace_header.encode())}
        members["MD5OfMessageSystemAttributes"] = digests.of_attributes(system)
    if queue.is_fifo:
        members["SequenceNumber"] = sequence_number(sent.seq)
    return members


async def _delete(call: Call, queue: Queue, entries: list[Members]) -> _Results:
    read = [queue_messages.read_receipt(queue, entry["ReceiptHandle"]) for entry in entries]
    changed = iter(
        await call.services.queues.delete(queue, [x for x in read if isinstance(x, Receipt)])
    )
    return [
        each
        if isinstance(each, MessageRefused)
        else MessageRefused(_EXPIRED)
        if next(changed) is Changed.STALE
        else {}
        for each in read
    ]


async def _hide(call: Call, queue: Queue, entries: list[Members]) -> _Results:
    read = [_hiding(queue, entry, call.services.clock.now_ms()) for entry in entries]
    wanted = [each for each in read if not isinstance(each, MessageRefused)]
    changed = iter(await call.services.queues.hide(queue, wanted, only_latest=queue.is_fifo))
    refusals = {Changed.GONE: MessageRefused(_GONE), Changed.STALE: MessageRefused(_EXPIRED)}
    return [x if isinstance(x, MessageRefused) else refusals.get(next(changed), {}) for x in read]


def _hiding(queue: Queue, entry: Members, now_ms: int) -> tuple[Receipt, int] | MessageRefused:
    if "VisibilityTimeout" not in entry:
        return MessageRefused("the entry needs a VisibilityTimeout", "MissingParameter")
    if not 0 <= (hidden_ms := entry["VisibilityTimeout"] * 1000) <= MAX_VISIBILITY_MS:
        return MessageRefused(f"VisibilityTimeout must be 0 to {MAX_VISIBILITY_MS // 1000}")
    receipt = queue_messages.read_receipt(queue, entry["ReceiptHandle"])
    if isinstance(receipt, MessageRefused):
        return receipt
    if (now_ms - receipt.received_ms) // 1000 * 1000 + hidden_ms > MAX_VISIBILITY_MS:
        return MessageRefused("a message cannot stay hidden for over 12 hours from its receive")
    return receipt, hidden_ms
