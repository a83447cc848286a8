"""All that the rest of eventd knows of a store. `tests/store` holds each store to it.

Values go in and values come out. The rules for every operation:

- A *write* is a plain method. It is queued by the call itself, commits in the order of the calls,
  and goes ahead even if nobody waits for it. What it returns resolves once the commit is synced.
- A *read* is a coroutine. It sees every write that had been answered when it began, and no event
  or delivery that is not yet synced.
- A write that raises `WriteRefused` has changed nothing. One that cannot be refused waits for room.
- While a cluster's database is away, `publish` raises `Unavailable`, which alone may have stored
  its events all the same. Leases are lost, and all other calls wait.
- Anything may raise `StoreError`, after which the process must end.
"""

from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from eventd.core.batch import Batch
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.core.model import Failure
from eventd.core.timetable import ScheduleFilter, StoredSchedule
from eventd.store import catalog, deliveries, events, storage
from eventd.store.cluster import Cluster
from eventd.store.notices import Notice, Watcher
from eventd.store.queues import QueueStore


class Store(Protocol):
    @property
    def cluster(self) -> Cluster | None:
        """Set if other nodes may share this store."""

    @property
    def queues(self) -> QueueStore: ...

    @property
    def lookups_together(self) -> int:
        """How many deliveries to give `states` at a time."""

    # Events and history

    def publish(self, publication: events.Publication) -> Awaitable[events.Published]:
        """Store a batch, its deliveries and its `progress` together, or none of them.

        Raises TryLater or CatalogChanged; and for progress, LeaseLost, ScheduleChanged or
        ReplayChanged.
        """

    async def search(self, query: events.EventQuery, after: events.Cursor) -> events.EventPage:
        """The next events of history or of an archive, oldest first."""

    async def extent(self, query: events.EventQuery) -> events.Extent:
        """How much a search would go through if it began now."""

    async def trace(self, event_id: str) -> list[events.EventTrace]:
        """Each stored copy of an event: the delayed ones, then the rest, newest first."""

    async def list_batches(self, query: events.BatchQuery, before_seq: int) -> events.BatchList:
        """A short step of a walk back through the batches. It may find none."""

    async def read_batches(self, seqs: Sequence[int]) -> list[Batch]:
        """The first few of them that are still stored, in the order given."""

    async def states(self, wanted: Sequence[events.Routed]) -> list[events.DeliveryTrace]: ...

    async def attempts(self, wanted: Sequence[events.Routed]) -> list[events.AttemptLog]:
        """What `settle` logged, for as long as each event is stored.

        Nothing is logged while room is tight with no history left to give up.
        """

    async def prune(self, what: storage.Expired | storage.WholeArchive) -> storage.Pruned:
        """Give back a few milliseconds' worth of disk."""

    # Deliveries

    async def lease(self, target: str, shard: int = 0) -> deliveries.Lease | None:
        """Become the one who settles a shard's deliveries. None if it belongs on another node.

        Writes called under an earlier lease still commit, and this waits for them.
        """

    def release(self, lease: deliveries.Lease) -> Awaitable[None]: ...

    async def take(
        self,
        lease: deliveries.Lease,
        want: deliveries.Want,
        taken: deliveries.Taken,
        limit: deliveries.PageLimit,
    ) -> deliveries.Work:
        """Read deliveries. They stay where they are until they are settled. Raises LeaseLost."""

    def settle(self, lease: deliveries.Lease, results: deliveries.Results) -> Awaitable[None]:
        """Settling a success twice counts it once. Raises LeaseLost.

        With `archive` or `messages` it may also raise StorageFull.
        """

    def update_target(self, name: str, change: deliveries.TargetChange) -> Awaitable[None]:
        """Needs no lease. On a full disk it returns early, and is stored once there is room.

        `Rekey` waits for room instead. It, `Resume` and `RetryNow` may take many commits, which
        later writes and `flush` do not wait for.
        """

    async def targets(
        self, names: Sequence[str] | None = None, *, with_ages: bool = False
    ) -> dict[str, deliveries.TargetStatus]:
        """Those of the named targets, or of all, that the store knows anything about."""

    async def weigh(self, target: str) -> deliveries.Weight:
        """It reads each of the target's rows."""

    # Dead letters

    def add_dead(
        self, lease: deliveries.Lease, failures: Sequence[Failure], now_ms: int
    ) -> Awaitable[int]:
        """Returns how many letters the target had before, up to 100 at least. Raises LeaseLost.

        Each delivery must still be in the backlog, as it was last taken.
        """

    async def list_dead(
        self, wanted: DeadLetterFilter, cursor: deliveries.LetterCursor | None, limit: int
    ) -> tuple[list[DeadLetter], deliveries.LetterCursor | None]:
        """A page, which may be empty, and the next one's cursor if there is more.

        A walk covers the letters that were there when it began.
        """

    async def dead_reasons(self, target: str, latest: int) -> list[ReasonCount]:
        """The reasons of so many of a target's latest letters, in no order."""

    def redrive(
        self, letters: Sequence[DeadLetter], targets: Mapping[str, str], now_ms: int
    ) -> Awaitable[int]:
        """Give letters fresh attempts, at the target that `targets` names in place of theirs.

        Returns how many were still there, as does `purge`.
        """

    def purge(
        self, letters: Sequence[DeadLetter], now_ms: int, reason: str | None = None
    ) -> Awaitable[int]:
        """With a reason it is eventd's own doing, and counts as `dropped`."""

    # The catalog and schedules

    async def changes_since(self, version: int | None) -> catalog.Snapshot | catalog.Changes | None:
        """What has changed, or else every stored resource. None if it is still at `version`."""

    def change_catalog(self, edit: catalog.Edit, if_version: int | None) -> Awaitable[int]:
        """Returns the new version. Raises CatalogChanged, NotDrained, or as `edit_schedules` does.

        With no `if_version` the version stays, for replays, which do not bear on routing.
        """

    def edit_schedules(self, edit: catalog.ScheduleEdit) -> Awaitable[int]:
        """Returns how many it deleted. Raises StorageFull, OwnerDiffers or PresenceDiffers."""

    async def schedules(self, query: catalog.ScheduleQuery) -> list[StoredSchedule]: ...

    async def count_schedules(self, wanted: ScheduleFilter) -> int: ...

    async def upcoming(self, after: catalog.Due, limit: int) -> list[catalog.Due]:
        """The schedules that are due next, in order."""

    # The whole store

    def watch(self, watcher: Watcher, *kinds: type[Notice]) -> AbstractContextManager[None]:
        """Have notices of these kinds offered to a mailbox. The store never waits for it."""

    def configure(self, limits: storage.Limits) -> Awaitable[None]:
        """Applies to every write that is called after it."""

    async def usage(self) -> storage.Usage: ...

    def set_manual_clock(self, now_ms: int) -> Awaitable[None]: ...

    def flush(self) -> Awaitable[None]:
        """Commit every write so far without delay. On a full disk it returns early."""

    def backup(self) -> AsyncGenerator[int | bytes]:
        """The size of a consistent copy, then its bytes.

        Raises StorageFull or OSError; or in a cluster, ControlError.
        """

    async def run(self) -> None:
        """Raises the StoreError that leaves the store unusable. Cancelled, it closes the store."""
