"""Publish events from Python. A call returns once its events are on the daemon's disk."""

import asyncio
import codecs
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeAlias

import msgspec

from eventd.client.events import (
    WINDOW_EVENTS,
    DaemonUnavailable,
    EventsConnection,
    on_the_wire,
    unanswered,
    unreachable,
)
from eventd.client.replies import read_reply
from eventd.config import paths

__all__ = ["AsyncClient", "Client", "DaemonUnavailable", "EventRefused"]

_Event: TypeAlias = Mapping[str, Any] | str | bytes
_Path: TypeAlias = str | os.PathLike[str] | None

# orjson would refuse a Decimal, and an integer of over 64 bits.
_encode = msgspec.json.Encoder(decimal_format="number").encode


class EventRefused(Exception):
    """The daemon refused an event. `code` is the protocol's error, such as "InvalidEvent".

    `results` has an id or an EventRefused for each event of the call, in order.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.results: list[str | Exception] = []

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Client:
    """Connects when first used, and again after a restart. Threads may share one.

    Without `socket_path` it finds the daemon as the commands do. `timeout` is in seconds.
    """

    def __init__(self, socket_path: _Path = None, *, timeout: float | None = 60) -> None:
        self._connection = EventsConnection(Path(socket_path or paths.find_socket()), timeout)
        self._lock = threading.Lock()

    def put(self, event: _Event) -> str:
        """Publish a dict or JSON text, and return the event's id."""
        return self.put_many([event])[0]

    def put_many(self, events: Iterable[_Event]) -> list[str]:
        """Publish in order, pipelined, and return the ids.

        A refusal does not stop the other events: EventRefused is raised at the end.
        """
        windows, connection = _windows(events), self._connection
        replies: list[bytes] = []
        with self._lock, _keeping_results(replies):
            try:
                for window in windows:
                    connection.send(window)
                    for lines in connection.replies(0 if window is windows[-1] else len(window)):
                        replies += lines
            except BaseException:
                connection.close()  # Or the next call would be given this one's replies.
                raise
        return _ids(replies)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Calls from many tasks are pipelined on one connection.

    A cancelled call's events may still be published; other calls are not affected.
    """

    def __init__(self, socket_path: _Path = None, *, timeout: float | None = 60) -> None:
        self._path = Path(socket_path or paths.find_socket())
        self._timeout_s = timeout
        self._connection: _AsyncConnection | None = None
        self._connecting = asyncio.Lock()

    async def put(self, event: _Event) -> str:
        """Publish a dict or JSON text, and return the event's id."""
        return (await self.put_many([event]))[0]

    async def put_many(self, events: Iterable[_Event]) -> list[str]:
        """As `Client.put_many`."""
        replies: list[bytes] = []
        with _keeping_results(replies):
            for window in _windows(events):
                wanted = len(replies) + len(window)
                try:
                    async with asyncio.timeout(self._timeout_s):
                        replies += await (await self._connected()).send(window)
                except TimeoutError:
                    raise unanswered(self._timeout_s) from None
                if len(replies) < wanted:
                    raise unanswered()
        return _ids(replies)

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.transport.abort()
            await connection.lost.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _connected(self) -> "_AsyncConnection":
        async with self._connecting:
            if self._connection is None or not self._connection.is_open():
                loop = asyncio.get_running_loop()
                try:
                    _, self._connection = await loop.create_unix_connection(
                        _AsyncConnection, str(self._path)
                    )
                except OSError as error:
                    raise unreachable(self._path, error) from None
            return self._connection


class _AsyncConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.lost = asyncio.Event()
        self._waiting: deque[tuple[int, asyncio.Future[list[bytes]]]] = deque()
        self._lines: deque[bytes] = deque()
        self._partial = b""

    def is_open(self) -> bool:
        if not (self._waiting or self.transport.is_closing()):
            self.transport.write(b"\n")  # The daemon ignores it, unless it has hung up.
        return not self.transport.is_closing()

    def send(self, events: list[bytes]) -> asyncio.Future[list[bytes]]:
        """The replies, which are too few if the connection is lost."""
        replies: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
        self._waiting.append((len(events), replies))
        self.transport.write(on_the_wire(events))
        return replies

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._lines += lines
        while self._waiting and self._waiting[0][0] <= len(self._lines):
            self._answer_next()

    def connection_lost(self, _: Exception | None) -> None:
        while self._waiting:
            self._answer_next()
        self.lost.set()

    def _answer_next(self) -> None:
        count, replies = self._waiting.popleft()
        lines = [self._lines.popleft() for _ in range(min(count, len(self._lines)))]
        if not replies.cancelled():
            replies.set_result(lines)


def _windows(events: Iterable[_Event]) -> list[list[bytes]]:
    """All are encoded first, so that nothing is sent if one cannot be."""
    if isinstance(events, Mapping | str | bytes):
        raise TypeError("put_many takes several events; for one, use put")
    lines = [_as_json(event) for event in events]
    return [lines[start : start + WINDOW_EVENTS] for start in range(0, len(lines), WINDOW_EVENTS)]


def _as_json(event: _Event) -> bytes:
    if not isinstance(event, str | bytes):
        return _encode(dict(event) if isinstance(event, Mapping) else event)
    text = event.encode() if isinstance(event, str) else event
    if not text.replace(codecs.BOM_UTF8, b"").strip():
        raise ValueError("an event's JSON text cannot be blank")
    return text


def _results(replies: list[bytes]) -> list[str | Exception]:
    return [
        EventRefused(reply.error, reply.message) if reply.id is None else reply.id
        for reply in map(read_reply, replies)
    ]


def _ids(replies: list[bytes]) -> list[str]:
    results = _results(replies)
    ids = [result for result in results if isinstance(result, str)]
    for index, result in enumerate(results):
        if isinstance(result, EventRefused):
            message = result.message
            if len(results) > 1:
                message += f" (at index {index}; {len(ids):,} of {len(results):,} were accepted)"
            error = EventRefused(result.code, message)
            error.results = results
            raise error
    return ids


@contextmanager
def _keeping_results(replies: list[bytes]) -> Iterator[None]:
    try:
        yield
    except DaemonUnavailable as error:
        error.results = _results(replies)
        raise
