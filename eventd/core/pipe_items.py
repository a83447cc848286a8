"""What flows through a pipe: a message as the record that AWS makes of it, and answers to those."""

import hashlib
import json
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import orjson
from msgspec import Struct

from eventd.core import message_digests, pipe_loops
from eventd.core.arn import Arn
from eventd.core.patterns import SteppedRuleSet
from eventd.core.queue_messages import (
    TRACE_HEADER,
    Message,
    Receipt,
    attribute_text,
    sequence_number,
)
from eventd.core.rawjson import Document, as_text, compact, is_json

MAX_PAYLOAD_BYTES = 6 * 1024**2  # Of one call, and of its answer.

_NOT_FILTERED = ("awsRegion", "eventSource", "eventSourceARN")
_EMPTY_ANSWERS = (b"", b'""', b"{}", b"[]", b"null")


class BadAnswer(ValueError):
    """The message never quotes the answer, which may hold anything."""


class Item(Struct, gc=False):
    id: str  # The same at every attempt.
    json: bytes
    seq: int | None  # Of the message that it stands for. An enrichment may not say.
    group: str | None = None  # Only from a FIFO queue.
    hops: int = 0


def record_of(message: Message, receipt: Receipt, source: Arn) -> dict[str, Any]:
    content = message.content
    attributes = {
        "ApproximateReceiveCount": str(message.receives),
        "SentTimestamp": str(message.sent_ms),
        "SenderId": source.account,
        "ApproximateFirstReceiveTimestamp": str(message.first_received_ms),
        "SequenceNumber": source.resource.endswith(".fifo") and sequence_number(message.seq),
        "MessageGroupId": content.group,
        "MessageDeduplicationId": content.dedup_id,
        TRACE_HEADER: content.trace_header,
        "DeadLetterQueueSourceArn": content.source
        and str(source._replace(resource=content.source)),
    }
    own = content.attributes
    return {
        "messageId": message.id,
        "receiptHandle": str(receipt),
        "body": content.body,
        "attributes": {name: text for name, text in attributes.items() if text},
        "messageAttributes": {name: _attribute(*each) for name, each in own.items()},
        "md5OfMessageAttributes": message_digests.of_attributes(own) if own else None,
        "md5OfBody": message_digests.of_body(content.body),
        "eventSource": "aws:sqs",
        "eventSourceARN": str(source),
        "awsRegion": source.region,
    }


def item_of(message: Message, record: dict[str, Any], is_fifo: bool) -> Item:
    group = message.content.group if is_fifo else None
    hops = pipe_loops.hops_of(message.id, message.content.body)
    # orjson's buffer may be many times the size of what it holds, and this one is kept.
    return Item(message.id, bytes(memoryview(orjson.dumps(record))), message.seq, group, hops)


class Filter:
    """A pipe's patterns, any of which may match. With none, everything passes."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._unindexed = list(patterns)
        self._rules = SteppedRuleSet() if patterns else None

    def passes(self, record: dict[str, Any]) -> Generator[None, None, bool]:
        """In steps, since a large body can take seconds. Finish one before starting the next."""
        if self._rules is None:
            return True
        while self._unindexed:
            pattern = self._unindexed.pop()
            yield from self._rules.add_in_steps(str(len(self._unindexed)), pattern)
        seen = {name: value for name, value in record.items() if name not in _NOT_FILTERED}
        if (body := _parsed(record["body"])) is not None:
            seen["body"] = body
        return bool((yield from self._rules.match_in_steps(seen)))


def with_body_parsed(item: bytes) -> bytes:
    """What paths look into: a `body` that holds an object or an array is that, and not text."""
    document = Document(item)
    members = document.members(document.root)
    if not isinstance(members, dict) or "body" not in members:
        return item
    spelt = bytes(members["body"])
    if not spelt.startswith(b'"') or _parsed(body := as_text(spelt)) is None:
        return item
    values = {name: bytes(node) for name, node in members.items()} | {"body": body.encode()}
    return b"{%b}" % b",".join(json.dumps(k).encode() + b":" + v for k, v in values.items())


def enriched(answer: bytes, sent: Sequence[Item], most: int) -> list[Item]:
    """The items that take the place of those `sent`. Raises BadAnswer."""
    answer = answer.strip()
    if len(answer) < 64 and compact(answer) in _EMPTY_ANSWERS:
        return []
    if not _is_utf8(answer) or not is_json(answer):
        raise BadAnswer("its answer is not JSON")
    document = Document(answer)
    members = document.members(document.root)
    nodes = members if isinstance(members, list) else [document.root]
    if len(nodes) > most:
        raise BadAnswer(f"its answer has {len(nodes):,} items, and the target takes {most:,}")
    by_id, hops, items = {each.id: each for each in sent}, max(each.hops for each in sent), []
    batch = hashlib.sha256(repr(list(by_id)).encode()).digest()
    for place, node in enumerate(nodes):
        value = bytes(node)
        origin = sent[0] if len(sent) == 1 else by_id.get(_text_at(value, "messageId"))
        # A receiver may drop a repeated id, so no two items share one unless they are the same.
        item_id = hashlib.sha256(b"%b%d:%b" % (batch, place, value)).hexdigest()[:32]
        if origin is not None:
            items.append(Item(item_id, value, origin.seq, origin.group, origin.hops))
        else:
            items.append(Item(item_id, value, None, sent[0].group, hops))
    return items


def reported_failures(answer: bytes, ids: dict[int, str], *, must_be_json: bool) -> set[int]:
    """The messages that `batchItemFailures` names. `ids` are by `seq`. Raises BadAnswer."""
    if not answer.strip() or not (must_be_json or b"batchItemFailures" in answer):
        return set()
    try:
        parsed = orjson.loads(answer)
    except orjson.JSONDecodeError:
        raise BadAnswer("its answer is not JSON") from None
    failures = parsed.get("batchItemFailures") if isinstance(parsed, dict) else None
    try:
        named = {each["itemIdentifier"] for each in failures or ()}
    except (KeyError, TypeError):
        named = {None}
    if not named <= set(ids.values()):
        raise BadAnswer("its batchItemFailures names what is no messageId of the batch")
    return {seq for seq, message_id in ids.items() if message_id in named}


def _attribute(kind: str, value: bytes) -> dict[str, Any]:
    name = "binaryValue" if kind.startswith("Binary") else "stringValue"
    lists: dict[str, Any] = {"stringListValues": [], "binaryListValues": []}
    return {name: attribute_text(kind, value), **lists, "dataType": kind}


def _parsed(body: str) -> Any:
    """None unless it is an object or an array."""
    if not body.lstrip(" \t\r\n").startswith(("{", "[")):
        return None
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(body)
    # Half a surrogate pair, or a number past a float's range, must not get the message deleted.
    with suppress(ValueError, RecursionError):
        text = json.dumps(_LENIENT.decode(body), ensure_ascii=False)
        return orjson.loads(text.encode(errors="replace"))
    return None


def _clamped(number: str) -> float:
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))


_LENIENT = json.JSONDecoder(
    parse_float=_clamped, parse_int=lambda x: int(x) if len(x) < 20 else _clamped(x)
)


def _is_utf8(answer: bytes) -> bool:
    try:
        answer.decode()
    except UnicodeDecodeError:
        return False
    return True


def _text_at(value: bytes, name: str) -> str:
    document = Document(value)
    members = document.members(document.root)
    return as_text(bytes(members[name])) if isinstance(members, dict) and name in members else ""
