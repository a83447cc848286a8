"""Reading request bodies, within limits on each one's size and time and on all of them together."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

BODY_TIMEOUT_S = 30.0


class BodyRefused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Bodies:
    def __init__(self, max_held_bytes: int, free_bytes: int = 0) -> None:
        """The first `free_bytes` of each body do not count."""
        self._left_bytes = max_held_bytes
        self._free_bytes = free_bytes

    async def read(self, request: web.BaseRequest, limit_bytes: int) -> bytes:
        """The body counts against the shared limit until it is given to `release`."""
        if (request.content_length or 0) > limit_bytes:
            raise _too_large(limit_bytes)
        content, body = request.content, bytearray()
        try:
            if content.is_eof():  # Usually it came with the headers, and needs no timer.
                self._add(body, content.read_nowait(), limit_bytes)
            else:
                _invite(request)
                async with asyncio.timeout(BODY_TIMEOUT_S):
                    while chunk := await content.readany():
                        self._add(body, chunk, limit_bytes)
        except BaseException as error:
            self.release(body)
            if isinstance(error, TimeoutError):
                message = f"the body did not arrive within {BODY_TIMEOUT_S:g} seconds"
                raise BodyRefused(408, message) from None
            if isinstance(error, OSError | web.RequestPayloadError | HttpProcessingError):
                raise BodyRefused(400, "the body is cut short or badly framed") from None
            raise
        return bytes(body)

    def release(self, body: bytes | bytearray) -> None:
        self._left_bytes += max(0, len(body) - self._free_bytes)

    def _add(self, body: bytearray, chunk: bytes, limit_bytes: int) -> None:
        if len(body) + len(chunk) > limit_bytes:
            raise _too_large(limit_bytes)
        counted_bytes = max(0, min(len(chunk), len(body) + len(chunk) - self._free_bytes))
        if counted_bytes > self._left_bytes:
            raise BodyRefused(503, "too many large requests are in progress")
        self._left_bytes -= counted_bytes
        body += chunk


def _invite(request: web.BaseRequest) -> None:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _too_large(limit_bytes: int) -> BodyRefused:
    return BodyRefused(413, f"the request is larger than the limit of {limit_bytes:,} bytes")
