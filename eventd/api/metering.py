"""What strangers send, handed to aiohttp's parser a little at a time.

One read can hold 40,000 chunks, which take a good part of a second to parse; and aiohttp would keep
32 requests of a connection parsed ahead, each with half a megabyte of headers.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, cast

from aiohttp import StreamReader, web

SLICE_BYTES = 16 * 1024
SLICE_LINES = 100  # Each header and chunk ends in CRLF, and that is where parsing is slow.
DENSE_SLICE_BYTES = 512
BODY_SLICE_BYTES = 256 * 1024  # With no line in it.
TURN_S = 0.001
UNCOUNTED_BYTES = 8 * 1024  # Ahead of one request, so that small ones never wait for a recount.
IDLE_TURNS = 2  # Of the loop, from one answer until aiohttp begins a request that it holds.
BEGIN_TURNS = 4  # From a head's last byte until aiohttp has begun the request, or hung up on it.
LINGER_S = 1.0  # A close with bytes unread is a reset, which could overtake the refusal.

_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n"
    b"Content-Type: text/plain\r\nContent-Length: %d\r\n\r\n%b"
)


class Meter:
    """Connections with more than a slice take turns, for a moment of each turn of the loop."""

    def __init__(self, max_ahead_bytes: int, note_refusal: Callable[[str], None]) -> None:
        """The limit is on a connection's requests that have not begun, so also on one's headers."""
        self.max_ahead_bytes = max_ahead_bytes
        self.note_refusal = note_refusal
        self._line: deque[Metered] = deque()

    def enter(self, connection: "Metered") -> None:
        if not self._line:
            asyncio.get_running_loop().call_soon(self._feed)
        self._line.append(connection)

    def _feed(self) -> None:
        line, ends_s = self._line, perf_counter() + TURN_S
        while line and perf_counter() < ends_s:
            try:
                line[0].feed_slice()
            except Exception as error:  # As the loop would, had it made the call.
                line[0].abort()
                report = {"message": "cannot parse a request", "exception": error}
                asyncio.get_running_loop().call_exception_handler(report)
            line.popleft()
        if line:
            asyncio.get_running_loop().call_soon(self._feed)


class Metered(asyncio.Protocol):
    """The protocol of the real transport, and the transport of aiohttp's protocol."""

    def __init__(self, handler: web.RequestHandler, meter: Meter) -> None:
        self._handler = handler
        self._meter = meter
        self._loop = asyncio.get_running_loop()
        self._unfed = bytearray()
        self._ahead_bytes = 0
        self._body: StreamReader | None = None  # Of the latest request to have begun.
        self._answering: asyncio.Task[Any] | None = None  # Its task, until a recount.
        self._is_paused = self._is_in_line = False

    def begin(self, request: web.BaseRequest) -> None:
        """Called in the request's task."""
        self._body, self._answering = request.content, asyncio.current_task(self._loop)
        if self._ahead_bytes < UNCOUNTED_BYTES or not self._body.is_eof():
            self._ahead_bytes = 0
        if self._unfed:
            self._go_on()

    def feed_slice(self) -> None:
        self._is_in_line = False
        if self._may_feed():
            size_bytes = SLICE_BYTES
            if _is_dense(self._unfed):
                size_bytes = DENSE_SLICE_BYTES
            elif self._is_in_body() and self._unfed.find(b"\r", 0, BODY_SLICE_BYTES) < 0:
                size_bytes = BODY_SLICE_BYTES
            data = bytes(self._unfed[:size_bytes])
            del self._unfed[: len(data)]
            self._feed(data)
            self._go_on()

    def _may_feed(self) -> bool:
        if self._is_paused or self._transport.is_closing():
            return False
        return self._ahead_bytes < self._meter.max_ahead_bytes or self._is_in_body()

    def _is_in_body(self) -> bool:
        return self._body is not None and not self._body.is_eof()

    def _feed(self, data: bytes) -> None:
        if self._body is None or self._body.is_eof():
            self._ahead_bytes += len(data)
        self._handler.data_received(data)

    def _go_on(self) -> None:
        if self._is_in_line or self._is_paused or self._transport.is_closing():
            return
        if not self._unfed:
            self._transport.resume_reading()
        elif self._may_feed():
            self._is_in_line = True
            self._meter.enter(self)
        elif self._answering is not None:
            self._answering.add_done_callback(self._recount)
        else:
            self._refuse_unless_begun()

    def _refuse_unless_begun(self, turns: int = BEGIN_TURNS) -> None:
        """If the whole allowance has brought no request, it is all one unfinished head."""
        if self._answering is not None or self._is_paused or self._transport.is_closing():
            return
        if turns:
            self._loop.call_soon(self._refuse_unless_begun, turns - 1)
            return
        self.pause_reading()
        self._unfed.clear()
        self._meter.note_refusal("HeadersTooLarge")
        text = f"the headers are larger than the limit of {self._meter.max_ahead_bytes:,} bytes"
        self.write(_REFUSAL % (len(text), text.encode()))
        self._loop.call_later(LINGER_S, self.abort)

    def _recount(self, answered: "asyncio.Task[Any]", turns: int = IDLE_TURNS) -> None:
        """If no request follows the one that was answered, aiohttp holds none."""
        if answered is not self._answering:
            return
        if turns:
            self._loop.call_soon(self._recount, answered, turns - 1)
        else:
            self._ahead_bytes, self._answering = 0, None
            self._go_on()

    # As a protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = real = cast(asyncio.Transport, transport)
        # By name, because a `__getattr__` would slow every use of the other attributes.
        self.write, self.writelines = real.write, real.writelines
        self.close, self.abort, self.is_closing = real.close, real.abort, real.is_closing
        self.get_extra_info = real.get_extra_info
        self._handler.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        has_room = self._ahead_bytes < self._meter.max_ahead_bytes and not self._is_paused
        if has_room and not self._unfed and len(data) <= SLICE_BYTES and not _is_dense(data):
            self._feed(data)
        elif not self._transport.is_closing():
            self._unfed += data
            self._transport.pause_reading()
            self._go_on()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unfed.clear()
        self._is_paused, self._body, self._answering = True, None, None
        self._handler.connection_lost(exc)

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()

    # As a transport

    def pause_reading(self) -> None:
        self._is_paused = True
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._go_on()


def _is_dense(data: bytes | bytearray) -> bool:
    """Of its first slice. Finding is far quicker than counting, and most bodies have no CR."""
    end = data.rfind(b"\r", 0, SLICE_BYTES)
    return end > DENSE_SLICE_BYTES and data.count(b"\r", 0, end) > SLICE_LINES
