"""Scheduler's universal targets sendMessage and sendMessageBatch, whose input names the queue."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec

from eventd.actors.context import Context
from eventd.actors.delivery.to_queues import IntoQueues, Placed
from eventd.config.targets import QueueCallTarget
from eventd.core import queue_messages
from eventd.core.arn import split_arn
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.core.queue_messages import MessageRefused
from eventd.store.deliveries import Lease
from eventd.targets.sink import MAX_ERROR_CHARS, Sink

_NOT_OURS = Outcome(
    Verdict.REFUSED,
    "QueueUrl is not one of eventd's queues; create it, or add [aws], then redrive",
    "NO_RESOURCE",
)


class _Attribute(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    DataType: str
    StringValue: str | None = None
    BinaryValue: str | None = None

    def __post_init__(self) -> None:
        if self.BinaryValue:  # A universal target's blobs are plain text.
            self.BinaryValue = base64.b64encode(self.BinaryValue.encode()).decode()


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    MessageBody: str
    Id: str | None = None
    QueueUrl: str | None = None
    DelaySeconds: int | None = None
    MessageGroupId: str | None = None
    MessageDeduplicationId: str | None = None
    MessageAttributes: dict[str, _Attribute] | None = None
    MessageSystemAttributes: dict[str, _Attribute] | None = None


class _Call(msgspec.Struct):
    QueueUrl: str
    Entries: msgspec.Raw = msgspec.Raw(b"[]")


class QueueCallSink(IntoQueues):
    """Another's queue is left to the `other` sink."""

    def __init__(
        self, context: Context, lease: Lease, settings: QueueCallTarget, other: Sink | None
    ) -> None:
        super().__init__(context, lease)
        self._is_batch = settings.is_batch
        self._other = other
        if other is not None:
            self.batch_count, self.descriptors = 1, other.descriptors

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        found = list(map(self._place, deliveries))
        if self._other is not None and found == [None]:
            return await self._other.send(deliveries)
        return await self._store(deliveries, [each or _NOT_OURS for each in found])

    async def close(self) -> None:
        if self._other is not None:
            await self._other.close()

    def _place(self, delivery: Delivery) -> Placed | Outcome | None:
        if not delivery.route.from_scheduler:  # Or whoever sends an event would write the request.
            reason = "only a schedule can have a universal target"
            return Outcome(Verdict.REFUSED, reason, "INVALID_PARAMETER")
        queue, now_ms = None, self._context.clock.now_ms()
        try:
            call = msgspec.json.decode(delivery.payload, type=_Call)
            region = split_arn(delivery.route.rule_arn).region
            if (queue := self._context.catalog.queue_at(call.QueueUrl, region)) is None:
                return None
            text = b"%b" % call.Entries if self._is_batch else b"[%b]" % delivery.payload
            entries: Any = msgspec.to_builtins(msgspec.json.decode(text, type=list[_Entry]))
            if not 1 <= len(entries) <= 10:
                raise MessageRefused("Entries must hold 1 to 10 messages")
            contents = map(queue_messages.content_of, entries)
            return queue, [
                queue_messages.checked(queue, self._new_id(), content, now_ms, delay_ms)
                for content, delay_ms in contents
            ]
        except (ValueError, RecursionError, MessageRefused) as error:
            if queue is None and self._other is not None:
                return None
            reason = f"Input: {error}"[:MAX_ERROR_CHARS]
            return Outcome(Verdict.REFUSED, reason, "INVALID_PARAMETER")
