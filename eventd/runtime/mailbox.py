"""An actor's bounded inbox.

There are four ways in, and only the first ever waits:

    send    waits while the mailbox is full
    offer   is dropped when the mailbox is full
    merge   replaces any waiting message with the same key, so keys bound these
    reply   always fits: it answers something the owner asked for, so the owner bounds these
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

from eventd.runtime.idle import IdleTracker

M = TypeVar("M")
T = TypeVar("T")


class Mailbox(Generic[M]):
    """Its owner counts as busy from the start, and whenever it is not waiting for a message."""

    def __init__(self, capacity: int, idle: IdleTracker) -> None:
        self._capacity = capacity
        self._idle = idle
        self._loop = asyncio.get_running_loop()
        self._messages: list[M] = []
        self._merged: dict[object, M] = {}
        self._calls: set[asyncio.Future[Any]] = set()
        self._senders: deque[asyncio.Future[None]] = deque()
        self._receiver: asyncio.Future[None] | None = None
        self._wants_hints = True
        idle.begin(self)

    def __len__(self) -> int:
        return len(self._messages) + len(self._merged)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    async def send(self, message: M) -> None:
        """Cancelled, it has sent nothing."""
        while len(self._messages) >= self._capacity:
            self._senders.append(room := self._loop.create_future())
            await room
        self.reply(message)

    async def ask(self, message_for: "Callable[[asyncio.Future[T]], M]") -> T:
        """Send a message that carries a future, and wait for the owner to resolve that."""
        answer: asyncio.Future[T] = self._loop.create_future()
        answer.add_done_callback(_mark_as_seen)
        await self.send(message_for(answer))
        return await asyncio.shield(answer)

    def offer(self, message: M) -> bool:
        if len(self._messages) >= self._capacity:
            return False
        self.reply(message)
        return True

    def merge(self, message: M, key: Hashable = None) -> None:
        """By default the key is the message's type."""
        self._merged[type(message) if key is None else key] = message
        self._wake()

    def hint(self, message: M) -> None:
        """As `merge`, but an owner that has said it could not act on hints is left asleep."""
        self._merged[type(message)] = message
        if self._wants_hints:
            self._wake()

    def reply(self, message: M) -> None:
        self._messages.append(message)
        self._wake()

    def call(
        self, work: Awaitable[T], message_for: "Callable[[asyncio.Future[T]], M]"
    ) -> "asyncio.Future[T]":
        """Run something slow beside the owner. Its end, in any way, comes back as a message."""

        def ended(future: asyncio.Future[T]) -> None:
            _mark_as_seen(future)
            if future in self._calls:
                self._calls.remove(future)
                self.reply(message_for(future))

        future = asyncio.ensure_future(work, loop=self._loop)
        self._calls.add(future)
        future.add_done_callback(ended)
        return future

    async def receive(self, *, busy: bool = False, wants_hints: bool = True) -> list[M]:
        """All that is waiting, one message at least. `busy` says that work goes on meanwhile."""
        if self._messages or self._merged:
            await asyncio.sleep(0)  # An actor that always has messages must still let others run.
        else:
            if not busy and not self._calls:
                self._idle.end(self)
            self._wants_hints = wants_hints
            self._receiver = self._loop.create_future()
            await self._receiver
        messages, self._messages = self._messages, []
        if self._merged:
            messages += self._merged.values()
            self._merged.clear()
        while self._senders:
            if not (room := self._senders.popleft()).done():
                room.set_result(None)
        return messages

    def close(self) -> None:
        """Cancel the calls under way. Messages that come later are never read."""
        calls, self._calls, self._receiver = self._calls, set(), None
        for future in calls:
            future.cancel()
        self._idle.end(self)

    def _wake(self) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver is not None and not receiver.done():
            self._idle.begin(self)
            receiver.set_result(None)


def _mark_as_seen(future: asyncio.Future[Any]) -> None:
    """asyncio logs an exception that nobody fetched, as when whoever asked has been cancelled."""
    if not future.cancelled():
        future.exception()
