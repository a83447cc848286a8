"""ReceiveMessage."""

import re

from eventd.api.aws.call import Call, Members, present
from eventd.api.aws.errors import bad_value
from eventd.api.aws.sqs.messages import MAX_ENTRIES
from eventd.api.aws.sqs.names import arn_of, find, within
from eventd.core import message_digests as digests
from eventd.core.queue_messages import (
    DEDUP_WINDOW_MS,
    TRACE_HEADER,
    Content,
    attribute_text,
    sequence_number,
)
from eventd.core.resources import MAX_VISIBILITY_MS, MAX_WAIT_MS, Queue
from eventd.service.queues import Received

_EVERY_NAME = {"All", "*", ".*"}
_NO_CONTENT = Content("")


async def receive_message(call: Call, given: Members) -> Members:
    queue, queues = find(call, given), call.services.queues
    limit = within(given, "MaxNumberOfMessages", 1, MAX_ENTRIES) or 1
    wait_s = within(given, "WaitTimeSeconds", 0, MAX_WAIT_MS // 1000)
    hidden_s = within(given, "VisibilityTimeout", 0, MAX_VISIBILITY_MS // 1000)
    wait_ms, hidden_ms = wait_s and wait_s * 1000, hidden_s and hidden_s * 1000
    attempt = given.get("ReceiveRequestAttemptId") if queue.is_fifo else None
    if attempt is not None and not re.fullmatch(r"[!-~]{1,128}", attempt):
        raise bad_value("ReceiveRequestAttemptId has 1 to 128 ASCII characters, with no space.")
    found, key = None, (queue.id, attempt)
    if attempt and (earlier := call.memory.recall(key, call.services.clock.now_ms())):
        found = await queues.receive_again(queue, earlier, hidden_ms)
    found = found or await queues.receive(queue, limit, wait_ms, hidden_ms)
    if attempt and found:
        bare = [x._replace(message=x.message._replace(content=_NO_CONTENT)) for x in found]
        call.memory.keep(key, bare, call.services.clock.now_ms(), DEDUP_WINDOW_MS)
    system = {*given.get("AttributeNames", ()), *given.get("MessageSystemAttributeNames", ())}
    names = set(given.get("MessageAttributeNames", ()))
    messages = [_describe(call, queue, each, system, names) for each in found]
    return {"Messages": messages} if messages else {}


def _describe(
    call: Call, queue: Queue, received: Received, system: set[str], names: set[str]
) -> Members:
    message, content = received.message, received.message.content
    members: Members = {
        "MessageId": message.id,
        "ReceiptHandle": str(received.receipt),
        "MD5OfBody": digests.of_body(content.body),
        "Body": content.body,
    }
    if system:
        known = {
            "SenderId": call.settings.account,
            "SentTimestamp": str(message.sent_ms),
            "ApproximateReceiveCount": str(message.receives),
            "ApproximateFirstReceiveTimestamp": str(message.first_received_ms),
            "SequenceNumber": sequence_number(message.seq) if queue.is_fifo else None,
            "MessageGroupId": content.group,
            "MessageDeduplicationId": content.dedup_id,
            TRACE_HEADER: content.trace_header,
            "DeadLetterQueueSourceArn": content.source and arn_of(call, content.source),
        }
        if chosen := present({k: x for k, x in known.items() if k in system or "All" in system}):
            members["Attributes"] = chosen
    if attributes := {k: x for k, x in content.attributes.items() if _is_asked_for(k, names)}:
        members["MD5OfMessageAttributes"] = digests.of_attributes(attributes)
        members["MessageAttributes"] = {
            name: {
                "DataType": kind,
                "BinaryValue" if kind.startswith("Binary") else "StringValue": attribute_text(
                    kind, value
                ),
            }
            for name, (kind, value) in attributes.items()
        }
    return members


def _is_asked_for(name: str, names: set[str]) -> bool:
    if name in names or not names.isdisjoint(_EVERY_NAME):
        return True
    return any(f"{name[:end]}.*" in names for end in range(1, len(name) + 1))
