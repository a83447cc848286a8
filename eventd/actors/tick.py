"""The tick actor: every timer in the daemon, on one hierarchical wheel.

Callers speak UTC, as the disk does; the wheel runs on the monotonic clock. When the two move
apart, someone has stepped the system clock (or the machine slept), and every timer is set again.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from eventd.core.wheel import Wheel
from eventd.runtime.clock import Clock, ManualClock
from eventd.runtime.idle import Activity

Callback = Callable[[], None]

STEP_CHECK_MS = 5_000  # Nothing announces a clock step, so no sleep is longer than this.
DRIFT_MS = 5
STEP_MS = 1_000

log = structlog.get_logger()


class TickActor:
    def __init__(self, clock: Clock, activity: Activity) -> None:
        self.step_listeners: list[Callable[[int], None]] = []
        self._clock = clock
        self._activity = activity
        self._wheel = Wheel[Callback](clock.monotonic_ms())
        self._due_ms: dict[Callback, int] = {}
        self._offset_ms = clock.now_ms() - clock.monotonic_ms()
        self._wake = asyncio.Event()
        self._wake_at_ms: int | None = None
        self._advancing = asyncio.Lock()

    def set(self, callback: Callback, due_ms: int | None) -> None:
        """See `Timers`."""
        if due_ms == self._due_ms.get(callback):
            return
        if due_ms is None:
            del self._due_ms[callback]
            self._wheel.cancel(callback)
            return
        self.check_clock()
        self._due_ms[callback] = due_ms
        self._wheel.set(callback, due_ms - self._offset_ms)
        if self._wake_at_ms is None or due_ms - self._offset_ms < self._wake_at_ms:
            self._wake.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            self._fire_due()
            alarm, self._wake_at_ms = None, None
            next_ms = self._wheel.next_due_ms()
            if next_ms is not None and not isinstance(self._clock, ManualClock):
                now_ms = self._clock.monotonic_ms()
                self._wake_at_ms = max(now_ms + 1, min(next_ms, now_ms + STEP_CHECK_MS))
                alarm = loop.call_later((self._wake_at_ms - now_ms) / 1000, self._wake.set)
            await self._wake.wait()
            if alarm is not None:
                alarm.cancel()

    async def settle(self) -> None:
        """Return once nothing is in flight or due."""
        self._fire_due()
        await self._activity.idle()
        while self._fire_due():
            await self._activity.idle()

    async def advance(self, duration_ms: int, store: Callable[[int], Awaitable[None]]) -> None:
        """Move the manual clock, stopping at each due time until its work has settled."""
        clock = self._clock
        assert isinstance(clock, ManualClock)
        async with self._advancing:
            end_ms = clock.now_ms() + duration_ms
            await self.settle()
            while clock.now_ms() < end_ms:
                next_ms = min([end_ms, *self._due_ms.values()])
                await store(next_ms)
                clock.set(next_ms)
                await self.settle()

    def _fire_due(self) -> bool:
        self.check_clock()
        due = self._wheel.advance(self._clock.monotonic_ms())
        for callback in due:
            del self._due_ms[callback]
        for callback in due:
            callback()
        return bool(due)

    def check_clock(self) -> None:
        """See `Timers`."""
        before_ms, now_ms = self._clock.monotonic_ms(), self._clock.now_ms()
        step_ms = now_ms - before_ms - self._offset_ms
        # Being descheduled between the two readings would look like a step.
        if abs(step_ms) <= DRIFT_MS or self._clock.monotonic_ms() - before_ms > DRIFT_MS:
            return
        self._offset_ms += step_ms
        for callback, due_ms in self._due_ms.items():
            self._wheel.set(callback, due_ms - self._offset_ms)
        self._wake.set()
        if abs(step_ms) >= STEP_MS:
            log.warning("the system clock stepped", seconds=round(step_ms / 1000))
            for listener in self.step_listeners:
                listener(step_ms)
