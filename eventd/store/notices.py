"""What a store tells its watchers after a commit.

Notices are hints: each only says that a read is worth making. A store may drop any of them, as
long as it later gives that watcher a `Missed`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from msgspec import Struct

from eventd.core.batch import Batch
from eventd.store.deliveries import TargetRecord

UNKNOWN_BACKLOG = 2**62


class Missed(Struct, frozen=True):
    """Notices were lost, so read everything again."""


class EventsAdded(Struct, frozen=True):
    batch: Batch


class WorkAdded(Struct, frozen=True):
    backlogs: Mapping[str, int]  # By target. Each may be UNKNOWN_BACKLOG.
    are_rows: bool = False  # Unkeyed rows, rather than fresh deliveries.
    were_redriven: bool = False
    shard: int = 0


class LettersAdded(Struct, frozen=True):
    queue_arn: str


class TargetChanged(Struct, frozen=True):
    target: str
    record: TargetRecord
    try_now: bool = False


class SchedulesChanged(Struct, frozen=True):
    due_ms: Sequence[tuple[int, int | None]]  # Each with its id first.


class CatalogEdited(Struct, frozen=True):
    version: int


class QueueChanged(Struct, frozen=True):
    queue: str
    has_tasks: bool = False  # Its move tasks have changed too.


class RoomFreed(Struct, frozen=True):
    """Something that was refused for want of room may now fit.

    Only a commit brings it, so it does not tell of a disk that something else has cleared.
    """


class PruneDue(Struct, frozen=True):
    pass


class Rebalanced(Struct, frozen=True):
    """The cluster's nodes have changed, and with them the leader and where shards belong."""


class GaveUp(Struct, frozen=True):
    """The cluster's database has been away for so long that events are refused."""


class ReplaysChanged(Struct, frozen=True):
    """In a cluster, one has been started or ended."""


class IdleAsked(Struct, frozen=True):
    """Another node waits to hear when this one has nothing to do."""

    question: str


Notice = (
    EventsAdded
    | WorkAdded
    | LettersAdded
    | TargetChanged
    | SchedulesChanged
    | CatalogEdited
    | QueueChanged
    | RoomFreed
    | PruneDue
    | Rebalanced
    | GaveUp
    | ReplaysChanged
    | IdleAsked
)


class Watcher(Protocol):
    """A `Mailbox`, or the like. Neither call may wait."""

    def offer(self, message: Any) -> bool: ...

    def merge(self, message: Any) -> None: ...


class Watchers:
    def __init__(self) -> None:
        self._by_kind: defaultdict[type[Notice], list[Watcher]] = defaultdict(list)

    @contextmanager
    def watch(self, watcher: Watcher, kinds: Sequence[type[Notice]]) -> Iterator[None]:
        for kind in kinds:
            self._by_kind[kind].append(watcher)
        try:
            yield
        finally:
            for kind in kinds:
                self._by_kind[kind].remove(watcher)

    def has_any(self, kind: type[Notice]) -> bool:
        return bool(self._by_kind[kind])

    def tell_missed(self, kind: type[Notice]) -> None:
        for watcher in self._by_kind[kind]:
            watcher.merge(Missed())

    def tell_all_missed(self) -> None:
        for kind in self._by_kind:
            self.tell_missed(kind)

    def tell(self, notice: Notice) -> None:
        for watcher in self._by_kind[type(notice)]:
            if not watcher.offer(notice):
                watcher.merge(Missed())
