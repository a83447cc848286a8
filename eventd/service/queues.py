"""Sending to queues, and consuming from them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.config.values import suggestion
from eventd.core import queue_messages
from eventd.core.errors import NotFound
from eventd.core.queue_messages import Content, Message, MessageRefused, NewMessage, Receipt
from eventd.core.regions import plain
from eventd.core.resources import Queue
from eventd.core.units import END_OF_TIME_MS, shorten
from eventd.runtime.envelopes import random_ids
from eventd.service.long_polls import LongPolls
from eventd.store.queues import Change, Changed, QueueCounts, Sent

__all__ = ["Changed", "QueueCounts", "QueueService", "Received", "Sent"]

NO_MAX_RECEIVES = 2**62
SPENT_PAGES = 50  # After moving so many to a dead-letter queue, a receive gives up for now.
_DELETION_WAIT_S = 0.2

log = structlog.get_logger()


class Received(NamedTuple):
    message: Message
    receipt: Receipt


class QueueService:
    def __init__(self, context: Context) -> None:
        self.polls = LongPolls(context)
        self._context = context
        self._store = context.store.queues
        self._purging: set[asyncio.Future[int]] = set()
        self._new_id = random_ids().__next__

    def get(self, name: str) -> Queue:
        queues = self._context.catalog.queues
        if name not in queues:
            raise NotFound(f"there is no queue {shorten(name)!r}{suggestion(name, queues)}")
        return queues[name]

    async def send(
        self, queue: Queue, given: Sequence[tuple[Content, int | None] | MessageRefused]
    ) -> list[Sent | MessageRefused]:
        """Each comes with its delay, and is refused by itself. Raises TryLater."""
        now_ms, drafts = self._context.clock.now_ms(), list[NewMessage | MessageRefused]()
        for each in given:
            try:
                if isinstance(each, MessageRefused):
                    raise each
                drafts.append(
                    queue_messages.checked(queue, self._new_id(), each[0], now_ms, each[1])
                )
            except MessageRefused as refusal:
                drafts.append(refusal.with_traceback(None))
        messages = [each for each in drafts if isinstance(each, NewMessage)]
        sent = iter(await asyncio.shield(self._store.send(messages, now_ms)) if messages else ())
        return [each if isinstance(each, MessageRefused) else next(sent) for each in drafts]

    async def receive(
        self, queue: Queue, limit: int, wait_ms: int | None, visibility_ms: int | None
    ) -> list[Received]:
        """None stands for the queue's own setting. Cancelled, it takes no message."""
        hidden_ms = queue.visibility_ms if visibility_ms is None else visibility_ms
        wait_s = (queue.wait_ms if wait_ms is None else wait_ms) / 1000
        return await self.polls.take(
            queue.id, partial(self._receive, queue, limit, hidden_ms), wait_s
        )

    async def receive_again(
        self, queue: Queue, earlier: Sequence[Received], visibility_ms: int | None
    ) -> list[Received] | None:
        """The same messages, hidden afresh; or None if any has been deleted or changed since."""
        was = [(x.message.seq, x.message.receives, x.message.visible_ms) for x in earlier]
        found = await self._store.read([seq for seq, _, _ in was])
        if [(each.seq, each.receives, each.visible_ms) for each in found] != was:
            return None
        hidden_ms = queue.visibility_ms if visibility_ms is None else visibility_ms
        until_ms = self._context.clock.now_ms() + hidden_ms
        changes = [Change(each.seq, until_ms, each.receives) for each in found]
        if set(await self._store.change(queue.id, changes)) != {Changed.DONE}:
            return None
        pairs = zip(found, earlier, strict=True)
        return [Received(each._replace(visible_ms=until_ms), old.receipt) for each, old in pairs]

    async def delete(self, queue: Queue, receipts: Sequence[Receipt]) -> list[Changed]:
        """A FIFO queue refuses a lapsed receipt, which could break another consumer's order."""
        now_ms = self._context.clock.now_ms()
        changes = [
            Change(each.seq, None, each.receives, now_ms) if queue.is_fifo else Change(each.seq)
            for each in receipts
        ]
        return await self._change(queue, changes)

    async def hide(
        self, queue: Queue, wanted: Sequence[tuple[Receipt, int]], *, only_latest: bool
    ) -> list[Changed]:
        """Each for so many milliseconds from now. `only_latest` refuses an earlier receive's."""
        now_ms = self._context.clock.now_ms()
        changes = [
            Change(receipt.seq, now_ms + hidden_ms, receipt.receives if only_latest else None)
            for receipt, hidden_ms in wanted
        ]
        return await self._change(queue, changes)

    async def peek(self, queue: Queue, after: tuple[int, int], limit: int) -> list[Message]:
        return await self._store.peek(queue.id, after, limit)

    async def counts(self, queues: Sequence[Queue]) -> list[QueueCounts]:
        ids, now_ms = [queue.id for queue in queues], self._context.clock.now_ms()
        found = await self._store.counts(ids, now_ms) if ids else {}
        return [found.get(each, QueueCounts()) for each in ids]

    async def purge(self, queue: Queue) -> int:
        """Returns how many went. Once begun it goes on, whatever becomes of the caller."""
        return await asyncio.shield(self._purge(queue))

    async def purge_deleted(self, queue: Queue) -> None:
        """A deep one is emptied in the background, so that other edits need not wait for it."""
        self._purging.add(task := asyncio.ensure_future(self._purge(queue)))
        task.add_done_callback(self._purging.discard)
        await asyncio.wait([task], timeout=_DELETION_WAIT_S)

    async def _purge(self, queue: Queue) -> int:
        began_ms, purged, has_more = self._context.clock.now_ms(), 0, True
        found = await self._store.counts([queue.id], END_OF_TIME_MS)  # So no hidden one is read.
        counts = found.get(queue.id, QueueCounts())
        while has_more:  # Past the first count only keys go, or senders could keep it going.
            through_ms = END_OF_TIME_MS if purged < counts.size else -1
            ids, has_more = await self._store.remove(
                queue.id, through_ms, began_ms, is_expiry=False
            )
            purged += len(ids)
        if queue.id not in {each.id for each in self._context.catalog.queues.values()}:
            await self._store.forget(queue.id)
        if purged:
            log.info("queue purged", queue=queue.name, messages=purged)
        return purged

    async def _change(self, queue: Queue, changes: list[Change]) -> list[Changed]:
        return await asyncio.shield(self._store.change(queue.id, changes)) if changes else []

    async def _receive(self, queue: Queue, limit: int, hidden_ms: int) -> list[Received]:
        taking = asyncio.ensure_future(self._take(queue, limit, hidden_ms))
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            taking.add_done_callback(partial(self._give_back, queue))
            raise

    def _give_back(self, queue: Queue, taking: asyncio.Future[list[Received]]) -> None:
        if not taking.cancelled() and taking.exception() is None and taking.result():
            changes = [
                Change(receipt.seq, message.sent_ms, receipt.receives, uncount=True)
                for message, receipt in taking.result()
            ]
            self._store.change(queue.id, changes)

    async def _take(self, queue: Queue, limit: int, hidden_ms: int) -> list[Received]:
        """Those received too often go on to the dead-letter queue, and others are taken instead."""
        for _ in range(SPENT_PAGES):
            now_ms = self._context.clock.now_ms()
            found = await self._store.receive(queue.id, limit, now_ms, now_ms + hidden_ms)
            dead_letters, spent = self._spent(queue, found)
            if dead_letters and spent:
                await self._move_spent(queue, dead_letters, spent, now_ms)
            kept = [each for each in found if each not in spent] if spent else found
            if kept or not found:
                return [Received(x, Receipt(queue.id, x.seq, x.receives, now_ms)) for x in kept]
        return []

    def _spent(self, queue: Queue, found: list[Message]) -> tuple[Queue | None, list[Message]]:
        """The dead-letter queue, and those that are to move there."""
        catalog = self._context.catalog
        latest = catalog.queues.get(queue.name)  # It may have been edited during a long poll.
        queue = latest if latest and latest.id == queue.id else queue
        to, most = catalog.dead_letter_queue_of(queue), queue.max_receives or NO_MAX_RECEIVES
        if to is None or not (spent := [each for each in found if each.receives > most]):
            return None, []
        # A message keeps its count. In a ring, one that every queue would pass on must stay.
        onward: Queue | None = to
        seen, ring_most = set(), most
        while onward is not None and onward.id not in seen:
            if onward.id == queue.id:
                return to, [each for each in spent if each.receives <= ring_most]
            seen.add(onward.id)
            ring_most = max(ring_most, onward.max_receives or NO_MAX_RECEIVES)
            onward = catalog.dead_letter_queue_of(onward)
        return to, spent

    async def _move_spent(self, queue: Queue, to: Queue, spent: list[Message], now_ms: int) -> None:
        changes = []
        for each in spent:
            content = replace(each.content, source=plain(queue.name))
            content = replace(content, dedup_id=each.id) if to.is_fifo else content
            moved = queue_messages.placed(to, each.id, content, now_ms)._replace(
                sent_ms=now_ms if to.is_fifo else each.sent_ms,
                visible_ms=now_ms,
                receives=each.receives - 1,
                first_received_ms=each.first_received_ms,
            )
            changes.append(Change(each.seq, if_receives=each.receives, moved=moved))
        lines = self._context.stats.spent_lines
        for each, changed in zip(spent, await self._store.change(queue.id, changes), strict=True):
            if changed is Changed.DONE and lines.has_room(1, queue.name):
                lines.line(queue=queue.name, message=each.id, to=to.name)
