"""Pipes that end in eventd's own store: in a queue, on a bus, or in a function's backlog."""

import logging
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from eventd.actors.context import Context
from eventd.actors.delivery.to_queues import ONLY_GROUP
from eventd.config.pipe_wiring import queue_of
from eventd.config.targets import BusTarget, QueueTarget
from eventd.core import pipe_loops, queue_messages
from eventd.core.arn import split_arn
from eventd.core.envelope import Envelope, too_large
from eventd.core.errors import TryLater
from eventd.core.model import (
    DELIVERED,
    NO_ROOM,
    Delivery,
    Event,
    Origin,
    Outcome,
    Refused,
    Reply,
    Route,
    Verdict,
)
from eventd.core.pipe_items import Item
from eventd.core.queue_messages import Content, MessageRefused, NewMessage
from eventd.core.regions import plain, region_of
from eventd.core.resources import Pipe, Queue
from eventd.core.transform import RenderError
from eventd.core.units import as_rfc3339, format_duration, parse_time_ms
from eventd.runtime.entries import entry_bytes, read_entry
from eventd.runtime.envelopes import random_ids
from eventd.runtime.log import Folder
from eventd.runtime.turns import Slices
from eventd.service.pipes.results import UNTRIED, Results, refused
from eventd.service.pipes.stage import Rendered, Shaper, found
from eventd.store.queues import PAGE_BYTES
from eventd.targets.failures import Unsendable

_TO_BUS = "EventBridgeEventBusParameters"
_TO_QUEUE = "SqsQueueParameters"
_AT_ONCE_BYTES = 4 * 1024**2
_TOO_MUCH = refused(f"the enriched items come to over {PAGE_BYTES:,} bytes")


class Inside:
    def __init__(self, context: Context) -> None:
        self.loop_lines = Folder("a message is going round pipes", logging.WARNING)
        self._context = context
        self._new_id = random_ids().__next__

    async def to_queue(
        self, pipe: Pipe, shaper: Shaper, items: Sequence[Item], results: Results
    ) -> None:
        assert isinstance(shaper.end.settings, QueueTarget)
        queue, now_ms = queue_of(self._context.catalog, shaper.end.settings), self._now_ms()
        if queue is None:  # The queue has just been deleted, and the pipe is about to stop.
            results.keep_all(UNTRIED)
            return
        placed, size_bytes, slices = [], 0, Slices()
        is_one_for_one = len({item.seq for item in items} - {None}) == len(items)
        for item in items:
            if results.holds_back(item):
                continue
            if size_bytes > (_AT_ONCE_BYTES if is_one_for_one else PAGE_BYTES):
                results.keep([item], UNTRIED if is_one_for_one else _TOO_MUCH)
                continue
            try:
                rendered = shaper.render(item, now_ms, in_array=False)
                placed.append((item, self._message(pipe, shaper, queue, rendered)))
                size_bytes += len(rendered.payload)
            except (RenderError, Unsendable, MessageRefused) as error:
                results.keep([item], refused(error))
            await slices.pause()
        if is_one_for_one:
            results.moved = {item.seq: message for item, message in placed if item.seq is not None}
            return
        # None is sent of a message that stays, since it would be sent again.
        whole = [(i, m) for i, m in placed if i.seq not in results.kept]
        if whole and len(results.kept) < len(results.ids):
            try:
                await self._context.store.queues.send([message for _, message in whole], now_ms)
            except TryLater as error:
                results.keep_all(Outcome(Verdict.POSTPONED, str(error), NO_ROOM))

    async def to_bus(
        self, pipe: Pipe, shaper: Shaper, items: Sequence[Item], results: Results
    ) -> None:
        pending: list[tuple[Item, Event]] = []
        size_bytes, slices = 0, Slices()
        for item in items:
            if size_bytes > _AT_ONCE_BYTES:
                await self._publish(pending, results)
                pending, size_bytes = [], 0
            if results.holds_back(item):
                continue
            try:
                rendered = shaper.render(item, self._now_ms(), in_array=False)
                pending.append((item, self._event(pipe, shaper, rendered)))
                size_bytes += len(rendered.payload)
            except (RenderError, Unsendable) as error:
                results.keep([item], refused(error))
            await slices.pause()
        await self._publish(pending, results)

    async def hand_over(self, delivery: Delivery) -> Outcome:
        """Store a batch as a delivery to its function, whose own retries then apply."""
        limit_bytes = self._context.catalog.config.daemon.max_event_bytes
        if len(delivery.payload) > limit_bytes:
            return _outcome_of(too_large(limit_bytes))
        envelope = Envelope(
            source="aws.pipes",
            detail_type="Invoke",
            resources=[delivery.route.rule_arn],
            detail=Raw(b'{"payload":%b}' % delivery.payload),
        )
        (event,) = self._context.envelopes.complete([envelope])
        if isinstance(event, Refused):
            return _outcome_of(event)
        event.origin = Origin.DIRECT
        called = delivery.route
        route = Route(
            target=called.target,
            rule=f"pipe:{called.rule}",  # No rule can have this name, and so lend it a transform.
            rule_arn=called.rule_arn,
            input_path="$.detail.payload",
        )
        event.routes = (route,)
        (reply,) = await self._context.ingest.put([event])
        return _outcome_of(reply)

    async def _publish(self, pending: list[tuple[Item, Event]], results: Results) -> None:
        replies = await self._context.ingest.put([event for _, event in pending]) if pending else ()
        for (item, _), reply in zip(pending, replies, strict=True):
            if isinstance(reply, Refused):
                results.keep([item], _outcome_of(reply))

    def _message(self, pipe: Pipe, shaper: Shaper, queue: Queue, rendered: Rendered) -> NewMessage:
        message_id, rest_ms = self._next_hop(pipe, rendered.item)
        group = shaper.parameter(_TO_QUEUE, "MessageGroupId", rendered)
        dedup_id = shaper.parameter(_TO_QUEUE, "MessageDeduplicationId", rendered)
        content = Content(rendered.payload.decode(errors="replace"), group)
        if queue.is_fifo:
            group = group or rendered.item.group or ONLY_GROUP
            content = Content(content.body, group, dedup_id or message_id)
        message = queue_messages.checked(queue, message_id, content, self._now_ms())
        return message._replace(
            visible_ms=message.visible_ms + rest_ms,
            dedup_key=message.dedup_key if dedup_id else None,
        )

    def _event(self, pipe: Pipe, shaper: Shaper, rendered: Rendered) -> Event:
        context, target = self._context, shaper.end.settings
        assert isinstance(target, BusTarget)
        entry: dict[str, Any] = {
            "Source": shaper.parameter(_TO_BUS, "Source", rendered) or f"Pipe {plain(pipe.name)}",
            "DetailType": shaper.parameter(_TO_BUS, "DetailType", rendered) or "Event from aws:sqs",
            "Detail": rendered.payload.decode(errors="replace"),
            "Resources": [
                found("Resources", each, rendered)
                for each in shaper.parameters.get(_TO_BUS, {}).get("Resources", ())
            ],
        }
        if moment := shaper.parameter(_TO_BUS, "Time", rendered):
            try:
                entry["Time"] = parse_time_ms(as_rfc3339(moment)) / 1000
            except ValueError:
                raise Unsendable("Time: the item's value is not an RFC 3339 time") from None
        if not rendered.payload.lstrip().startswith(b"{"):
            raise Unsendable("an event's detail must be a JSON object")
        settings = context.catalog.config.daemon
        region = region_of(target.bus) or split_arn(pipe.target.arn).region or settings.region
        envelope = read_entry(entry, entry_bytes(entry), region, settings)
        if isinstance(envelope, Refused):
            raise Unsendable(envelope.message)
        envelope.id, rest_ms = self._next_hop(pipe, rendered.item)
        envelope.bus = settings.current_name(target.bus)
        (event,) = context.envelopes.complete([envelope])
        if isinstance(event, Refused):
            raise Unsendable(event.message)
        if event.bus not in context.catalog.buses and context.catalog.has_bus(event.bus):
            event.routes = ()  # Nobody has called its region yet, so it has no rules.
        event.deliver_at_ms = self._now_ms() + rest_ms if rest_ms else None
        return event

    def _next_hop(self, pipe: Pipe, item: Item) -> tuple[str, int]:
        new_id, rest_ms = pipe_loops.next_hop(self._new_id(), item.hops)
        if rest_ms and self.loop_lines.has_room(1, pipe.name):
            self.loop_lines.line(pipe=pipe.name, hops=item.hops + 1, delay=format_duration(rest_ms))
        return new_id, rest_ms

    def _now_ms(self) -> int:
        return self._context.clock.now_ms()


def _outcome_of(reply: Reply) -> Outcome:
    if not isinstance(reply, Refused):
        return DELIVERED
    is_for_now = reply.error in ("StorageFull", "Unavailable")
    return Outcome(Verdict.POSTPONED if is_for_now else Verdict.REFUSED, reply.message)
