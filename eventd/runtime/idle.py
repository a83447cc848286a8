"""Who is at work, so that `wait`, the manual clock and shutdown can tell when nobody is."""

import asyncio
from collections.abc import Callable


class Activity:
    """Whoever hands work over marks the taker busy before resting, so there is no false lull."""

    def __init__(self) -> None:
        self.put_off: set[Callable[[], None]] = set()  # Each starts some work that could wait.
        self._busy: set[object] = set()
        self._idle = asyncio.Event()
        self._waiters = 0

    def begin(self, worker: object) -> None:
        self._busy.add(worker)

    def end(self, worker: object) -> None:
        self._busy.discard(worker)
        if not self._busy:
            self._idle.set()

    @property
    def is_awaited(self) -> bool:
        """If so, work that could be put off should not be."""
        return self._waiters > 0

    async def idle(self) -> None:
        self._waiters += 1
        try:
            while self.put_off:
                self.put_off.pop()()
            while self._busy:
                self._idle.clear()
                await self._idle.wait()
        finally:
            self._waiters -= 1


class Bell:
    """Wakes one task, which counts as busy from the ring until it next rests. Rings coalesce."""

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._rung = asyncio.Event()

    @property
    def is_rung(self) -> bool:
        return self._rung.is_set()

    def ring(self) -> None:
        self._activity.begin(self)
        self._rung.set()

    async def wait(self, *, resting: bool = True) -> None:
        if self._rung.is_set():
            await asyncio.sleep(0)  # A task that is rung without end must still let others run.
        else:
            if resting:
                self._activity.end(self)
            await self._rung.wait()
        self._rung.clear()

    def close(self) -> None:
        self._activity.end(self)
