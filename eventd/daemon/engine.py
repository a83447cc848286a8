"""The store and the actors, wired together. Sockets, signals and systemd are the daemon's."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from eventd.actors.announcer import Announcer
from eventd.actors.delivery.fleet import Fleet
from eventd.actors.delivery.services import Services
from eventd.actors.dlq import DlqActor
from eventd.actors.ingest import MAILBOX_SUBMISSIONS, IngestActor
from eventd.actors.matcher import MatcherActor
from eventd.actors.replayer import Replayer
from eventd.actors.scheduler import Scheduler
from eventd.actors.sweeper import Sweeper
from eventd.actors.tick import TickActor
from eventd.config.load import Config
from eventd.config.targets import ArchiveTarget, BusTarget, MissingTarget, Target
from eventd.core.model import Delivery, Event, Refused
from eventd.core.routing import RoutingTable
from eventd.runtime.clock import Clock, ManualClock
from eventd.runtime.idle import Activity
from eventd.runtime.mailbox import Submission
from eventd.runtime.stats import Stats
from eventd.service.catalog import Catalog
from eventd.service.dead_letters import DeadLetterControl
from eventd.service.errors import ControlError
from eventd.service.replays import ReplayControl
from eventd.service.resources import Control
from eventd.service.schedules import ScheduleControl
from eventd.store.sqlite.archives import Archives
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.dead_letters import Burial, DeadLetters
from eventd.store.sqlite.queue import Settlement, TargetQueue
from eventd.store.sqlite.schedules import Schedules
from eventd.targets.factory import open_sink
from eventd.targets.internal import ArchiveSink, BusSink, MissingSink
from eventd.targets.sink import Sink

DLQ_MAILBOX = 64


class Engine:
    def __init__(self, directory: Path, config: Config, *, manual_clock: bool = False) -> None:
        settings = config.daemon
        self.directory = directory
        self._first_config = config
        activity = Activity()
        stats = self.stats = Stats()
        routing = self.routing = RoutingTable()

        database = self.database = Database(directory, settings.max_storage_bytes, activity)
        self.batches = Batches(database)
        self.letters = DeadLetters(database, self.batches)
        self.stored_schedules = Schedules(database)
        self.archives = Archives(database)
        catalog = self.catalog = Catalog(database)
        clock = self.clock = Clock()
        if manual_clock:
            stored_ms = database.tally.counters.manual_clock_ms
            clock = self.clock = ManualClock(clock.now_ms() if stored_ms is None else stored_ms)

        to_matcher, matcher_mailbox = anyio.create_memory_object_stream[Submission](
            MAILBOX_SUBMISSIONS
        )
        self._to_dlq, dlq_mailbox = anyio.create_memory_object_stream[Burial](DLQ_MAILBOX)
        tick = self.tick = TickActor(clock, activity)
        ingest = self.ingest = IngestActor(
            settings, to_matcher, lambda: self._sweeper.make_room(), clock, activity, stats
        )
        self.matcher = MatcherActor(
            settings,
            matcher_mailbox,
            routing,
            catalog.target_for,
            database,
            self.batches,
            clock,
            stats,
        )
        self._announcer = Announcer(
            routing, catalog.target_for, self.read, ingest.publish, activity
        )
        announce = self._announcer.announce
        self._sweeper: Sweeper = Sweeper(
            settings,
            database,
            self.batches,
            catalog.archives.values,
            announce,
            tick,
            clock,
            activity,
        )
        services = Services(
            database=database,
            batches=self.batches,
            routing=routing,
            dlq=self._to_dlq,
            open_sink=self._open_sink,
            flush=ingest.flush,
            announce=announce,
            timers=tick,
            clock=clock,
            activity=activity,
            stats=stats,
        )
        fleet = self.fleet = Fleet(catalog.settings_for, services)
        self.dlq = DlqActor(
            dlq_mailbox,
            database,
            self.letters,
            catalog.target_for,
            fleet.send_once,
            announce,
            clock,
            activity,
            stats,
        )
        self.scheduler = Scheduler(
            self.stored_schedules,
            routing,
            lambda: ingest.reader,
            ingest.publish,
            tick,
            clock,
            activity,
            stats,
        )
        self._replayer = Replayer(
            database,
            self.batches,
            routing,
            catalog.target_for,
            catalog.settings_for,
            ingest.publish,
            clock,
            activity,
        )

        self.schedules = ScheduleControl(database, self.stored_schedules, self.scheduler, clock)
        self.control = Control(catalog, routing, database, fleet, self.schedules)
        self.dead_letters = DeadLetterControl(
            database, self.letters, fleet, catalog.target_for, clock
        )
        self.replays = ReplayControl(self._replayer, catalog)

        database.after_commit = self._sweeper.after_commit
        self.matcher.listeners.append(fleet.batch_committed)
        self.matcher.on_delayed = self.scheduler.wake
        tick.step_listeners += [self.scheduler.clock_stepped, fleet.clock_stepped]
        self.control.config_listeners.append(self._configure)
        self.control.on_archive_saved = self._sweeper.wake
        self._delivering = anyio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        """Leaving is as abrupt as a crash, and as safe. `drain` first spares some repeats."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.database.watch)
                await self.control.apply_config(self._first_config)
                if isinstance(self.clock, ManualClock):
                    await self._store_time(self.clock.now_ms())
                for actor in (self.ingest, self.matcher, self.dlq, self.tick, self.scheduler):
                    tasks.start_soon(actor.run)
                for task in (self._sweeper.run, self._announcer.run, self._replayer.run):
                    tasks.start_soon(task)
                tasks.start_soon(self._deliver)
                await asyncio.sleep(0)  # Each marks itself busy, so an early `wait` does wait.
                yield self
                tasks.cancel_scope.cancel()
        finally:
            self._to_dlq.close()
            self.database.close()

    async def drain(self) -> None:
        """Let attempts in flight finish briefly, and store what became of them."""
        self.fleet.stop()
        await self._delivering.wait()
        await self.ingest.flush()
        self.stats.summarise()

    def warnings(self) -> list[str]:
        """Signs that the data directory was last run in another way."""
        found, tally = [], self.database.tally
        if self.catalog.config.is_absent and (
            self.stored_schedules.from_file()
            or any(t.backlog and self.catalog.is_held(name) for name, t in tally.targets.items())
        ):
            found.append("an earlier file's deliveries and schedules are held; start with --config")
        if (tally.counters.manual_clock_ms or 0) > self.clock.now_ms():
            found.append("a manual clock ran ahead of now; stored schedules and retries go by it")
        return found

    def read(self, text: bytes) -> Event | Refused:
        return self.ingest.reader.read(text, self.ingest.time_now())

    async def advance_clock(self, duration_ms: int) -> None:
        if not isinstance(self.clock, ManualClock):
            raise ControlError("the daemon is on the real clock; start it with --clock manual")
        await self.tick.advance(duration_ms, self._store_time)

    async def _deliver(self) -> None:
        await self.fleet.run()
        self._delivering.set()

    async def _store_time(self, now_ms: int) -> None:
        def store(transaction: Transaction) -> None:
            transaction.tally.counters.manual_clock_ms = now_ms

        await self.database.write(store)

    def _configure(self, config: Config) -> None:
        self.ingest.configure(config.daemon)
        self._sweeper.configure(config.daemon)
        self.matcher.settings = config.daemon
        self.matcher.backlog_limits = {
            name: target.max_backlog
            for name, target in config.targets.items()
            if target.max_backlog is not None and target.when_full == "refuse"
        }

    def _open_sink(self, name: str, settings: Target) -> Sink:
        queue = TargetQueue(self.database, self.batches, name)

        def settle(transaction: Transaction, deliveries: Sequence[Delivery]) -> None:
            queue.settle(transaction, Settlement(list(deliveries)), self.clock.now_ms())

        match settings:
            case BusTarget(bus=bus):
                return BusSink(bus, self.routing.buses, self.read, self.ingest.publish, settle)
            case ArchiveTarget(archive=archive):
                return ArchiveSink(archive, self.database, settle, self._sweeper.after_archiving)
            case MissingTarget(reason=reason):
                return MissingSink(reason)
        return open_sink(name, settings, self.directory)
