"""Threads for one target's blocking calls, so that a call that hangs holds up nothing else."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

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

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._places = asyncio.Semaphore(limit)
        self._idle: list[_Inbox] = []
        self._closed = False

    async def run(self, call: Callable[[], T]) -> T:
        """Cancelled, a call that has begun runs on, and its result is dropped."""
        await self._places.acquire()
        loop = asyncio.get_running_loop()
        try:
            inbox = self._idle.pop() if self._idle else self._start(loop)
        except RuntimeError as error:
            self._places.release()
            raise OSError("cannot start a thread") from error
        future: asyncio.Future[T] = loop.create_future()
        inbox.put((call, future))
        return await future

    async def close(self, last_call: Callable[[], object] | None = None) -> None:
        """Wait briefly for abandoned calls, then for `last_call`. What still hangs is left."""
        if self._closed:
            return
        try:
            with suppress(OSError):
                async with asyncio.timeout(CLOSE_WAIT_S):
                    for _ in range(self._limit):
                        await self._places.acquire()
                    if last_call is not None:
                        self._places.release()
                        await self.run(last_call)
        finally:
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
        if self._closed:
            inbox.put(None)
        else:
            self._idle.append(inbox)
        self._places.release()
        if future.cancelled():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
