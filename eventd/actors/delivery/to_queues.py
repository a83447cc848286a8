"""Deliveries into eventd's own queues. Each is settled in the transaction that adds its message."""

from collections.abc import Sequence

from eventd.actors.context import Context
from eventd.config.targets import QueueTarget
from eventd.core import queue_messages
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

Placed = tuple[Queue, list[NewMessage]]


class IntoQueues(Sink):
    batch_count = 250
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False

    def __init__(self, context: Context, lease: Lease) -> None:
        self._context = context
        self._lease = lease
        self._new_id = random_ids(16).__next__

    async def _store(
        self, deliveries: Sequence[Delivery], found: Sequence[Placed | Outcome]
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


class QueueSink(IntoQueues):
    def __init__(self, context: Context, lease: Lease, settings: QueueTarget) -> None:
        super().__init__(context, lease)
        self._name = settings.queue
        self._is_sqs_call = lease.target.startswith("arn:")
        self._order_by = JsonPath(settings.order_by) if settings.order_by else None

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        context = self._context
        queue = context.catalog.queues.get(context.catalog.config.daemon.current_name(self._name))
        if queue is None:
            reason = f"there is no queue {plain(self._name)}; create it and redrive"
            return [Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")] * len(deliveries)
        now_ms = context.clock.now_ms()
        return await self._store(deliveries, [self._place(queue, d, now_ms) for d in deliveries])

    def _place(self, queue: Queue, delivery: Delivery, now_ms: int) -> Placed | Outcome:
        message_id, parameters = self._new_id(), delivery.route.parameters
        attributes = {
            name: ("String", text.encode())
            for name, text in parameters.get("MessageAttributes", {}).items()
            if text
        }
        try:
            if not delivery.payload:
                raise MessageRefused("the payload is empty, which a message cannot be")
            body, group = delivery.payload.decode(errors="replace"), self._group(delivery)
            if self._is_sqs_call and self._context.catalog.config.daemon.aws_strict:
                # For its refusals alone: AWS sends no deduplication id, and no group of its own.
                queue_messages.checked(queue, message_id, Content(body, group or None), now_ms)
            group = group or (ONLY_GROUP if queue.is_fifo else None)
            content = Content(body, group, message_id if queue.is_fifo else None, attributes)
            queue_messages.check_size(queue, content)
        except MessageRefused as refusal:
            return Outcome(Verdict.REFUSED, str(refusal), "INVALID_PARAMETER")
        return queue, [queue_messages.placed(queue, message_id, content, now_ms)]

    def _group(self, delivery: Delivery) -> str | None:
        """As the target's order key, so that a group's messages arrive in order."""
        if self._order_by is not None:
            return self._order_by.select_text(delivery.event)
        group = message_group(delivery)
        if not group and delivery.route.parameters.get("SqsParameters", {}).get("MessageGroupId"):
            raise MessageRefused("the event has nothing at the path of MessageGroupId")
        return group
