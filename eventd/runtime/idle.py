"""Who is at work, so that `wait`, the manual clock and shutdown can tell when nobody is."""

import asyncio
from collections.abc import Callable


class IdleTracker:
    """Whoever hands work over marks the taker busy before resting, so there is no false lull."""

    def __init__(self) -> None:
        self.deferred: set[Callable[[], None]] = set()  # Each starts some work that could wait.
        self.is_awaited = False  # If so, work that could be deferred should not be.
        self._busy: set[object] = set()
        self._idle = asyncio.Event()
        self._waiters = 0

    def begin(self, worker: object) -> None:
        self._busy.add(worker)

    def end(self, worker: object) -> None:
        self._busy.discard(worker)
        if self.is_awaited and not self._busy:
            self._idle.set()

    async def wait(self) -> None:
        self._waiters += 1
        self.is_awaited = True
        try:
            while self.deferred:
                self.deferred.pop()()
            while self._busy:
                self._idle.clear()
                await self._idle.wait()
        finally:
            self._waiters -= 1
            self.is_awaited = self._waiters > 0
