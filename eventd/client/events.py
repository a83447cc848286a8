"""A sender's side of the events socket, shared by `eventd put` and the Python clients."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# A sender stays at most two windows ahead of the replies it has read. That is far from the point
# at which the daemon stops replying, so writing can block without any risk of deadlock.
WINDOW_EVENTS = 1000
_READ_BYTES = 256 * 1024


class DaemonUnavailable(ConnectionError):
    """The daemon could not be reached, or did not answer.

    `results` holds the answers that `put_many` had by then. Events after those may or may not have
    been accepted; with a `dedup-key` they are safe to send again.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.results: list[str | Exception] = []


def unreachable(path: Path, error: OSError) -> DaemonUnavailable:
    if isinstance(error, FileNotFoundError | ConnectionRefusedError):
        return DaemonUnavailable(
            f"eventd is not running at {path}; start it with `eventd run`, or set EVENTD_SOCKET"
        )
    if isinstance(error, PermissionError):
        return DaemonUnavailable(f"no permission to publish on {path}; join the socket's group")
    return DaemonUnavailable(f"cannot reach {path}: {error}")


def unanswered(timeout_s: float | None = None) -> DaemonUnavailable:
    what = "stopped before it had answered"
    if timeout_s is not None:
        what = f"did not answer within {timeout_s:g}s"
    return DaemonUnavailable(f"the daemon {what}; unanswered events may or may not be stored")


def on_the_wire(events: Sequence[bytes]) -> bytes:
    """No event may be blank, since a blank line gets no reply."""
    # JSON treats CR exactly as it does LF, so this neither breaks an event nor mends one.
    return b"".join([event.replace(b"\n", b"\r") + b"\n" for event in events])


class EventsConnection:
    """Connects when first used, and again if the daemon has restarted. It never sends twice."""

    def __init__(self, path: Path, timeout_s: float | None = None) -> None:
        self._path = path
        self._timeout_s = timeout_s
        self._socket: socket.socket | None = None
        self._process = 0
        self._partial = b""
        self.awaited = 0  # Replies not yet read.

    def connect(self) -> socket.socket:
        self.close()
        self._socket, self._process = socket.socket(socket.AF_UNIX), os.getpid()
        self._socket.settimeout(self._timeout_s)
        try:
            self._socket.connect(str(self._path))
        except OSError as error:
            self.close()
            raise unreachable(self._path, error) from None
        return self._socket

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._partial, self.awaited = None, b"", 0

    def send(self, events: list[bytes]) -> None:
        """If the daemon has gone, `replies` says so, after giving those that did arrive."""
        data, peer = on_the_wire(events), self._socket
        if peer is None or self._process != os.getpid():  # A forked child needs its own.
            peer = self.connect()
        elif not self.awaited:
            try:
                peer.send(b"\n")  # The daemon ignores it, unless it has hung up.
            except OSError:
                peer = self.connect()
        self.awaited += len(events)
        try:
            with suppress(ConnectionError):
                peer.sendall(data)
        except TimeoutError:
            raise unanswered(self._timeout_s) from None

    def replies(self, leaving: int = 0) -> Iterator[list[bytes]]:
        """Reply lines as they come, until no more than `leaving` are awaited."""
        while self._socket is not None and self.awaited > leaving:
            try:
                data = self._socket.recv(_READ_BYTES)
            except TimeoutError:
                raise unanswered(self._timeout_s) from None
            except ConnectionError:
                data = b""
            if not data:
                raise unanswered()
            *lines, self._partial = (self._partial + data).split(b"\n")
            self.awaited -= len(lines)
            yield lines
