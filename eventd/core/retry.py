"""The arithmetic of waiting: backoff, ageing around pauses, and rates."""

from bisect import bisect_right

DEFAULT_MAX_RETRIES = 185
DEFAULT_MAX_AGE_MS = 24 * 3_600_000
MAX_PAUSES = 64


def backoff_ms(attempts: int, first_ms: int, max_ms: int, jitter: float) -> int:
    """The wait after `attempts` failures: anywhere up to a ceiling that doubles each time."""
    ceiling_ms = min(max_ms, first_ms << min(attempts - 1, 48))
    return max(1, round(ceiling_ms * jitter))


Pauses = tuple[tuple[int, int], ...]
"""When a target was paused and resumed, oldest first. Events do not age in between."""


def expires_ms(age_start_ms: int, max_age_ms: int, pauses: Pauses) -> int:
    deadline_ms = age_start_ms + max_age_ms
    for start_ms, end_ms in pauses:
        if start_ms < deadline_ms and end_ms > age_start_ms:
            deadline_ms += end_ms - max(start_ms, age_start_ms)
    return deadline_ms


def expired_through_ms(now_ms: int, max_age_ms: int, pauses: Pauses) -> int:
    """The latest start of an age that has run out by now."""
    starts = range(max(0, now_ms - max_age_ms + 1))
    return bisect_right(starts, now_ms, key=lambda ms: expires_ms(ms, max_age_ms, pauses)) - 1


def with_pause(pauses: Pauses, start_ms: int, end_ms: int) -> Pauses:
    """Past the limit, the two oldest merge, which can only make an event live longer."""
    if len(pauses) >= MAX_PAUSES:
        pauses = ((pauses[0][0], pauses[1][1]), *pauses[2:])
    return (*pauses, (start_ms, max(start_ms, end_ms)))


class Pacer:
    """Spaces work to `rate` a second. No burst is more than a twentieth of a second's worth."""

    BURST_S = 0.05

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._next_s: float | None = None

    def wait_s(self, now_s: float) -> float:
        return 0.0 if self._next_s is None else max(0.0, self._next_s - now_s)

    def allowance(self, now_s: float) -> int:
        if self._next_s is None:
            return 1
        if now_s < self._next_s:
            return 0
        return 1 + int(min(now_s - self._next_s, self.BURST_S) * self.rate)

    def spend(self, count: int, now_s: float) -> None:
        # Lateness within the burst is made up, or coarse timers would hold the rate down.
        late = self._next_s is None or now_s - self._next_s > self.BURST_S + 1 / self.rate
        start_s = now_s if late or self._next_s is None else self._next_s
        self._next_s = max(start_s, now_s - self.BURST_S) + count / self.rate
