"""`EventsConnection` for a daemon that is reached by its URL."""

from collections.abc import Iterator

from eventd.client import wire
from eventd.client.address import Remote
from eventd.client.events import unanswered
from eventd.client.transport import Transport


class RemoteEvents:
    """Requests go one after another, which keeps the events in order."""

    def __init__(self, address: Remote, timeout_s: float | None = None) -> None:
        self._transport = Transport(address, timeout_s)
        self._unsent: list[bytes] = []

    def connect(self) -> None:
        """Raises DaemonUnavailable or ApiError if publishing could not work."""
        wire.replies_in(*self._transport.send(wire.request_for("publish", {})), 0)

    def close(self) -> None:
        self._unsent = []
        self._transport.close()

    def send(self, events: list[bytes]) -> None:
        self._unsent += events

    def replies(self, leaving: int = 0) -> Iterator[list[bytes]]:
        events, self._unsent = self._unsent, []
        for request, count in wire.publications(events):
            try:
                answer = self._transport.send(request)
            except wire.NoAnswer as error:
                raise unanswered(error.timeout_s) from None
            yield wire.replies_in(*answer, count)
