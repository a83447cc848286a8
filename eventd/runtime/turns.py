"""The event loop's time, which everything shares."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import TypeVar

SLICE_S = 0.01  # The longest that any one piece of work means to hold the loop.
UNITS_PER_PASS = 64  # A unit is about the cost of starting one attempt.
UNIT_S = 0.0005
_WOKEN_PER_PASS = 16
BACKGROUND_SLICE_S = 0.0002
_EMPTY_PASS_S = 0.00002  # A pass of the loop that takes longer has done work for someone.
_PASSES_GIVEN = 8
_REST_S = 0.001  # The shortest timer that the loop has.

T = TypeVar("T")


class Turns:
    """Lets only so many delivery actors work before the loop looks at its sockets again.

    Without it, one event for a thousand targets would have them all run back to back.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._left = UNITS_PER_PASS
        self._is_refilling = False
        self._lines: tuple[deque[asyncio.Future[None]], ...] = (deque(), deque())
        self._put_off = [0, 0]  # At the head of each line: woken in this pass, but too late.
        self._passes = 0

    @property
    def is_free(self) -> bool:
        return self._left > 0 and not self._is_refilling

    @property
    def waiting(self) -> int:
        return sum(map(len, self._lines))

    async def wait(self, *, is_healthy: bool) -> None:
        """Healthy targets have a line of their own, so a crowd of failing ones cannot bury them."""
        line = self._lines[is_healthy]
        line.append(turn := self._loop.create_future())
        self._refill_soon()
        await turn
        while self._left <= 0:  # Those woken before it used the pass up. It keeps its place.
            line.insert(self._put_off[is_healthy], turn := self._loop.create_future())
            self._put_off[is_healthy] += 1
            self._refill_soon()
            await turn

    def spend(self, units: int, seconds: float) -> None:
        self._left -= units + int(seconds / UNIT_S)

    def _refill_soon(self) -> None:
        if not self._is_refilling:
            self._is_refilling = True
            self._loop.call_soon(self._refill)

    def _refill(self) -> None:
        self._left, self._is_refilling = UNITS_PER_PASS, False
        self._put_off, self._passes = [0, 0], self._passes + 1
        for line in self._lines if self._passes % 2 else reversed(self._lines):
            for _ in range(min(len(line), _WOKEN_PER_PASS)):
                if not (turn := line.popleft()).done():
                    turn.set_result(None)
        if any(self._lines):
            self._refill_soon()


class Background:
    """For long reading that senders should hardly notice.

    An acknowledgement takes several passes of the loop, and a slice between each two would add up.
    So after each slice it waits for the loop to fall idle. On a busy loop its slices grow instead,
    which leaves it about a fifth of the time.

    While `is_syncing` it rests besides, or the thread that commits would seldom win the GIL.
    """

    def __init__(self, is_syncing: Callable[[], bool] = lambda: False) -> None:
        self._is_syncing = is_syncing
        self._ends_s = time.perf_counter() + BACKGROUND_SLICE_S

    def is_over(self) -> bool:
        return time.perf_counter() > self._ends_s

    async def give_way(self) -> None:
        """If its slice is over."""
        began_s = now_s = time.perf_counter()
        if now_s <= self._ends_s:
            return
        for _ in range(_PASSES_GIVEN):
            await asyncio.sleep(0)
            before_s, now_s = now_s, time.perf_counter()
            if now_s - before_s < _EMPTY_PASS_S:
                break
        if self._is_syncing():
            await asyncio.sleep(_REST_S)
            now_s = time.perf_counter()
        self._ends_s = now_s + min(SLICE_S, max(BACKGROUND_SLICE_S, (now_s - began_s) / 4))


class Slices:
    """For a long loop in a coroutine: `await slices.pause()` lets others run now and then."""

    def __init__(self) -> None:
        self._ends_s = time.perf_counter() + SLICE_S

    async def pause(self) -> None:
        if time.perf_counter() > self._ends_s:
            await asyncio.sleep(0)
            self._ends_s = time.perf_counter() + SLICE_S


async def finish(steps: Generator[None, None, T], pause: Callable[[], Awaitable[None]]) -> T:
    """What a job that is cut into steps returns, with a pause after each step."""
    while True:
        try:
            next(steps)
        except StopIteration as ended:
            result: T = ended.value
            return result
        await pause()
