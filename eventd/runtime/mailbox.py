"""The messages that actors send one another, and a target's mailbox."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from eventd.core.batch import Batch
from eventd.core.model import Event, Refused, Reply

if TYPE_CHECKING:
    from eventd.store.sqlite.database import Transaction

EVERYTHING = 2**63
MAX_HINTS = 1024
MAX_HINT_BYTES = 8 * 1024**2  # Of whole batches, which targets share.


@dataclass(slots=True, eq=False)
class Submission:
    """Events that are committed together, and answered together once that commit is synced."""

    entries: Sequence[Event | Refused]
    size_bytes: int = 0
    answer: Callable[[list[Reply]], None] = lambda _: None
    lines: Sequence[bytes | Refused] = ()  # The ingest actor turns these into the entries.
    internal: bool = False  # From eventd itself: all are accepted, or all get StorageFull.
    even_if_full: bool = False  # Past max_storage too: it is how a backlog drains, or says why not.
    also: "Callable[[Transaction], None] | None" = None  # Commits with the events, or not at all.
    refusal: str | None = None  # Set on the way, if there was no room for it.


class Publish(Protocol):
    async def __call__(
        self,
        events: Sequence[Event],
        also: "Callable[[Transaction], None] | None" = None,
        *,
        even_if_full: bool = False,
    ) -> None:
        """Commit eventd's own events, or raise StorageFull. Cancelling may not stop the commit."""


class Announce(Protocol):
    def __call__(self, detail_type: str, **detail: Any) -> None:
        """Publish an event about eventd itself, without waiting."""


class Mailbox:
    """Hints that a batch holds work for one target. They save a read of the disk, nothing more.

    Offering never waits. A hint that does not fit is dropped, and `missed_seq` notes how far the
    actor must read the disk instead; at the start, that is the whole backlog.
    """

    def __init__(self) -> None:
        self.missed_seq = EVERYTHING
        self._hints: deque[tuple[Batch, list[int]]] = deque()
        self._size_bytes = 0

    def __len__(self) -> int:
        return len(self._hints)

    def offer(self, batch: Batch, items: list[int]) -> None:
        self._hints.append((batch, items))
        self._size_bytes += batch.size_bytes
        if len(self._hints) > MAX_HINTS or self._size_bytes > MAX_HINT_BYTES:
            self.drop_all()  # The disk must be read up to here anyway, so the rest are no use.

    def drop_all(self) -> None:
        if self._hints:
            self.missed_seq = max(self.missed_seq, self._hints[-1][0].first_seq)
            self._hints.clear()
            self._size_bytes = 0

    def receive(self) -> tuple[Batch, list[int]] | None:
        if not self._hints:
            return None
        hint = self._hints.popleft()
        self._size_bytes -= hint[0].size_bytes
        return hint
