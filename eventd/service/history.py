"""Reading events: those that are stored, those that are arriving, and a copy of everything."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager

from eventd.actors.context import Context
from eventd.core.batch import Batch
from eventd.core.errors import LimitExceeded, NotFound
from eventd.core.units import format_time, shorten
from eventd.store.events import AttemptLog, DeliveryTrace, EventQuery, EventTrace
from eventd.store.notices import EventsAdded, Missed

__all__ = ["AttemptLog", "DeliveryTrace", "EventTrace", "Follower", "HistoryService"]

MAX_BUFFERED_BYTES = 4 * 1024**2
MAX_FOLLOWERS = 16
_LOGS_TOGETHER = 1_000
_DELIVERY_BYTES = 8  # What a batch holds for each.


class Follower:
    """A reader that falls behind loses events, is told so, and slows nobody."""

    def __init__(self) -> None:
        self._entries: deque[Batch | int] = deque()
        self._size_bytes = 0
        self._filled = asyncio.Event()

    async def next(self) -> Batch | int:
        """A number is a gap of that many events."""
        while not self._entries:
            self._filled.clear()
            await self._filled.wait()
        entry = self._entries.popleft()
        if isinstance(entry, Batch):
            self._size_bytes -= _size_bytes(entry)
        return entry

    def offer(self, message: EventsAdded) -> bool:
        batch = message.batch
        if self._size_bytes < MAX_BUFFERED_BYTES:
            self._entries.append(batch)
            self._size_bytes += _size_bytes(batch)
        elif isinstance(gap := self._entries[-1], int):
            self._entries[-1] = gap + len(batch.bodies)
        else:
            self._entries.append(len(batch.bodies))
        self._filled.set()
        return True

    def merge(self, message: Missed) -> None:
        """The store does not say how many events its lost notices were for."""


class HistoryService:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._followers = 0

    async def trace(self, event_id: str) -> list[EventTrace]:
        """Each stored copy: the delayed ones, then the rest, newest first. Raises NotFound."""
        await self._store.flush()
        if copies := await self._store.trace(event_id):
            return copies
        start_ms = (await self._store.usage()).history_start_ms
        extent = (
            "history is empty" if start_ms is None else f"history starts at {format_time(start_ms)}"
        )
        raise NotFound(f"no event has the id {shorten(event_id)!r}; {extent}")

    async def logs(self, copy: EventTrace) -> list[AttemptLog]:
        """One for each of its deliveries."""
        logs = []
        for start in range(0, len(copy.routed), _LOGS_TOGETHER):
            logs += await self._store.attempts(copy.routed[start : start + _LOGS_TOGETHER])
            await asyncio.sleep(0)
        return logs

    async def archive_size(self, name: str) -> tuple[int, int]:
        """In events and in bytes."""
        extent = await self._store.extent(EventQuery(archive=name))
        return extent.events, extent.size_bytes

    @contextmanager
    def follow(self) -> Iterator[Follower]:
        if self._followers >= MAX_FOLLOWERS:
            raise LimitExceeded(
                f"{MAX_FOLLOWERS} readers are following already, which is the limit"
            )
        follower = Follower()
        self._followers += 1
        try:
            with self._store.watch(follower, EventsAdded):
                yield follower
        finally:
            self._followers -= 1

    def backup(self) -> AsyncGenerator[int | bytes]:
        """The size of a consistent copy of the store, then its bytes."""
        return self._store.backup()


def _size_bytes(batch: Batch) -> int:
    return batch.size_bytes + _DELIVERY_BYTES * sum(map(len, batch.offsets))
