"""Waits that a target takes by choice: to keep to its rate, or to gather a larger write.

They go by the real time, even under a manual clock.
"""

import asyncio
import time
from collections.abc import Callable

from eventd.core.retry import Pacer
from eventd.runtime.idle import Activity

LONGEST_WAIT_S = 1.0  # An edit or a pause should not leave the actor looking busy for longer.


class Throttle:
    def __init__(self, activity: Activity, wake: Callable[[], None]) -> None:
        self._activity = activity
        self._wake = wake
        self._pacer: Pacer | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._gather_until_s = 0.0

    @property
    def is_waiting(self) -> bool:
        return self._timer is not None

    def allowance(self, wanted: int, rate: float | None) -> int:
        """How many may be sent now. If none, `wake` is called when that may have changed."""
        now_s = time.monotonic()
        if now_s < self._gather_until_s and not self._activity.is_awaited:
            self._wake_in(self._gather_until_s - now_s)
            self._activity.put_off.add(self._end_wait)
            return 0
        if rate is None:
            self._pacer = None
            return wanted
        if self._pacer is None or self._pacer.rate != rate:
            self._pacer = Pacer(rate)
        count = min(wanted, self._pacer.allowance(now_s))
        if not count:
            self._wake_in(self._pacer.wait_s(now_s))
        return count

    def spend(self, count: int) -> None:
        if self._pacer is not None:
            self._pacer.spend(count, time.monotonic())

    def gather_for(self, seconds: float) -> None:
        self._gather_until_s = time.monotonic() + seconds

    def _wake_in(self, wait_s: float) -> None:
        if self._timer is None:
            wait_s = min(wait_s + 0.001, LONGEST_WAIT_S)
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._end_wait)

    def _end_wait(self) -> None:
        self._activity.put_off.discard(self._end_wait)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._wake()
