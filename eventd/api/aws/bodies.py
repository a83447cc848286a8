"""Reading request bodies, within limits on each one's size and time and on all of them together."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from eventd.api.aws.errors import ApiError, try_later, unreadable

MAX_BODY_BYTES = 4 * 1024**2  # PutEvents' 1 MiB, even once every character is escaped.
MAX_HELD_BYTES = 64 * 1024**2
BODY_TIMEOUT_S = 30.0


class Bodies:
    def __init__(self) -> None:
        self._held_bytes = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        """The body counts against the shared limit until it is given to `release`."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise _too_large()
        content, body = request.content, bytearray()
        try:
            if content.is_eof():  # Usually it came with the headers, and needs no timer.
                self._add(body, content.read_nowait())
            else:
                _invite(request)
                async with asyncio.timeout(BODY_TIMEOUT_S):
                    while chunk := await content.readany():
                        self._add(body, chunk)
        except BaseException as error:
            self._held_bytes -= len(body)
            if isinstance(error, TimeoutError):
                message = f"The body did not arrive within {BODY_TIMEOUT_S:g} seconds."
                raise ApiError("RequestTimeout", message) from None
            if isinstance(error, OSError | web.RequestPayloadError | HttpProcessingError):
                raise unreadable("The body is cut short or badly framed.") from None
            raise
        return bytes(body)

    def release(self, body: bytes) -> None:
        self._held_bytes -= len(body)

    def _add(self, body: bytearray, chunk: bytes) -> None:
        if len(body) + len(chunk) > MAX_BODY_BYTES:
            raise _too_large()
        if self._held_bytes + len(chunk) > MAX_HELD_BYTES:
            raise try_later("Too many large requests are in progress.")
        self._held_bytes += len(chunk)
        body += chunk


def _invite(request: web.BaseRequest) -> None:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _too_large() -> ApiError:
    message = f"The request is larger than the limit of {MAX_BODY_BYTES:,} bytes."
    return ApiError("RequestEntityTooLargeException", message)
