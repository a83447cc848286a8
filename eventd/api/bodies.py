"""Reading request bodies, within limits on each one's size and time and on all of them together."""

import asyncio
import math
import time

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

BODY_TIMEOUT_S = 30.0


class BodyRefused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Body(bytearray):
    timeout: asyncio.Timeout | None = None
    gave_way = False


class Bodies:
    def __init__(self, max_held_bytes: int, free_bytes: int = 0, turn_s: float = math.inf) -> None:
        """The first `free_bytes` of each body do not count.

        A body that has held room for `turn_s`, and is still not whole, gives way to a newer one.
        """
        self._left_bytes = max_held_bytes
        self._free_bytes = free_bytes
        self._turn_s = turn_s
        self._unfinished: dict[int, tuple[float, _Body]] = {}  # When each turn ends, in order.

    async def read(self, request: web.BaseRequest, limit_bytes: int) -> bytes:
        """The body counts against the shared limit until it is given to `release`."""
        content = request.content
        is_whole = content.is_eof()  # Usually it came with the headers, and needs no timer.
        size_bytes = content.total_bytes if is_whole else request.content_length or 0
        if size_bytes > limit_bytes:
            raise _too_large(limit_bytes)
        if is_whole and size_bytes <= self._free_bytes and content.exception() is None:
            return content.read_nowait()
        body = _Body()
        try:
            if is_whole:
                self._add(body, content.read_nowait(), limit_bytes)
            else:
                await self._read_slowly(request, body, limit_bytes)
        except BaseException as error:
            self.release(body)
            if isinstance(error, TimeoutError):
                message = f"the body did not arrive within {BODY_TIMEOUT_S:g} seconds"
                raise _no_room() if body.gave_way else BodyRefused(408, message) from None
            if isinstance(error, OSError | web.RequestPayloadError | HttpProcessingError):
                raise BodyRefused(400, "the body is cut short or badly framed") from None
            raise
        return bytes(body)

    def release(self, body: bytes | bytearray) -> None:
        if len(body) > self._free_bytes:
            self._left_bytes += len(body) - self._free_bytes

    async def _read_slowly(self, request: web.BaseRequest, body: _Body, limit_bytes: int) -> None:
        _invite(request)
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S) as body.timeout:
                while (chunk := await request.content.readany()) and not body.gave_way:
                    self._add(body, chunk, limit_bytes)
                    if len(body) > self._free_bytes and id(body) not in self._unfinished:
                        self._unfinished[id(body)] = time.monotonic() + self._turn_s, body
        finally:
            self._unfinished.pop(id(body), None)
        if body.gave_way:
            raise _no_room()

    def _add(self, body: _Body, chunk: bytes, limit_bytes: int) -> None:
        if len(body) + len(chunk) > limit_bytes:
            raise _too_large(limit_bytes)
        counted_bytes = max(0, min(len(chunk), len(body) + len(chunk) - self._free_bytes))
        while counted_bytes > self._left_bytes:
            self._take_room_for(body)
        self._left_bytes -= counted_bytes
        body += chunk

    def _take_room_for(self, body: _Body) -> None:
        ends_s, oldest = next(iter(self._unfinished.values()), (math.inf, body))
        if oldest is body or time.monotonic() < ends_s:
            raise _no_room()
        del self._unfinished[id(oldest)]
        self.release(oldest)
        oldest.clear()
        oldest.gave_way = True
        if oldest.timeout is not None and not oldest.timeout.expired():
            oldest.timeout.reschedule(0)


def _invite(request: web.BaseRequest) -> None:
    is_waiting = request.headers.get("Expect", "").lower() == "100-continue"
    if is_waiting and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _too_large(limit_bytes: int) -> BodyRefused:
    return BodyRefused(413, f"the request is larger than the limit of {limit_bytes:,} bytes")


def _no_room() -> BodyRefused:
    return BodyRefused(503, "too many large requests are in progress")
