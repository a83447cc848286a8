"""Consumers that wait for a message. They are woken by notices and a timer, and never poll."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from eventd.actors.context import Context, Timer
from eventd.actors.messages import TimerFired, Wakeup
from eventd.runtime.mailbox import Mailbox
from eventd.store.notices import Missed, QueueChanged

T = TypeVar("T")
_WAKEUP = Wakeup()


class _Line:
    """Only the first in line looks at the store, so one message does not wake a thousand."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.length = 0
        self.inbox: Mailbox[Any] | None = None  # The first one's.

    def wake(self) -> None:
        if self.inbox is not None:
            self.inbox.merge(_WAKEUP)


class LongPolls:
    """A watcher of `QueueChanged`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: dict[str, _Line] = {}

    def offer(self, message: QueueChanged) -> bool:
        if line := self._lines.get(message.queue):
            line.wake()
        return True

    def merge(self, message: Missed) -> None:
        for line in self._lines.values():
            line.wake()

    async def take(
        self, queue: str, receive: Callable[[], Awaitable[list[T]]], wait_s: float
    ) -> list[T]:
        """What `receive` gives, as soon as it gives anything. The wait is on the real clock."""
        if await self._visible_in_ms(queue) == 0 and (found := await receive()):
            return found
        if not wait_s:
            return []
        line = self._lines.setdefault(queue, _Line())
        line.length += 1
        try:
            return await self._take_in_turn(queue, line, receive, wait_s)
        except TimeoutError:
            return []
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[queue]

    async def _take_in_turn(
        self, queue: str, line: _Line, receive: Callable[[], Awaitable[list[T]]], wait_s: float
    ) -> list[T]:
        ends_s = asyncio.get_running_loop().time() + wait_s
        async with asyncio.timeout_at(ends_s):
            await line.turn.acquire()
        inbox = line.inbox = Mailbox(1, self._context.idle)
        timer = Timer(self._context, inbox)
        try:
            while True:
                now_ms = self._context.clock.now_ms()
                if (wait_ms := await self._visible_in_ms(queue, now_ms)) == 0:
                    if found := await receive():  # The deadline must not cut this short.
                        return found
                    inbox.merge(_WAKEUP)  # Someone else had it.
                timer.set(now_ms + wait_ms if wait_ms else None)
                async with asyncio.timeout_at(ends_s):
                    if TimerFired() in await inbox.receive():
                        timer.note_fired()
        finally:
            timer.set(None)
            inbox.close()
            line.inbox = None
            line.turn.release()

    async def _visible_in_ms(self, queue: str, now_ms: int | None = None) -> int | None:
        """A read, so that a receive from an empty queue costs no sync."""
        visible_ms = await self._context.store.queues.next_visible_ms(queue)
        now_ms = self._context.clock.now_ms() if now_ms is None else now_ms
        return None if visible_ms is None else max(0, visible_ms - now_ms)
