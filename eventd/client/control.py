"""The commands' side of the control socket."""

import http.client
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from eventd.config import paths

_DONE = b'{"done":true}\n'
_CHUNK_BYTES = 1024**2


class CommandFailed(Exception):
    """The daemon refused, or could not be reached. The message is fit to show as it is."""


class ControlClient:
    def __init__(self, events_socket: Path, timeout_s: float | None = None) -> None:
        """Past `timeout_s` without a word from the daemon, TimeoutError is raised."""
        self.path = paths.control_socket(events_socket)
        self._timeout_s = timeout_s

    def lines(self, operation: str, /, **arguments: object) -> Iterator[bytes]:
        """The reply's JSON lines as they come, with numbers spelt as their senders spelt them."""
        with self._reply(operation, arguments) as reply:
            yield from _until_done(reply)

    def stream(self, operation: str, /, **arguments: object) -> Iterator[Any]:
        return map(orjson.loads, self.lines(operation, **arguments))

    def call(self, operation: str, /, **arguments: object) -> Any:
        """For an operation that answers with one line."""
        (answer,) = self.stream(operation, **arguments)
        return answer

    def download(self, operation: str, file: BinaryIO) -> int:
        with self._reply(operation, {}) as reply:
            size_bytes = left_bytes = int(orjson.loads(next(_until_done(reply)))["bytes"])
            while left_bytes and (chunk := reply.read(min(left_bytes, _CHUNK_BYTES))):
                left_bytes -= file.write(chunk)
            list(_until_done(reply))
        return size_bytes

    @contextmanager
    def _reply(self, operation: str, arguments: object) -> Iterator[http.client.HTTPResponse]:
        try:
            body = orjson.dumps(arguments)
        except TypeError as error:
            raise CommandFailed(f"an argument cannot be sent: {error}") from None
        with closing(http.client.HTTPConnection("eventd")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(self._timeout_s)
            self._connect(connection.sock)
            try:
                connection.request("POST", f"/v1/{operation}", body)
                with connection.getresponse() as reply:
                    if reply.status != 200:
                        raise CommandFailed(f"the daemon answered {reply.status} {reply.reason}")
                    yield reply
            except (ConnectionError, http.client.HTTPException):
                raise _stopped() from None

    def _connect(self, connection: socket.socket) -> None:
        try:
            connection.connect(str(self.path))
        except (FileNotFoundError, ConnectionRefusedError):
            raise CommandFailed(
                f"eventd is not running at {self.path.parent}; "
                "start it with `eventd run`, or give --socket"
            ) from None
        except PermissionError:
            raise CommandFailed(f"{self.path} is only for the daemon's own user and root") from None
        except OSError as error:
            raise CommandFailed(f"cannot reach {self.path}: {error}") from None


def _until_done(reply: http.client.HTTPResponse) -> Iterator[bytes]:
    for line in reply:
        if line == _DONE:
            return
        if not line.endswith(b"\n"):
            break
        if line.startswith(b'{"error":'):
            raise CommandFailed(orjson.loads(line)["error"])
        yield line
    raise _stopped()


def _stopped() -> CommandFailed:
    return CommandFailed("the daemon stopped before it had answered")
