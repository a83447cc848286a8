"""Threads for one target's blocking calls, so that a call that hangs holds up nothing else."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeAlias, TypeVar

from eventd.targets.error_chain import drop_tracebacks

T = TypeVar("T")
IDLE_S = 60.0
CLOSE_WAIT_S = 1.0

_Inbox: TypeAlias = queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]


class Workers:
    """At most `limit` threads, started on demand and ended when idle.

    The standard pool would not do: the interpreter waits for its threads at exit, and calls
    that were given up on pile up in its queue. Here an abandoned call keeps its place until it
    returns, and callers wait for a place on the event loop, where they can time out.
    """

    def __init__(self, name: str, limit: int, *, keep_threads: bool = True) -> None:
        """Without `keep_threads`, each ends with its call, which suits calls that are rare."""
        self._name = name
        self._limit = limit
        self._places = asyncio.Semaphore(limit)
        self._idle: list[_Inbox] = []
        self._running = 0
        self._keep_threads = keep_threads
        self._closed = False

    async def run(self, call: Callable[[], T]) -> T:
        """Cancelled, a call that has begun runs on, and its result is dropped."""
        await self._places.acquire()
        self._closed = False
        loop = asyncio.get_running_loop()
        try:
            inbox = self._idle.pop() if self._idle else self._start(loop)
        except (RuntimeError, MemoryError) as error:
            self._places.release()
            raise OSError("cannot start a thread") from error
        future: asyncio.Future[T] = loop.create_future()
        self._running += 1
        inbox.put((call, future))
        return await future

    async def close(self) -> None:
        """Wait briefly for abandoned calls. One that still hangs keeps its thread and its place.

        A later `run` starts threads again.
        """
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_WAIT_S), AsyncExitStack() as places:
                    for _ in range(self._limit if self._running else 0):
                        await places.enter_async_context(self._places)
        finally:
            self.end_threads()

    def end_threads(self) -> None:
        """The idle ones at once, and the others as their calls return."""
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _start(self, loop: asyncio.AbstractEventLoop) -> _Inbox:
        inbox: _Inbox = queue.SimpleQueue()
        threading.Thread(
            target=self._serve, args=(loop, inbox), name=f"target {self._name}", daemon=True
        ).start()
        return inbox

    def _serve(self, loop: asyncio.AbstractEventLoop, inbox: _Inbox) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while self._serve_one(loop, inbox):
                pass

    def _serve_one(self, loop: asyncio.AbstractEventLoop, inbox: _Inbox) -> bool:
        try:
            job = inbox.get(timeout=IDLE_S)
        except queue.Empty:
            loop.call_soon_threadsafe(self._retire, inbox)
            return True
        if job is None:
            return False
        call, future = job
        try:
            result, error = call(), None
        except Exception as raised:
            result, error = None, raised
        loop.call_soon_threadsafe(self._finish, inbox, future, result, error)
        return True

    def _retire(self, inbox: _Inbox) -> None:
        if inbox in self._idle:
            self._idle.remove(inbox)
            inbox.put(None)

    def _finish(
        self, inbox: _Inbox, future: asyncio.Future[Any], result: object, error: Exception | None
    ) -> None:
        if self._closed or not self._keep_threads:
            inbox.put(None)
        else:
            self._idle.append(inbox)
        self._running -= 1
        self._places.release()
        if future.cancelled():
            if error is not None:
                drop_tracebacks(error)
        elif error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
