"""The daemon's sense of time. Timeouts and rate limits do not use it: they are always real."""

import time


class Clock:
    def now_ms(self) -> int:
        """UTC, as the disk holds it."""
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        """What the timing wheel runs on."""
        return time.monotonic_ns() // 1_000_000


class ManualClock(Clock):
    """Stands still until it is set."""

    def __init__(self, now_ms: int) -> None:
        self._now_ms = now_ms

    def now_ms(self) -> int:
        return self._now_ms

    def monotonic_ms(self) -> int:
        return self._now_ms

    def set(self, now_ms: int) -> None:
        self._now_ms = max(self._now_ms, now_ms)
