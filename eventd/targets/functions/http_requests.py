"""Just enough of an HTTP server for the Runtime API.

aiohttp would cost more than the rest of an invocation, and hold whole answers that nobody reads.
"""

import asyncio
import re
from collections.abc import Generator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol

MAX_HEAD_BYTES = 2 * 1024**2  # AWS's Python client sends a header of up to 1 MiB with an error.
_HEADER = re.compile(
    rb"\r\n(content-length|transfer-encoding|expect|connection|origin|sec-fetch-site"
    rb"|lambda-runtime-function-error-type): *([^\r]{0,256})",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Request:
    method: bytes
    path: bytes
    headers: dict[bytes, bytes]  # Only those that matter here, by their names in lower case.
    body: bytearray = field(default_factory=bytearray)  # As much of it as was wanted.
    body_bytes: int = 0


class Server(Protocol):
    def admit(self, connection: "Connection") -> bool: ...
    def bytes_wanted(self, request: Request) -> int: ...
    def serve(self, connection: "Connection", request: Request) -> None: ...
    def forget(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._transport: asyncio.Transport
        self._buffer = bytearray()
        self._parser = self._parse()
        self._is_last = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]  # uvloop's only looks like one.
        if not self._server.admit(self):
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser.close()
        self._server.forget(self)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            next(self._parser, None)
        except ValueError:
            self.close()

    def pause_writing(self) -> None:
        self._transport.pause_reading()  # Or a client that never reads could fill the memory.

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def respond(self, status: HTTPStatus, body: bytes, headers: bytes = b"") -> None:
        if self._transport.is_closing():
            return
        head = b"HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n"
        self._transport.writelines(
            (head % (status, status.phrase.encode(), len(body), headers), body)
        )
        if self._is_last:
            self._transport.close()

    def close(self) -> None:
        self._transport.abort()

    def _parse(self) -> Generator[None, None, None]:
        """Yields whenever it needs more. Raises ValueError."""
        while True:
            head = yield from self._until(b"\r\n\r\n")
            method, path, version = head.partition(b"\r\n")[0].split(b" ")
            headers = {name.lower(): value for name, value in _HEADER.findall(head)}
            request = Request(method, path, headers)
            self._is_last = (
                version == b"HTTP/1.0" or headers.get(b"connection", b"").lower() == b"close"
            )
            if b"expect" in headers and not self._transport.is_closing():
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if b"transfer-encoding" in headers:
                while size := int((yield from self._until(b"\r\n")).partition(b";")[0], 16):
                    yield from self._read_body(request, size)
                    yield from self._until(b"\r\n")
                while (yield from self._until(b"\r\n")):  # Trailers.
                    pass
            elif size := int(headers.get(b"content-length", 0)):
                yield from self._read_body(request, size)
            self._server.serve(self, request)
            del request, head

    def _until(self, mark: bytes) -> Generator[None, None, bytes]:
        buffer, start = self._buffer, 0
        while (end := buffer.find(mark, start)) < 0:
            if len(buffer) > MAX_HEAD_BYTES:
                raise ValueError("the head is too long")
            start = max(0, len(buffer) - len(mark))
            yield
        found = bytes(buffer[:end])
        del buffer[: end + len(mark)]
        return found

    def _read_body(self, request: Request, size: int) -> Generator[None, None, None]:
        if size < 0:
            raise ValueError("the length is negative")
        buffer, wanted = self._buffer, self._server.bytes_wanted(request)
        while size:
            while not buffer:
                yield
            taken = min(size, len(buffer))
            request.body += buffer[: max(0, min(taken, wanted - len(request.body)))]
            request.body_bytes += taken
            size -= taken
            del buffer[:taken]
