"""`Store` over SQLite. The interface documents each operation; the other modules have the SQL."""

from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from eventd.config.paths import DATABASE_NAME
from eventd.core.batch import Batch
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.core.model import Failure
from eventd.core.timetable import ScheduleFilter, StoredSchedule
from eventd.runtime.turns import Slices
from eventd.store import catalog, deliveries, events, notices, storage
from eventd.store.arrivals import Arrivals
from eventd.store.deliveries import Lease, LetterCursor, PageLimit, Taken, TargetStatus, Work
from eventd.store.events import Admission
from eventd.store.pages import PageReader
from eventd.store.sqlite import (
    archives,
    attempts,
    backup,
    dead_letters,
    publish,
    resources,
    schedules,
    search,
    settle,
    trace,
)
from eventd.store.sqlite.backlog import SqliteBacklog
from eventd.store.sqlite.batches import cache_over
from eventd.store.sqlite.database import Database, Transaction, WhenFull
from eventd.store.sqlite.prune import Pruner
from eventd.store.sqlite.queues import SqliteQueues
from eventd.store.sqlite.room import Room
from eventd.store.sqlite.space import Space
from eventd.store.sqlite.targets import Targets, weigh


class SqliteStore:
    cluster = None
    lookups_together = 64  # They run on the event loop, between acknowledgements.

    def __init__(self, directory: Path, limits: storage.Limits) -> None:
        """Raises StoreError. The caller has locked the directory."""
        self._watchers = notices.Watchers()
        self._space = Space(directory / DATABASE_NAME, limits.max_bytes)
        self._database = Database(directory / DATABASE_NAME, self._space, self._after_commit)
        self._cache = cache_over(self._database)
        self._arrivals = Arrivals()
        self._announced_seq = self._database.counts.counters.next_seq - 1
        self._room = Room(self._database, self._space, limits)
        self._pruner = Pruner(self._database, self._space, self._room)
        self._targets = Targets(self._database, self._watchers.tell)
        self.queues = SqliteQueues(self._database, self._room)
        backup.remove_unfinished_copies(directory)
        self.configure(limits)

    def publish(self, publication: events.Publication) -> Awaitable[events.Published]:
        def step(transaction: Transaction) -> events.Published:
            return publish.publish(transaction, publication, self._room)

        if isinstance(publication.progress, events.Forwarded):
            return self._targets.write(publication.progress.lease, step, WhenFull.REFUSE)
        return self._database.write(step, WhenFull.REFUSE)

    async def search(self, query: events.EventQuery, after: events.Cursor) -> events.EventPage:
        return search.search(self._database, query, after)

    async def extent(self, query: events.EventQuery) -> events.Extent:
        return await search.extent(self._database, query)

    async def trace(self, event_id: str) -> list[events.EventTrace]:
        return await trace.trace(self._database, event_id)

    async def list_batches(self, query: events.BatchQuery, before_seq: int) -> events.BatchList:
        return search.list_batches(self._database, query, before_seq)

    async def read_batches(self, seqs: Sequence[int]) -> list[Batch]:
        return search.read_batches(self._database, seqs)

    async def states(self, wanted: Sequence[events.Routed]) -> list[events.DeliveryTrace]:
        with self._database.snapshot():
            return trace.states(self._database, wanted)

    async def attempts(self, wanted: Sequence[events.Routed]) -> list[events.AttemptLog]:
        return attempts.read(self._database, wanted)

    async def prune(self, what: storage.Expired | storage.WholeArchive) -> storage.Pruned:
        return await self._pruner.prune(what)

    async def lease(self, target: str, shard: int = 0) -> Lease | None:
        assert shard == 0, "one process has no use for shards"
        return await self._targets.lease(target)

    def release(self, lease: Lease) -> Awaitable[None]:
        self._arrivals.forget((lease.target, 0))
        return self._targets.release(lease)

    async def take(
        self, lease: Lease, want: deliveries.Want, taken: Taken, limit: PageLimit
    ) -> Work:
        self._targets.check(lease)
        database, cache, target = self._database, self._cache, lease.target
        shard = (target, 0)
        if isinstance(want, deliveries.Fresh):
            # A batch is visible just before it is announced and cached, but costs more to read.
            reader = PageReader(
                SqliteBacklog(database, target, self._announced_seq), cache, taken, limit
            )
            return await reader.read(want, shard, self._arrivals)
        if isinstance(want, deliveries.Letters):
            return await dead_letters.for_queue(database, cache, want, limit)
        reader = PageReader(SqliteBacklog(database, target), cache, taken, limit)
        with database.snapshot() if isinstance(want, deliveries.Unkeyed) else nullcontext():
            return await reader.read(want, shard, self._arrivals)

    def settle(self, lease: Lease, results: deliveries.Results) -> Awaitable[None]:
        needs_room = results.archive is not None or bool(results.messages)

        def record_health() -> None:
            if results.health is not None:
                self._targets.change(lease.target, **results.health._asdict())

        def step(transaction: Transaction) -> None:
            if needs_room:
                self._room.admit(transaction, Admission.ARCHIVE, results.now_ms)
                record_health()  # Only now is it known that this write is not refused.
            if results.messages:
                self.queues.add(transaction, results.messages)
            if results.archive is not None:
                archives.append(transaction, results.archive, results.delivered)
                self._room.count_written(sum([len(d.event) for d in results.delivered]))
                self._pruner.note_archived(results.archive)
            error_length = self._room.error_length if results.retries or results.letters else None
            settle.settle(transaction, lease.target, results, error_length)
            if results.attempts and self._room.may_log_attempts:
                self._room.count_written(attempts.append(transaction, lease.target, results))
            dead_letters.record_offers(transaction, results.letters, results.now_ms, error_length)

        if not needs_room and self._targets.holds(lease):
            record_health()
        return self._targets.write(lease, step, lazy=not results.is_urgent)

    def update_target(self, name: str, change: deliveries.TargetChange) -> Awaitable[None]:
        return self._targets.update(name, change)

    async def targets(
        self, names: Sequence[str] | None = None, *, with_ages: bool = False
    ) -> dict[str, TargetStatus]:
        database, targets, slices = self._database, self._targets, Slices()
        queues = set(dead_letters.queues_with_letters(database, names))
        if names is None:
            names = list(
                {*database.counts.targets, *targets.records, *targets.once_leased, *queues}
            )
        found = {}
        for name in names:
            counts, was_leased = database.counts.targets.get(name), name in targets.once_leased
            if counts is None and not (was_leased or name in targets.records or name in queues):
                continue
            counts, oldest_ms = replace(counts or deliveries.TargetCounts()), None
            if with_ages and counts.backlog:
                reader = PageReader(
                    SqliteBacklog(database, name), self._cache, Taken(), PageLimit(1, 0)
                )
                oldest_ms = await reader.oldest_age_start_ms()
            record = targets.record(name)
            found[name] = TargetStatus(counts, record, was_leased, oldest_ms, name in queues)
            await slices.pause()
        return found

    async def weigh(self, target: str) -> deliveries.Weight:
        return weigh(self._database, target)

    def add_dead(self, lease: Lease, failures: Sequence[Failure], now_ms: int) -> Awaitable[int]:
        def step(transaction: Transaction) -> int:
            error_length = self._room.error_length
            return dead_letters.add(transaction, lease.target, failures, now_ms, error_length)

        return self._targets.write(lease, step)

    async def list_dead(
        self, wanted: DeadLetterFilter, cursor: LetterCursor | None, limit: int
    ) -> tuple[list[DeadLetter], LetterCursor | None]:
        return await dead_letters.page(self._database, self._cache, wanted, cursor, limit)

    async def dead_reasons(self, target: str, latest: int) -> list[ReasonCount]:
        return dead_letters.reasons(self._database, target, latest)

    def redrive(
        self, letters: Sequence[DeadLetter], targets: Mapping[str, str], now_ms: int
    ) -> Awaitable[int]:
        def step(transaction: Transaction) -> int:
            count = dead_letters.redrive(transaction, letters, targets, now_ms)
            self._room.leave_room_to_move(transaction)
            return count

        return self._database.write(step)

    def purge(
        self, letters: Sequence[DeadLetter], now_ms: int, reason: str | None = None
    ) -> Awaitable[int]:
        return self._database.write(lambda t: dead_letters.purge(t, letters, now_ms, reason))

    async def changes_since(self, version: int | None) -> catalog.Snapshot | None:
        if version == self._database.counts.counters.catalog_version:
            return None
        snapshot = resources.load(self._database)
        return None if snapshot.version == version else snapshot

    def change_catalog(self, edit: catalog.Edit, if_version: int | None) -> Awaitable[int]:
        def step(transaction: Transaction) -> int:
            counters = transaction.counts.counters
            if if_version not in (None, counters.catalog_version):
                raise catalog.CatalogChanged(counters.catalog_version)
            if edit.schedules is not None:
                self._edit_schedules(transaction, edit.schedules)
            for resource in edit.delete:
                resources.delete(transaction, resource)
            for resource in edit.save:
                resources.save(transaction, resource)
            if if_version is not None:
                counters.catalog_version += 1
                transaction.notices.append(notices.CatalogEdited(counters.catalog_version))
            return counters.catalog_version

        return self._database.write(step, WhenFull.REFUSE)

    def edit_schedules(self, edit: catalog.ScheduleEdit) -> Awaitable[int]:
        return self._database.write(lambda t: self._edit_schedules(t, edit), WhenFull.REFUSE)

    async def schedules(self, query: catalog.ScheduleQuery) -> list[StoredSchedule]:
        return schedules.select(self._database, query)

    async def count_schedules(self, wanted: ScheduleFilter) -> int:
        return await schedules.count(self._database, wanted)

    async def upcoming(self, after: catalog.Due, limit: int) -> list[catalog.Due]:
        return schedules.upcoming(self._database, after, limit)

    def watch(
        self, watcher: notices.Watcher, *kinds: type[notices.Notice]
    ) -> AbstractContextManager[None]:
        return self._watchers.watch(watcher, kinds)

    def configure(self, limits: storage.Limits) -> Awaitable[None]:
        self._room.limits, self._space.max_bytes = limits, limits.max_bytes
        self._pruner.review_soon()
        self._database.write(self._room.apply_limits)
        return self._database.flush()

    async def usage(self) -> storage.Usage:
        self._database.measure_space()
        counters = self._database.counts.counters
        return storage.Usage(
            accepted=counters.accepted,
            unmatched=counters.unmatched,
            fired=counters.fired,
            skipped=counters.skipped,
            manual_clock_ms=counters.manual_clock_ms,
            used_bytes=self._space.used_bytes,
            reserved_bytes=self._database.counts.reserved_bytes,
            max_bytes=int(self._space.max_bytes),
            disk_free_bytes=self._space.disk_free_bytes,
            history_bytes=counters.history_bytes,
            history_start_ms=self._pruner.history_start_ms(),
            is_tight=self._room.is_tight,
            why_full=self._room.why_full(),
        )

    def set_manual_clock(self, now_ms: int) -> Awaitable[None]:
        def step(transaction: Transaction) -> None:
            transaction.counts.counters.manual_clock_ms = now_ms

        return self._database.write(step)

    def flush(self) -> Awaitable[None]:
        return self._database.flush()

    def backup(self) -> AsyncGenerator[int | bytes]:
        return backup.stream(self._database, self._space)

    async def run(self) -> None:
        try:
            await self._database.run()
        finally:
            self.close()

    def close(self) -> None:
        self._database.close()

    def _edit_schedules(self, transaction: Transaction, edit: catalog.ScheduleEdit) -> int:
        if edit.needs_room:
            self._room.admit(transaction, Admission.NEW, edit.now_ms)
        size_bytes, deleted = schedules.edit(transaction, edit)
        self._room.count_written(size_bytes)
        return deleted

    def _after_commit(self, transaction: Transaction) -> None:
        self._announced_seq = transaction.counts.counters.next_seq - 1
        self._arrivals.add(transaction.new_pending)
        tell = self._watchers.tell
        for notice in transaction.notices:
            if type(notice) is notices.EventsAdded:
                self._cache.add_new(notice.batch)
            tell(notice)
        if self._room.review(transaction.connection):
            tell(notices.RoomFreed())
        if self._pruner.has_become_due():
            tell(notices.PruneDue())
