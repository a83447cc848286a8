"""Publishing for senders: the part of the ingest actor's intake that APIs may use."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from eventd.actors.intake import SMALL_BYTES
from eventd.core.model import Event, Refused, Reply

__all__ = ["SMALL_BYTES", "Publisher"]


class Publisher(Protocol):
    async def put(self, events: Sequence[Event]) -> list[Reply]:
        """Returns once each event is on disk or refused. Cancelling it may not stop them."""

    async def put_whole(self, events: Sequence[Event]) -> list[Reply]:
        """As `put`, in one transaction: if any is refused, all are. They may share a dedup key."""

    # For a stream, which must not read what there is no room for:

    @property
    def has_room(self) -> bool: ...

    @property
    def has_small_room(self) -> bool:
        """For `SMALL_BYTES` from a sender that has nothing else waiting."""

    async def answered(self) -> None:
        """Wait until there may be more room."""

    def submit_lines(
        self,
        sender: Hashable,
        lines: Sequence[bytes | Refused],
        answer: Callable[[list[Reply]], None],
    ) -> None:
        """`answer` is called once, after those for the sender's earlier lines."""
