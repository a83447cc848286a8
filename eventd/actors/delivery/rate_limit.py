"""Waits that go by the real time, even under a manual clock: a rate, a gathering, a shortage."""

import asyncio
import time
from collections.abc import Callable

from eventd.core.retry import Pacer
from eventd.runtime.idle import IdleTracker

LONGEST_WAIT_S = 1.0  # An edit or a pause should not leave the actor looking busy for longer.


class RateLimit:
    def __init__(self, idle: IdleTracker, wake: Callable[[], None]) -> None:
        self._idle = idle
        self._wake = wake
        self._pacer: Pacer | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._gather_until_s = self._hold_until_s = 0.0

    @property
    def is_waiting(self) -> bool:
        return self._timer is not None

    @property
    def is_spent(self) -> bool:
        """Whether a new actor, knowing nothing of what was sent, would go too fast."""
        return self._pacer is not None and self._pacer.wait_s(time.monotonic()) > 0

    def set_rates(self, *rates: float | None) -> None:
        rate = min((rate for rate in rates if rate is not None), default=None)
        if rate is None:
            self._pacer = None
        elif self._pacer is None or self._pacer.rate != rate:
            self._pacer = Pacer(rate)

    def allowance(self, wanted: int) -> int:
        """How many may be sent now. If none, `wake` is called when that may have changed."""
        now_s = time.monotonic()
        if now_s < self._hold_until_s:
            self._wake_in(self._hold_until_s - now_s)
            return 0
        if now_s < self._gather_until_s and not self._idle.is_awaited:
            self._wake_in(self._gather_until_s - now_s)
            self._idle.deferred.add(self.end_wait)
            return 0
        if self._pacer is None:
            return wanted
        count = min(wanted, self._pacer.allowance(now_s))
        if not count:
            self._wake_in(self._pacer.wait_s(now_s))
        return count

    def spend(self, count: int) -> None:
        if self._pacer is not None:
            self._pacer.spend(count, time.monotonic())

    def gather_for(self, seconds: float) -> None:
        """Let the next send fill up, unless someone is waiting for the daemon to be idle."""
        self._gather_until_s = time.monotonic() + seconds

    def hold_for(self, seconds: float) -> None:
        self._hold_until_s = time.monotonic() + seconds

    def end_wait(self) -> None:
        self._idle.deferred.discard(self.end_wait)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            self._wake()

    def _wake_in(self, wait_s: float) -> None:
        if self._timer is None:
            wait_s = min(wait_s + 0.001, LONGEST_WAIT_S)
            self._timer = asyncio.get_running_loop().call_later(wait_s, self.end_wait)
