"""Deletes messages that outlive their retention or their queue, and old deduplication keys."""

from typing import Any

import structlog

from eventd.actors.context import Context, Timer
from eventd.actors.messages import TargetsEdited, TimerFired, Wakeup
from eventd.core.queue_messages import DEDUP_WINDOW_MS
from eventd.core.resources import FILE_QUEUE, MAX_RETENTION_MS, MIN_RETENTION_MS, Queue
from eventd.core.units import END_OF_TIME_MS
from eventd.runtime.mailbox import Mailbox
from eventd.store.catalog import Snapshot
from eventd.store.notices import Missed, QueueChanged, Rebalanced

SHORTEST_REST_MS = 1_000
_WAKEUP = Wakeup()

log = structlog.get_logger()


class QueueRetention:
    """A queue is looked at when its oldest message is due to go, or a minute after one arrives."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._inbox: Mailbox[Any] = context.queue_retention
        self._due_ms: dict[str, int] = {}  # By a queue's id.
        self._looking_soon: set[str] = set()
        self._warned: set[str] = set()
        self._retentions: set[tuple[str, int]] = set()

    def offer(self, message: QueueChanged) -> bool:
        """It comes at every send, so it does little."""
        if message.queue not in self._looking_soon and self._context.is_leader:
            self._looking_soon.add(message.queue)
            soon_ms = self._context.clock.now_ms() + MIN_RETENTION_MS
            self._due_ms[message.queue] = min(soon_ms, self._due_ms.get(message.queue, soon_ms))
            self._inbox.merge(_WAKEUP)
        return True

    def merge(self, message: Missed) -> None:
        self._inbox.merge(message)

    async def run(self) -> None:
        context, inbox = self._context, self._inbox
        timer = Timer(context, inbox)
        with context.store.watch(self, QueueChanged), context.store.watch(inbox, Rebalanced):
            inbox.merge(Missed())
            while True:
                kinds = set(map(type, await inbox.receive()))
                if TimerFired in kinds:
                    timer.note_fired()
                if kinds - {TimerFired, Wakeup}:
                    self._note_edits()
                if not context.is_leader:
                    self._due_ms, self._looking_soon = {}, set()
                elif kinds - {TimerFired, Wakeup, TargetsEdited}:  # Notices have been missed.
                    await self._look_at(None)
                elif due := [q for q, ms in self._due_ms.items() if ms <= context.clock.now_ms()]:
                    await self._look_at(due)
                timer.set(min(self._due_ms.values(), default=None))

    def _note_edits(self) -> None:
        """Only those that came, went or changed their retention are looked at."""
        latest = {(each.id, each.retention_ms) for each in self._context.catalog.queues.values()}
        later_ms = self._context.clock.now_ms() + MIN_RETENTION_MS  # Its deleter empties it first.
        for queue_id, _ in self._retentions - latest:
            self._due_ms[queue_id] = 0 if queue_id.startswith(FILE_QUEUE) else later_ms
        self._due_ms |= {queue_id: 0 for queue_id, _ in latest - self._retentions}
        self._retentions = latest

    async def _look_at(self, ids: list[str] | None) -> None:
        context, store = self._context, self._context.store.queues
        for each in list(self._due_ms) if ids is None else ids:
            self._looking_soon.discard(each)
            del self._due_ms[each]
        # Counted as at the end of time, when nothing is hidden, so that no hidden one is read.
        found = await store.counts(ids, END_OF_TIME_MS)
        queues = {queue.id: queue for queue in context.catalog.queues.values()}
        unknown = {each for each in found if each not in queues and not each.startswith(FILE_QUEUE)}
        for queue_id in await self._deleted(unknown):
            await self._clear(queue_id)
            del found[queue_id]
        for queue_id, counts in found.items():
            queue, now_ms = queues.get(queue_id), context.clock.now_ms()
            name = queue.name if queue else queue_id.removeprefix(FILE_QUEUE)
            if queue is None and counts.size:
                self._warn_of_removed(queue_id, name, counts.size)
            retention_ms = queue.retention_ms if queue else MAX_RETENTION_MS
            ages = [(counts.oldest_ms, retention_ms), (counts.oldest_key_ms, DEDUP_WINDOW_MS)]
            if not (ends_ms := [since + kept for since, kept in ages if since is not None]):
                continue
            due_ms = min(ends_ms)
            if due_ms <= now_ms:
                await self._expire(queue_id, name, now_ms - retention_ms, now_ms)
                due_ms = now_ms + SHORTEST_REST_MS
            self._due_ms[queue_id] = min(due_ms, self._due_ms.get(queue_id, due_ms))

    async def _deleted(self, ids: set[str]) -> set[str]:
        """The store is asked, since this node's catalog may lack a queue that another just made."""
        if not ids:
            return ids
        stored = await self._context.store.changes_since(None)
        assert isinstance(stored, Snapshot)
        return ids - {each.id for each in stored.resources if isinstance(each, Queue)}

    async def _clear(self, queue_id: str) -> None:
        """A crash cut its deletion short, or a send was under way."""
        store, cleared, has_more = self._context.store.queues, 0, True
        while has_more:
            ids, has_more = await store.remove(
                queue_id, END_OF_TIME_MS, END_OF_TIME_MS, is_expiry=False
            )
            cleared += len(ids)
        await store.forget(queue_id)
        if cleared:
            log.info("removed what was left of a deleted queue", messages=cleared)

    async def _expire(self, queue_id: str, name: str, through_ms: int, now_ms: int) -> None:
        lines, has_more = self._context.stats.expired_lines, True
        while has_more:
            ids, has_more = await self._context.store.queues.remove(
                queue_id, through_ms, now_ms - DEDUP_WINDOW_MS, is_expiry=True
            )
            for each in ids if ids and lines.has_room(len(ids), name) else ():
                lines.line(queue=name, message=each)

    def _warn_of_removed(self, queue_id: str, name: str, messages: int) -> None:
        if queue_id.startswith(FILE_QUEUE) and queue_id not in self._warned:
            self._warned.add(queue_id)
            words = (
                "a queue has left the file; its messages stay for 14 days, in case it comes back"
            )
            log.warning(words, queue=name, messages=messages)
