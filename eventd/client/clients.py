"""The Python clients. A call returns once what it did is on the daemon's disk."""

import asyncio
import codecs
import os
import threading
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from eventd.client import calls, endpoint_calls, queue_calls, running, wire
from eventd.client.address import Local, find_address
from eventd.client.async_events import AsyncEvents
from eventd.client.events import WINDOW_EVENTS, DaemonUnavailable, EventsConnection, unanswered
from eventd.client.messages import Message
from eventd.client.replies import read_reply
from eventd.client.wire import ApiError

if TYPE_CHECKING:  # Each is slow to import, and a local publisher needs none of them.
    from eventd.client.async_transport import AsyncTransport
    from eventd.client.remote_events import RemoteEvents
    from eventd.client.transport import Transport

__all__ = ["ApiError", "AsyncClient", "Client", "DaemonUnavailable", "EventRefused", "Message"]

_Event: TypeAlias = Mapping[str, Any] | str | bytes
_Path: TypeAlias = str | os.PathLike[str] | None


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

    With no `socket_path` or `url` it finds the daemon as the commands do. `timeout` is in seconds.
    """

    def __init__(
        self,
        socket_path: _Path = None,
        *,
        timeout: float | None = 60,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._address = address = find_address(socket_path, url, token)
        self._timeout_s = timeout
        self._connection: EventsConnection | RemoteEvents
        if isinstance(address, Local):
            self._connection = EventsConnection(address.events_socket, timeout)
        else:
            from eventd.client import remote_events

            self._connection = remote_events.RemoteEvents(address, timeout)
        self._transport: Transport | None = None
        self._lock = threading.Lock()

    @property
    def endpoints(self) -> endpoint_calls.Endpoints:
        return endpoint_calls.Endpoints(self)

    schedule = running.blocking(calls.schedule)
    cancel = running.blocking(calls.cancel)
    search = running.blocking_listing(calls.search)
    trace = running.blocking(calls.trace)
    send = running.blocking(queue_calls.send)
    send_many = running.blocking(queue_calls.send_many)
    ack = running.blocking(queue_calls.ack)
    nack = running.blocking(queue_calls.nack)
    extend = running.blocking(queue_calls.extend)
    _receive = running.blocking(queue_calls.receive)

    def receive(
        self, queue: str, limit: int = 1, wait: float | None = None, visibility: float | None = None
    ) -> list[Message[None]]:
        """Take messages, waiting up to `wait` seconds for the first. None: as the queue is set."""
        return [Message(self, queue, x) for x in self._receive(queue, limit, wait, visibility)]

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
        if self._transport is not None:
            self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: wire.Request) -> running.Answer:
        if self._transport is None:
            from eventd.client import transport

            self._transport = transport.Transport(self._address, self._timeout_s)
        return self._transport.send(request)


class AsyncClient:
    """`Client` for asyncio. Many tasks may call it at once.

    A cancelled call's events may still be published; other calls are not affected.
    """

    def __init__(
        self,
        socket_path: _Path = None,
        *,
        timeout: float | None = 60,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._address = address = find_address(socket_path, url, token)
        self._timeout_s = timeout
        self._events = AsyncEvents(address.events_socket) if isinstance(address, Local) else None
        self._transport: AsyncTransport | None = None

    @property
    def endpoints(self) -> endpoint_calls.AsyncEndpoints:
        return endpoint_calls.AsyncEndpoints(self)

    schedule = running.awaited(calls.schedule)
    cancel = running.awaited(calls.cancel)
    search = running.awaited_listing(calls.search)
    trace = running.awaited(calls.trace)
    send = running.awaited(queue_calls.send)
    send_many = running.awaited(queue_calls.send_many)
    ack = running.awaited(queue_calls.ack)
    nack = running.awaited(queue_calls.nack)
    extend = running.awaited(queue_calls.extend)
    _receive = running.awaited(queue_calls.receive)

    async def receive(
        self, queue: str, limit: int = 1, wait: float | None = None, visibility: float | None = None
    ) -> list[Message[Awaitable[None]]]:
        """As `Client.receive`. The messages' `ack`, `nack` and `extend` are to be awaited."""
        found = await self._receive(queue, limit, wait, visibility)
        return [Message(self, queue, each) for each in found]

    async def put(self, event: _Event) -> str:
        """Publish a dict or JSON text, and return the event's id."""
        return (await self.put_many([event]))[0]

    async def put_many(self, events: Iterable[_Event]) -> list[str]:
        """As `Client.put_many`."""
        replies: list[bytes] = []
        with _keeping_results(replies):
            for window in _windows(events):
                await self._put_window(window, replies)
        return _ids(replies)

    async def aclose(self) -> None:
        if self._events is not None:
            await self._events.close()
        transport, self._transport = self._transport, None
        if transport is not None:
            await transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, request: wire.Request) -> running.Answer:
        if self._transport is None:
            from eventd.client import async_transport

            self._transport = async_transport.AsyncTransport(self._address, self._timeout_s)
        return await self._transport.send(request)

    async def _put_window(self, window: list[bytes], replies: list[bytes]) -> None:
        wanted = len(replies) + len(window)
        try:
            if self._events is None:
                for request, count in wire.publications(window):
                    replies += wire.replies_in(*await self._send(request), count)
            else:
                async with asyncio.timeout(self._timeout_s):
                    replies += await self._events.send(window)
        except wire.NoAnswer as error:
            raise unanswered(error.timeout_s) from None
        except TimeoutError:
            raise unanswered(self._timeout_s) from None
        if len(replies) < wanted:
            raise unanswered()


def _windows(events: Iterable[_Event]) -> list[list[bytes]]:
    """All are encoded first, so that nothing is sent if one cannot be."""
    if isinstance(events, Mapping | str | bytes):
        raise TypeError("put_many takes several events; for one, use put")
    lines = [_as_json(event) for event in events]
    return [lines[start : start + WINDOW_EVENTS] for start in range(0, len(lines), WINDOW_EVENTS)]


def _as_json(event: _Event) -> bytes:
    if not isinstance(event, str | bytes):
        return wire.encode(dict(event) if isinstance(event, Mapping) else event)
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
