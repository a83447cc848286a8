"""A queue's messages, their receipts, and what may be sent. SQS's rules hold for all senders."""

import base64
import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from eventd.core.errors import ControlError
from eventd.core.resources import MAX_DELAY_MS, Queue
from eventd.core.units import shorten

MAX_ATTRIBUTES = 10
DEDUP_WINDOW_MS = 300_000
TRACE_HEADER = "AWSTraceHeader"

Attributes = dict[str, tuple[str, bytes]]
"""By name: a type such as "String" or "Binary.png", and the value."""

_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LABEL = re.compile(r"[!-~]{1,128}")
_ATTRIBUTE_NAME = re.compile(r"(?!(?i:aws|amazon)\.|\.|.*\.\.|.*\.$)[A-Za-z0-9_.-]{1,256}")
_DATA_TYPE = re.compile(r"(String|Number|Binary)(\.[^\x00-\x1f]{1,249})?")
_NUMBER = re.compile(r"[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class MessageRefused(ControlError):
    """`code` is SQS's."""

    def __init__(self, message: str, code: str = "InvalidParameterValue") -> None:
        super().__init__(message)
        self.code = code


class Content(Struct, frozen=True, omit_defaults=True, array_like=True):
    """What never changes while a message is in one queue. Its fields are stored in this order."""

    body: str
    group: str | None = None
    dedup_id: str | None = None
    attributes: Attributes = {}
    trace_header: str | None = None
    source: str | None = None  # In a dead-letter queue, the name of the queue that it came from.

    @property
    def size_bytes(self) -> int:
        size = len(self.body) if self.body.isascii() else len(self.body.encode())
        for name, (kind, value) in self.attributes.items():
            size += len(name) + len(kind.encode()) + len(value)
        return size


class NewMessage(NamedTuple):
    queue: str  # Its `Queue.id`.
    id: str
    sent_ms: int
    visible_ms: int
    content: bytes
    group_key: str | None = None  # On a FIFO queue. No two queues share one.
    dedup_key: str | None = None
    receives: int = 0
    first_received_ms: int | None = None


class Message(NamedTuple):
    seq: int  # It rises in the order of arrival, and is never used again.
    id: str
    sent_ms: int
    visible_ms: int
    receives: int
    first_received_ms: int | None
    content: Content


class Receipt(NamedTuple):
    """Stands for one receive of one message."""

    queue: str
    seq: _Number
    receives: Annotated[int, Meta(ge=1, lt=2**31)]
    received_ms: _Number

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(_encode(self)).decode()


_encode = msgspec.msgpack.Encoder().encode
_decode_receipt = msgspec.msgpack.Decoder(Receipt).decode
decode_content = msgspec.msgpack.Decoder(Content).decode


def read_receipt(queue: Queue, text: str) -> Receipt | MessageRefused:
    try:
        if (receipt := _decode_receipt(base64.urlsafe_b64decode(text))).queue == queue.id:
            return receipt
    except (ValueError, RecursionError):
        pass
    message = f"{shorten(text, 40)!a} is not a receipt from this queue"
    return MessageRefused(message, "ReceiptHandleIsInvalid")


def placed(queue: Queue, message_id: str, content: Content, now_ms: int) -> NewMessage:
    """With no checks and no deduplication, for what a transaction moves exactly once."""
    group_key = _digest(queue.id, content.group or "") if queue.is_fifo else None
    visible_ms = now_ms + queue.delay_ms
    return NewMessage(queue.id, message_id, now_ms, visible_ms, _encode(content), group_key)


def checked(
    queue: Queue, message_id: str, content: Content, now_ms: int, delay_ms: int | None = None
) -> NewMessage:
    """A sender's message. Raises MessageRefused."""
    if not content.body:
        raise MessageRefused("the message's body is empty", "MissingParameter")
    _check_fifo_members(queue, content, delay_ms)
    if found := _FORBIDDEN.search(content.body):
        words = f"the body holds U+{ord(found[0]):04X}, which a message cannot; escape it"
        raise MessageRefused(words, "InvalidMessageContents")
    check_size(queue, content)
    if delay_ms is not None and not 0 <= delay_ms <= MAX_DELAY_MS:
        raise MessageRefused("a message's delay is from 0 to 900 seconds")
    if not queue.is_fifo:
        message = placed(queue, message_id, content, now_ms)
        return message if delay_ms is None else message._replace(visible_ms=now_ms + delay_ms)
    dedup_id = content.dedup_id or hashlib.sha256(content.body.encode()).hexdigest()
    message = placed(queue, message_id, msgspec.structs.replace(content, dedup_id=dedup_id), now_ms)
    scope = (content.group or "") if queue.dedup_per_group else ""
    return message._replace(dedup_key=_digest(queue.id, scope, dedup_id))


def _check_fifo_members(queue: Queue, content: Content, delay_ms: int | None) -> None:
    for what, text in (("group", content.group), ("deduplication id", content.dedup_id)):
        if text is not None and not _LABEL.fullmatch(text):
            raise MessageRefused(f"a message's {what} is 1 to 128 ASCII characters, with no space")
    if not queue.is_fifo:
        if content.dedup_id is not None:
            raise MessageRefused("only a FIFO queue takes a deduplication id")
    elif content.group is None:
        raise MessageRefused("a message for a FIFO queue needs a group", "MissingParameter")
    elif content.dedup_id is None and not queue.content_dedup:
        raise MessageRefused(
            "the message needs a deduplication id, or its queue content-based deduplication"
        )
    elif delay_ms:
        raise MessageRefused("on a FIFO queue only the whole queue can have a delay")


def check_size(queue: Queue, content: Content) -> None:
    if (size_bytes := content.size_bytes) > queue.max_bytes:
        limit = f"the queue's limit is {queue.max_bytes:,}"
        raise MessageRefused(f"the message has {size_bytes:,} bytes, and {limit}")


def read_attributes(given: Mapping[str, Mapping[str, Any]]) -> Attributes:
    """From SQS's form, in which a binary value is base64."""
    if len(given) > MAX_ATTRIBUTES:
        raise MessageRefused(f"a message has at most {MAX_ATTRIBUTES} attributes")
    return {name: _read_attribute(name, members) for name, members in given.items()}


def _read_attribute(name: str, members: Mapping[str, Any]) -> tuple[str, bytes]:
    what, kind = f"the attribute {shorten(name)!a}", members.get("DataType", "")
    if not _ATTRIBUTE_NAME.fullmatch(name):
        raise MessageRefused(
            f"{what} is not a valid name: use letters, digits, '_', '-' and single inner dots, "
            "and do not begin with AWS. or Amazon."
        )
    if (base := _DATA_TYPE.fullmatch(kind)) is None:
        raise MessageRefused(f"{what} must have the type String, Number or Binary")
    text = members.get("BinaryValue" if base[1] == "Binary" else "StringValue")
    if not text or not isinstance(text, str):
        raise MessageRefused(f"{what} needs a value of its type, which is not empty")
    if base[1] == "Binary":
        try:
            return kind, base64.b64decode(text, validate=True)
        except ValueError:
            raise MessageRefused(f"{what} is not base64") from None
    if _FORBIDDEN.search(text):
        raise MessageRefused(f"{what} holds a character that a message cannot")
    if base[1] == "Number" and not _NUMBER.fullmatch(text):
        raise MessageRefused(f"{what} is not a number")
    return kind, text.encode()


def sequence_number(seq: int) -> str:
    return str(10**19 + seq)


def attribute_text(kind: str, value: bytes) -> str:
    return (base64.b64encode(value) if kind.startswith("Binary") else value).decode()


def content_of(members: Mapping[str, Any]) -> tuple[Content, int | None]:
    """From the members of SQS's SendMessage, whose types have been checked; with its delay."""
    system = members.get("MessageSystemAttributes", {})
    if system.keys() - {TRACE_HEADER} or any(
        x.get("DataType") != "String" for x in system.values()
    ):
        raise MessageRefused(f"the only system attribute is {TRACE_HEADER}, a String")
    trace_header = read_attributes(system).get(TRACE_HEADER)
    content = Content(
        members["MessageBody"],
        members.get("MessageGroupId"),
        members.get("MessageDeduplicationId"),
        read_attributes(members.get("MessageAttributes", {})),
        trace_header[1].decode() if trace_header else None,
    )
    return content, members["DelaySeconds"] * 1000 if "DelaySeconds" in members else None


def _digest(*parts: str) -> str:
    return hashlib.blake2b(_encode(parts), digest_size=16).hexdigest()
