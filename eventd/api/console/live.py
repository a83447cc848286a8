"""Keeping open pages up to date, at a bounded cost to the pipeline.

One task serves them all, and only while one is open. After each round it rests for forty times
the CPU that the round took, so more pages or more targets mean rarer updates, not more work.
"""

import asyncio
import time
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from eventd.api.console.charts import WINDOW_S, Chart, Point, charts
from eventd.api.console.visit import Visit
from eventd.api.rest.front import refusal_for
from eventd.core.errors import LimitExceeded

MAX_STREAMS = 32
MAX_STREAMS_OF_A_SESSION = 8
INTERVAL_S = 1.0
REST_PER_CPU = 40
REST_PER_WAIT = 10  # A cluster's database does its part while the round waits.
MAX_REST_FOR_WAITS_S = 10.0
_JUST_READ = "1m"  # The round's own reading is younger.


class Stream:
    """A slow reader skips to the latest."""

    def __init__(self, visit: Visit, render: Callable[[], Awaitable[str]]) -> None:
        self.visit = visit
        self.has_news = asyncio.Event()
        self.problem: str | None = None
        self._render = render
        self._html = self._unsent = ""

    def take(self) -> str | None:
        """The live part, if it has changed."""
        self.has_news.clear()
        html, self._unsent = self._unsent, ""
        return html or None

    async def update(self) -> None:
        self.visit.max_age = _JUST_READ
        try:
            html, self.problem = await self._render(), None
        except Exception as error:
            self.fail(error)
            return
        if html != self._html:
            self._html = self._unsent = html
        self.has_news.set()

    def fail(self, error: Exception) -> None:
        self.problem = str(refusal_for(error).body["message"])
        self.has_news.set()


class Sampler:
    def __init__(self) -> None:
        self._points: deque[Point] = deque(maxlen=int(WINDOW_S / INTERVAL_S) + 1)
        self.interval_s = INTERVAL_S
        self._streams: list[Stream] = []
        self._task: asyncio.Task[None] | None = None
        self._next_s = 0.0  # It outlasts the task, or each click would cut a rest short.

    @contextmanager
    def serving(self, stream: Stream) -> Iterator[None]:
        session = stream.visit.session
        if (
            sum([each.visit.session == session for each in self._streams])
            >= MAX_STREAMS_OF_A_SESSION
        ):
            raise LimitExceeded(f"this browser has {MAX_STREAMS_OF_A_SESSION} live pages open")
        if len(self._streams) >= MAX_STREAMS:
            raise LimitExceeded(f"{MAX_STREAMS} live pages are open, which is the limit")
        self._streams.append(stream)
        self._task = self._task or asyncio.create_task(self._run())
        try:
            yield
        finally:
            self._streams.remove(stream)

    def charts(self) -> list[Chart]:
        return charts(self._points, time.monotonic())

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(self._next_s - time.monotonic())
            if not self._streams:
                self._task = None
                return
            began_s = time.monotonic()
            cpu_s = await _cpu_of(self._round())
            took_s = time.monotonic() - began_s
            for_waits_s = min(REST_PER_WAIT * took_s, MAX_REST_FOR_WAITS_S)
            self.interval_s = max(INTERVAL_S, took_s + max(REST_PER_CPU * cpu_s, for_waits_s))
            self._next_s = began_s + self.interval_s

    async def _round(self) -> None:
        streams = list(self._streams)
        try:
            now = await streams[0].visit.call("overview")
            self._points.append(Point.of(now, time.monotonic()))
        except Exception as error:
            streams.pop(0).fail(error)
        for stream in streams:
            await stream.update()
            await asyncio.sleep(0)


@types.coroutine
def _cpu_of(work: Coroutine[Any, Any, None]) -> Generator[Any, None, float]:
    """Run it, and add up only its own steps: others run while it waits."""
    used_s, error = 0.0, None
    while True:
        began_s = time.thread_time()
        try:
            awaited = work.send(None) if error is None else work.throw(error)
        except StopIteration:
            return used_s + time.thread_time() - began_s
        used_s, error = used_s + time.thread_time() - began_s, None
        try:
            yield awaited
        except BaseException as thrown:
            error = thrown
