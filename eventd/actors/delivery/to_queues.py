"""Deliveries into eventd's own queues. Each is settled in the transaction that adds its message."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventd.actors.context import Context
from eventd.config.targets import QueueCallTarget, QueueTarget
from eventd.core import queue_messages
from eventd.core.arn import split_arn
from eventd.core.errors import StorageFull
from eventd.core.jsonpath import JsonPath
from eventd.core.model import NO_ROOM, Delivery, Outcome, Verdict
from eventd.core.queue_messages import Content, MessageRefused, NewMessage
from eventd.core.regions import plain
from eventd.core.resources import Queue
from eventd.runtime.envelopes import random_ids
from eventd.store.deliveries import Lease, LetterResult, Results
from eventd.targets.parameters import message_group
from eventd.targets.sink import Sink

ONLY_GROUP = "default"

_Placed = tuple[Queue, list[NewMessage]]


class _IntoQueues(Sink):
    batch_count = 250
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False

    def __init__(self, context: Context, lease: Lease) -> None:
        self._context = context
        self._lease = lease
        self._new_id = random_ids(16).__next__

    async def _store(
        self, deliveries: Sequence[Delivery], found: Sequence[_Placed | Outcome]
    ) -> list[Outcome]:
        results = Results(now_ms=self._context.clock.now_ms(), is_urgent=True)
        outcomes = []
        for delivery, each in zip(deliveries, found, strict=True):
            if isinstance(each, Outcome):
                outcomes.append(each)
                continue
            queue, messages = each
            results.messages += messages
            if delivery.letter:
                note = f"moved to {delivery.route.arn}"
                results.letters.append(LetterResult(delivery.letter, True, note))
            else:
                results.delivered.append(delivery)
            answer = f"in the queue {plain(queue.name)}, as the message {messages[0].id}"
            outcomes.append(Outcome(Verdict.DELIVERED, answer=answer))
        try:
            if results.messages:
                await self._context.store.settle(self._lease, results)
        except StorageFull as error:
            waiting = Outcome(Verdict.POSTPONED, str(error), NO_ROOM)
            return [waiting if x.verdict is Verdict.DELIVERED else x for x in outcomes]
        return outcomes


class QueueSink(_IntoQueues):
    def __init__(self, context: Context, lease: Lease, settings: QueueTarget) -> None:
        super().__init__(context, lease)
        self._name = settings.queue
        self._order_by = JsonPath(settings.order_by) if settings.order_by else None

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        context = self._context
        queue = context.catalog.queues.get(context.catalog.config.daemon.current_name(self._name))
        if queue is None:
            reason = f"there is no queue {plain(self._name)}; create it and redrive"
            return [Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")] * len(deliveries)
        now_ms = context.clock.now_ms()
        return await self._store(deliveries, [self._place(queue, d, now_ms) for d in deliveries])

    def _place(self, queue: Queue, delivery: Delivery, now_ms: int) -> _Placed | Outcome:
        message_id, parameters = self._new_id(), delivery.route.parameters
        attributes = {
            name: ("String", text.encode())
            for name, text in parameters.get("MessageAttributes", {}).items()
            if text
        }
        try:
            if not delivery.payload:
                raise MessageRefused("the payload is empty, which a message cannot be")
            group = self._group(delivery) or (ONLY_GROUP if queue.is_fifo else None)
            dedup_id = message_id if queue.is_fifo else None
            content = Content(delivery.payload.decode(), group, dedup_id, attributes)
            queue_messages.check_size(queue, content)
        except MessageRefused as refusal:
            return Outcome(Verdict.REFUSED, str(refusal), "INVALID_PARAMETER")
        return queue, [queue_messages.placed(queue, message_id, content, now_ms)]

    def _group(self, delivery: Delivery) -> str | None:
        """As the target's order key, so that a group's messages arrive in order."""
        if self._order_by is not None:
            return self._order_by.select_text(delivery.event)
        if (group := message_group(delivery)) is None:
            raise MessageRefused("the event has nothing at the path of MessageGroupId")
        return group


class _Attribute(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    DataType: str
    StringValue: str | None = None
    BinaryValue: str | None = None


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    MessageBody: str
    Id: str | None = None
    QueueUrl: str | None = None
    DelaySeconds: int | None = None
    MessageGroupId: str | None = None
    MessageDeduplicationId: str | None = None
    MessageAttributes: dict[str, _Attribute] = {}
    MessageSystemAttributes: dict[str, _Attribute] = {}


class _Call(msgspec.Struct):
    QueueUrl: str
    Entries: msgspec.Raw = msgspec.Raw(b"[]")


class QueueCallSink(_IntoQueues):
    """Scheduler's sendMessage and sendMessageBatch. Another's queue is left to the `other` sink."""

    def __init__(
        self, context: Context, lease: Lease, settings: QueueCallTarget, other: Sink | None
    ) -> None:
        super().__init__(context, lease)
        self._is_batch = settings.is_batch
        self._other = other
        if other is not None:
            self.batch_count, self.descriptors = other.batch_count, other.descriptors

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        found = list(map(self._place, deliveries))
        if self._other is not None and found == [None]:
            return await self._other.send(deliveries)
        reason = "QueueUrl is not one of eventd's queues; create it, or add [aws], then redrive"
        missing = Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")
        return await self._store(deliveries, [each or missing for each in found])

    async def close(self) -> None:
        if self._other is not None:
            await self._other.close()

    def _place(self, delivery: Delivery) -> _Placed | Outcome | None:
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
            return Outcome(Verdict.REFUSED, f"Input: {error}"[:500], "INVALID_PARAMETER")
