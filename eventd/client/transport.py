"""Blocking HTTP to a daemon, on connections that are kept. No request is ever sent twice.

It is sockets and llhttp's parser: urllib3 took longer over a call than the daemon did.
"""

import os
import select
import socket
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import httptools

from eventd.client import wire
from eventd.client.address import Local, Remote

if TYPE_CHECKING:
    import ssl

KEPT_CONNECTIONS = 16
KEPT_S = 60.0  # Under the daemon's own limits, or it could hang up just as a request is sent.
_READ_BYTES = 64 * 1024

_Kept = deque[tuple[socket.socket, float]]  # Each with the time of its last use.
_Idle = defaultdict[int, _Kept]  # By process, since a forked child needs its own.
_opened = weakref.WeakSet[socket.socket]()


class Transport:
    """Threads may share one. Its errors are all DaemonUnavailable."""

    def __init__(self, address: Local | Remote, timeout_s: float | None) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._token = address.token if isinstance(address, Remote) else None
        self._url = urlsplit(address.url if isinstance(address, Remote) else "http://eventd")
        self._idle: _Idle = defaultdict(deque)
        weakref.finalize(self, _close_all, self._idle)

    def send(self, request: wire.Request) -> tuple[int, bytes]:
        with self.open(request) as response:
            return response.status, b"".join(response)

    @contextmanager
    def open(self, request: wire.Request) -> Iterator["Response"]:
        data, idle = self._encode(request), self._idle[os.getpid()]
        connection = _still_open(idle) or self._connect()
        _opened.add(connection)
        response = Response(connection)
        try:
            connection.settimeout(self._timeout_s and self._timeout_s + request.wait_s)
            response.ask(data)
            yield response
        finally:
            if response.is_reusable and len(idle) < KEPT_CONNECTIONS:
                idle.append((connection, time.time()))
            else:
                connection.close()

    def close(self) -> None:
        _close_all(self._idle)

    def _encode(self, request: wire.Request) -> bytes:
        """The address and `wire` have let nothing through that could end a line."""
        body = request.body or b""
        headers = "".join([f"{k}: {text}\r\n" for k, text in request.headers(self._token).items()])
        return (
            f"{request.method} {self._url.path}{request.target} HTTP/1.1\r\n"
            f"Host: {self._url.netloc}\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        ).encode() + body

    def _connect(self) -> socket.socket:
        address, url = self._address, self._url
        try:
            if isinstance(address, Local):
                with socket.socket(socket.AF_UNIX) as local:
                    local.connect(str(address.control_socket))
                    return local.dup()
            is_tls = url.scheme == "https"
            host_and_port = (url.hostname, url.port or (443 if is_tls else 80))
            plain = socket.create_connection(host_and_port, self._timeout_s)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._tls.wrap_socket(plain, server_hostname=url.hostname) if is_tls else plain
        except (OSError, UnicodeError) as error:
            place = address.url if isinstance(address, Remote) else address.control_socket
            raise wire.unreachable(place, error) from None

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        import ssl  # It is slow to load, and most commands are local.

        return ssl.create_default_context()


class Response:
    """Iterating gives the body's parts as they come. The parser calls the `on_` methods."""

    def __init__(self, connection: socket.socket) -> None:
        self.status = 0
        self.is_reusable = False
        self._connection = connection
        self._parser = httptools.HttpResponseParser(self)
        self._parts: list[bytes] = []
        self._has_length = self._has_ended = self._is_spoilt = False

    def ask(self, request: bytes) -> None:
        """Returns once the status is known."""
        try:
            self._connection.sendall(request)
        except TimeoutError:
            raise wire.NoAnswer(self._connection.gettimeout()) from None
        except OSError:  # A refusal may have come before the body was all sent.
            self._is_spoilt = True
        while not self.status:
            self._receive()

    def __iter__(self) -> Iterator[bytes]:
        while self._parts or not self._has_ended:
            if not self._parts:
                self._receive()
            parts, self._parts = self._parts, []
            yield from parts

    def on_message_begin(self) -> None:
        if self._has_ended:
            raise wire.NoAnswer  # Stops the parser: what follows the answer is no part of it.
        self._has_length = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # Others only precede the answer.
            self.status = status

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self._has_ended = self.status != 0
        self._is_spoilt |= self._has_ended and not self._parser.should_keep_alive()

    def _receive(self) -> None:
        try:
            data = self._connection.recv(_READ_BYTES)
        except TimeoutError:
            raise wire.NoAnswer(self._connection.gettimeout()) from None
        except OSError:
            raise wire.NoAnswer from None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            # The parser wraps whatever a signal's handler raises in a callback, Ctrl-C included.
            cause = error.__context__ if type(error) is httptools.HttpParserCallbackError else None
            if cause is not None and not isinstance(cause, wire.NoAnswer):
                raise cause from None
            if not self._has_ended:
                raise wire.NoAnswer from None
            self._is_spoilt = True
        if not data and (self._has_length or not self.status):
            raise wire.NoAnswer
        if self._has_ended or not data:
            self._has_ended, self.is_reusable = True, bool(data) and not self._is_spoilt
            del self._parser  # The parser refers back to this, and a cycle waits for the collector.


def _still_open(idle: _Kept) -> socket.socket | None:
    """An idle connection has something to read only if the other end has closed it."""
    with suppress(IndexError):
        while True:
            connection, used_s = idle.pop()
            poll = select.poll()
            poll.register(connection, select.POLLIN)
            # The wall clock, since the monotonic one stops while a laptop sleeps.
            if abs(time.time() - used_s) < KEPT_S and not poll.poll(0):
                return connection
            connection.close()
    return None


def _close_all(idle: _Idle) -> None:
    with suppress(IndexError):
        while True:
            idle[os.getpid()].pop()[0].close()


def _close_inherited() -> None:
    """A child's copy would hide the parent's hanging up, and its long poll would take a message."""
    for connection in list(_opened):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)
