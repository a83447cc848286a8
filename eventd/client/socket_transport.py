"""`Transport` for commands on the control socket, which are too brief to repay loading urllib3."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse

from eventd.client import wire
from eventd.client.endpoint import Local


class SocketTransport:
    """Each request has its own connection. Its errors are all DaemonUnavailable."""

    def __init__(self, endpoint: Local, timeout_s: float | None) -> None:
        self._path = endpoint.control_socket
        self._timeout_s = timeout_s

    def send(self, request: wire.Request) -> tuple[int, bytes]:
        with self.open(request) as response:
            return response.status, response.read()

    @contextmanager
    def open(self, request: wire.Request) -> Iterator["Response"]:
        with closing(HTTPConnection("eventd")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.connect(str(self._path))
            except OSError as error:
                raise wire.unreachable(self._path, error) from None
            connection.sock.settimeout(self._timeout_s)
            with _answering(self._timeout_s):
                with suppress(ConnectionError):  # A refusal may come before the body is read.
                    headers = request.headers(None)
                    connection.request(request.method, request.target, request.body, headers)
                response = connection.getresponse()
            with response:
                yield Response(response, self._timeout_s)

    def close(self) -> None:
        """Nothing is kept open."""


class Response:
    """Only errors in reading are the daemon's: the caller may have its own, such as a full disk."""

    def __init__(self, response: HTTPResponse, timeout_s: float | None) -> None:
        self.status = response.status
        self._response = response
        self._timeout_s = timeout_s

    def read(self) -> bytes:
        with _answering(self._timeout_s):
            return self._response.read()

    def read1(self, most_bytes: int) -> bytes:
        with _answering(self._timeout_s):
            data = self._response.read1(most_bytes)
        if not data and self._response.length:  # It was cut short.
            raise wire.NoAnswer
        return data


@contextmanager
def _answering(timeout_s: float | None) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise wire.NoAnswer(timeout_s) from None
    except (OSError, HTTPException):
        raise wire.NoAnswer from None
