"""`Store` over PostgreSQL. The interface documents each operation."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import anyio

from eventd.core.batch import Batch
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.core.errors import ControlError, StoreError
from eventd.core.model import Failure
from eventd.core.timetable import ScheduleFilter, StoredSchedule
from eventd.store import catalog, deliveries, events, notices, storage
from eventd.store.arrivals import Arrivals
from eventd.store.deliveries import (
    Lease,
    LeaseLost,
    LetterCursor,
    PageLimit,
    Taken,
    TargetStatus,
    Work,
)
from eventd.store.events import Admission
from eventd.store.pages import PageReader
from eventd.store.postgres import (
    attempts,
    bodies,
    dead_letters,
    history,
    journal,
    publish,
    queues,
    resources,
    schedules,
    settle,
    targets,
)
from eventd.store.postgres.address import servers_in
from eventd.store.postgres.announcer import Announcer
from eventd.store.postgres.backlog import PostgresBacklog
from eventd.store.postgres.bodies import BatchGone, Loader
from eventd.store.postgres.cluster import PostgresCluster
from eventd.store.postgres.commit import Commit, Step, nothing, result_of
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.leases import Leases
from eventd.store.postgres.membership import Membership
from eventd.store.postgres.prune import Pruner
from eventd.store.postgres.room import Room
from eventd.store.postgres.session import Session, SessionEnded
from eventd.store.postgres.shards import Sharder
from eventd.store.postgres.writer import Writer

_NO_BACKUP = (
    "a cluster's data is in PostgreSQL; back it up with pg_basebackup or pg_dump, "
    "from a standby if there is one"
)


class PostgresStore:
    lookups_together = 4_096  # A round trip takes several passes of the event loop.

    def __init__(
        self, url: str, directory: Path, limits: storage.Limits, *, is_alone: bool = False
    ) -> None:
        """Raises StoreError. It joins in `run`, refusing to share the database if `is_alone`."""
        database = self._database = Database(servers_in(url))
        self._watchers = notices.Watchers()
        self._membership = Membership(database, directory, is_alone=is_alone)
        feed = self._feed = Feed(database)
        writer = self._writer = Writer(database, self._membership, feed)
        self._leases = Leases(database, self._membership, feed, writer)
        self._room = Room(limits)
        self._pruner = Pruner(database, feed, writer, self._room)
        self._loader = Loader(database)
        self._lookups = targets.Lookups(database)
        self._arrivals = Arrivals()
        self._sharder = Sharder()
        self._announcer = Announcer(database, self._watchers, self._arrivals)
        self.queues = queues.PostgresQueues(database, feed, writer, self._pruner)
        self.cluster = PostgresCluster(database, self._membership, feed, writer, self._watchers)

        self._membership.on_position = feed.note_position
        feed.on_read, feed.on_announce = self._note_entry, self._announcer.announce
        writer.on_batch = self._note_own_batch
        self._announcer.on_handover = self._leases.note_handover
        self._announcer.on_roll_call = self.cluster.note_roll_call

    def publish(self, publication: events.Publication) -> Awaitable[events.Published]:
        build = partial(
            publish.build,
            publication=publication,
            limits=self._room.limits,
            admit=self._pruner.admitter(publication.admission, publication.batch.at_ms),
            sharder=self._sharder,
        )
        if isinstance(publication.progress, events.Forwarded):
            return self._leases.write(publication.progress.lease, build)
        return self._writer.write(build, may_be_refused=True)

    async def search(self, query: events.EventQuery, after: events.Cursor) -> events.EventPage:
        if query.archive is None and query.last_seq > self._feed.last_seq:
            await self._feed.catch_up()
        return await history.search(self._database, query, after, self._feed.last_seq)

    async def extent(self, query: events.EventQuery) -> events.Extent:
        await self._feed.catch_up()
        return await history.extent(self._database, query, self._feed.last_seq)

    async def trace(self, event_id: str) -> list[events.EventTrace]:
        return await history.trace(self._database, event_id)

    async def list_batches(self, query: events.BatchQuery, before_seq: int) -> events.BatchList:
        return await history.list_batches(self._database, query, before_seq)

    async def read_batches(self, seqs: Sequence[int]) -> list[Batch]:
        return await bodies.read(self._database, seqs)

    async def states(self, wanted: Sequence[events.Routed]) -> list[events.DeliveryTrace]:
        return await history.states(self._database, wanted)

    async def attempts(self, wanted: Sequence[events.Routed]) -> list[events.AttemptLog]:
        return await attempts.read(self._database, wanted)

    async def prune(self, what: storage.Expired | storage.WholeArchive) -> storage.Pruned:
        return await self._pruner.prune(what)

    async def lease(self, target: str, shard: int = 0) -> Lease | None:
        self._arrivals.forget((target, shard))
        return await self._leases.lease((target, shard))

    def release(self, lease: Lease) -> Awaitable[None]:
        self._arrivals.forget((lease.target, lease.shard))
        return self._leases.release(lease)

    async def take(
        self, lease: Lease, want: deliveries.Want, taken: Taken, limit: PageLimit
    ) -> Work:
        self._leases.check(lease)
        database, cache, last_seq = self._database, self._loader.cache, self._feed.announced_seq
        shard = (lease.target, lease.shard)
        try:
            if isinstance(want, deliveries.Letters):
                work = await dead_letters.for_queue(database, cache, want, last_seq, limit)
            else:
                reader = PageReader(PostgresBacklog(database, shard, last_seq), cache, taken, limit)
                work = await reader.read(want, shard, self._arrivals)
        except BatchGone as error:
            await self._membership.beat_now()  # Only another holder can have settled the delivery.
            if self._leases.holds(lease):
                database.fail(error)
            raise LeaseLost.of(lease) from None
        self._leases.check(lease)
        return work

    def settle(self, lease: Lease, results: deliveries.Results) -> Awaitable[None]:
        needs_room = results.archive is not None or results.messages
        admit = self._pruner.admitter(Admission.ARCHIVE, results.now_ms) if needs_room else None

        async def build(commit: Commit) -> Step[None]:
            if admit:
                admit(commit)
            error_length = self._room.error_length if results.retries or results.letters else None
            document = settle.document_for(commit, lease, results, error_length)
            if results.messages:
                document |= queues.to_add(commit, results.messages)
            if results.attempts and self._room.may_log_attempts:
                document |= attempts.to_append(commit, results)
            if results.letters:
                commit.change_shared_rows()
                document["offers"] = dead_letters.offers(
                    results.letters, results.now_ms, error_length
                )
            return Step(document, nothing)

        return self._leases.write(lease, build, is_lazy=not results.is_urgent)

    def update_target(self, name: str, change: deliveries.TargetChange) -> Awaitable[None]:
        return targets.update(self._writer, name, change)

    async def targets(
        self, names: Sequence[str] | None = None, *, with_ages: bool = False
    ) -> dict[str, TargetStatus]:
        if names is not None and not with_ages:
            return await self._lookups.describe(names)
        return await targets.describe(self._database, names, with_ages)

    async def weigh(self, target: str) -> deliveries.Weight:
        return await targets.weigh(self._database, target)

    def add_dead(self, lease: Lease, failures: Sequence[Failure], now_ms: int) -> Awaitable[int]:
        async def build(commit: Commit) -> Step[int]:
            error_length = self._room.error_length
            return Step(
                settle.dead_document(commit, lease, failures, now_ms, error_length), result_of
            )

        return self._leases.write(lease, build)

    async def list_dead(
        self, wanted: DeadLetterFilter, cursor: LetterCursor | None, limit: int
    ) -> tuple[list[DeadLetter], LetterCursor | None]:
        if cursor is None:
            await self._feed.catch_up()
            cursor = LetterCursor(0, self._feed.last_seq)
        return await dead_letters.page(self._database, self._loader.cache, wanted, cursor, limit)

    async def dead_reasons(self, target: str, latest: int) -> list[ReasonCount]:
        return await dead_letters.reasons(self._database, target, latest)

    def redrive(
        self, letters: Sequence[DeadLetter], targets: Mapping[str, str], now_ms: int
    ) -> Awaitable[int]:
        spreads = self._room.limits.spreads
        return self._writer.write_step(
            dead_letters.redrive(letters, targets, now_ms, self._sharder, spreads)
        )

    def purge(
        self, letters: Sequence[DeadLetter], now_ms: int, reason: str | None = None
    ) -> Awaitable[int]:
        return self._writer.write_step(dead_letters.purge(letters, now_ms, reason))

    async def changes_since(self, version: int | None) -> catalog.Snapshot | catalog.Changes | None:
        return await resources.changes_since(self._database, version)

    def change_catalog(self, edit: catalog.Edit, if_version: int | None) -> Awaitable[int]:
        admit = self._admitter_for(edit.schedules)

        async def build(commit: Commit) -> Step[int]:
            admit(commit)
            return await resources.change(commit, edit, if_version)

        return self._writer.write(build)

    def edit_schedules(self, edit: catalog.ScheduleEdit) -> Awaitable[int]:
        admit = self._admitter_for(edit)

        async def build(commit: Commit) -> Step[int]:
            admit(commit)
            return Step(await schedules.edit(commit, edit) | {"do": "edit_schedules"}, result_of)

        return self._writer.write(build)

    async def schedules(self, query: catalog.ScheduleQuery) -> list[StoredSchedule]:
        found = await schedules.select(self._database, query)
        if isinstance(query, catalog.Numbered) and any(row.schedule.rule for row in found):
            await self._feed.catch_up(with_catalog=True)  # To be fired, one needs its rule.
        return found

    async def count_schedules(self, wanted: ScheduleFilter) -> int:
        return await schedules.count(self._database, wanted)

    async def upcoming(self, after: catalog.Due, limit: int) -> list[catalog.Due]:
        return await schedules.upcoming(self._database, after, limit)

    def watch(
        self, watcher: notices.Watcher, *kinds: type[notices.Notice]
    ) -> AbstractContextManager[None]:
        return self._watchers.watch(watcher, kinds)

    def configure(self, limits: storage.Limits) -> Awaitable[None]:
        self._room.configure(limits)
        self._pruner.review_soon()
        self._review()
        return self._writer.flush()

    async def usage(self) -> storage.Usage:
        await self._feed.catch_up()
        manual_clock_ms = await self._database.value("SELECT manual_clock_ms FROM cluster")
        start_ms, room = await history.start_ms(self._database), self._room
        return storage.Usage(
            accepted=room.totals["accepted"],
            unmatched=room.totals["unmatched"],
            fired=room.totals["fired"],
            skipped=room.totals["skipped"],
            manual_clock_ms=manual_clock_ms,
            used_bytes=room.used_bytes,
            reserved_bytes=room.totals["reserved_bytes"],
            max_bytes=room.limits.max_bytes,
            disk_free_bytes=None,
            history_bytes=room.totals["history_bytes"],
            history_start_ms=start_ms,
            is_tight=room.is_tight,
            why_full=room.why_full(),
        )

    def set_manual_clock(self, now_ms: int) -> Awaitable[None]:
        return self._writer.write_step({"do": "set_clock", "now_ms": now_ms})

    def flush(self) -> Awaitable[None]:
        return self._writer.flush()

    def backup(self) -> AsyncGenerator[int | bytes]:
        raise ControlError(_NO_BACKUP)

    async def run(self) -> None:
        database = self._database
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(database.keep_joined, self._join, self._serve)
                for task in (self._writer.run, self._announcer.run, database.failed):
                    tasks.start_soon(task)
        except* StoreError as errors:
            raise _first(errors) from None
        finally:
            self._writer.close()
            self._loader.close()
            self._lookups.close()
            database.close()

    async def _join(self, session: Session) -> None:
        await self._membership.join(session)
        await session.listen(
            eventd_journal=lambda pos: self._feed.note_position(int(pos)),
            eventd_nodes=self._membership.note_news,
        )
        self._room.start((await self._feed.start(session)).totals)
        await self._membership.beat(session)

    async def _serve(self, session: Session) -> None:
        async def until_ended(task: Callable[[Session], Awaitable[None]]) -> None:
            with suppress(SessionEnded):
                await task(session)

        self._announcer.start_afresh()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(until_ended, self._membership.run)
            tasks.start_soon(until_ended, self._feed.run)
            await asyncio.shield(session.ended)
            tasks.cancel_scope.cancel()

    def _admitter_for(self, edit: catalog.ScheduleEdit | None) -> Callable[[Commit], None]:
        if edit is None or not edit.needs_room:
            return lambda _: None
        return self._pruner.admitter(Admission.NEW, edit.now_ms)

    def _note_own_batch(self, batch: Batch) -> None:
        self._loader.cache.add_new(batch)
        self._announcer.note_own(batch, self._feed.last_seq)

    def _note_entry(self, entry: journal.Entry) -> None:
        self._room.add(entry.totals)
        self.cluster.note_entry(entry)
        for step in entry.news:
            for news in step:
                if type(news) is journal.CatalogNews:
                    self._watchers.tell(notices.CatalogEdited(news.version))
                elif type(news) is journal.LooseNews:
                    self._pruner.review_soon()
        self._review()

    def _review(self) -> None:
        if self._room.review():
            self._watchers.tell(notices.RoomFreed())
        if self._pruner.has_become_due():
            self._watchers.tell(notices.PruneDue())


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
