"""Starts a shard's actor when it has work here, and stops it when its settings or place change."""

from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from eventd.actors.context import Context
from eventd.actors.delivery.actor import DeliveryActor, OpenSink
from eventd.actors.delivery.bounds import FreeRoom
from eventd.actors.delivery.messages import (
    LettersWaiting,
    RecordChanged,
    RowsAdded,
    Stop,
    ToDelivery,
    WorkReady,
)
from eventd.actors.delivery.residents import Residents
from eventd.actors.messages import (
    ActorEnded,
    ClockWentBack,
    EndpointEdited,
    StopDelivering,
    TargetsEdited,
    TimerFired,
    ToSupervisor,
    Wakeup,
)
from eventd.config.targets import MAX_SHARDS, MissingTarget, Target
from eventd.runtime.budgets import Budgets
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.turns import Slices, Turns
from eventd.store.deliveries import Lease, LeaseLost, Rekey, Removed, Shard, TargetStatus
from eventd.store.notices import LettersAdded, Missed, Rebalanced, TargetChanged, WorkAdded

ACTOR_NOTICES = 4  # Everything else that an actor hears is merged or asked for.
_START_UNITS = 4


@dataclass(slots=True)
class _Running:
    settings: Target
    revision: int  # Of the catalog that they were read from.
    inbox: Mailbox[ToDelivery]
    queue_arns: set[str] = field(default_factory=set)
    is_edited: bool = False


class DeliverySupervisor:
    def __init__(self, context: Context, budgets: Budgets, open_sink: OpenSink) -> None:
        self._context = context
        self._budgets = budgets
        self._open_sink = open_sink
        self._turns = Turns()
        self._residents = Residents(context)
        self._room = FreeRoom(context.store)
        self._running: dict[Shard, _Running] = {}
        self._cluster = context.store.cluster
        self._stopping: StopDelivering | None = None
        self._tasks: TaskGroup

    async def run(self) -> None:
        """Returns once it has been told to stop, and all its actors have."""
        inbox = self._context.supervisor
        with self._context.store.watch(inbox, WorkAdded, LettersAdded, TargetChanged, Rebalanced):
            async with anyio.create_task_group() as self._tasks:
                await self._look_at_all()
                while self._stopping is None or self._running:
                    self._let_endpoints_in()
                    for message in await inbox.receive():
                        await self._handle(message)
        inbox.close()
        assert self._stopping is not None
        self._stopping.answer.set_result(None)

    async def _handle(self, message: ToSupervisor) -> None:
        match message:
            case WorkAdded():
                await self._pass_on(message)
            case LettersAdded(queue_arn):
                self._pass_on_letters(queue_arn)
            case TargetChanged(target, _, try_now):
                if try_now:
                    self._residents.recall(target)  # Its next probe must not wait.
                for running in self._actors_of(target):
                    running.inbox.merge(RecordChanged(try_now), key=(RecordChanged, try_now))
            case ActorEnded(shard, has_retired):
                self._after_end(shard, has_retired)
            case EndpointEdited(name):
                self._follow_edit((name, 0))
            case TimerFired() | ClockWentBack():
                self._residents.wake_those_due(all_of_them=isinstance(message, ClockWentBack))
            case TargetsEdited() | Rebalanced():
                self._residents.forget_all()
                await self._stop_those_changed()
                await self._look_at_all()
            case Missed():
                self._residents.forget_all()
                for running in self._running.values():
                    running.inbox.merge(WorkReady(2**62))
                    for each in (RowsAdded(True), RecordChanged(True)):
                        running.inbox.merge(each, key=(type(each), True))
                await self._stop_those_changed()
                await self._look_at_all()
            case StopDelivering():
                self._stopping = message
                for running in self._running.values():
                    running.inbox.merge(Stop(is_shutdown=True))

    async def _pass_on(self, added: WorkAdded) -> None:
        slices = None
        for name, backlog in added.backlogs.items():
            if (running := self._running.get(shard := (name, added.shard))) is None:
                self._actor(shard, among=len(added.backlogs))  # A new actor looks at everything.
                slices = slices or Slices()
                await slices.pause()
            elif added.are_rows:
                running.inbox.merge(
                    RowsAdded(added.were_redriven), key=(RowsAdded, added.were_redriven)
                )
            else:
                running.inbox.hint(WorkReady(backlog))

    def _pass_on_letters(self, queue_arn: str) -> None:
        if running := self._actor((self._context.catalog.target_for(queue_arn), 0)):
            running.queue_arns.add(queue_arn)
            running.inbox.merge(LettersWaiting(queue_arn), key=queue_arn)

    async def _look_at_all(self) -> None:
        slices, catalog = Slices(), self._context.catalog
        for name, status in (await self._context.store.targets()).items():
            if status.has_letters_to_take:
                self._pass_on_letters(name)
            if status.counts.backlog:
                for number in status.shards:
                    self._actor((name, number))
            elif name not in catalog.endpoints and self._may_start((name, 0)):
                is_removed = _is_removed(catalog.settings_for(name))
                if is_removed and _has_more_than_letters(status) and not catalog.is_routed_to(name):
                    self._context.store.update_target(name, Removed())
            await slices.pause()

    async def _stop_those_changed(self) -> None:
        slices = Slices()
        for shard, running in list(self._running.items()):
            self._stop_if_changed(shard, running)
            await slices.pause()

    def _stop_if_changed(self, shard: Shard, running: _Running) -> None:
        is_edited = self._context.catalog.settings_for(shard[0]) != running.settings
        if (is_edited and not running.is_edited) or not self._is_placed_here(shard):
            running.is_edited |= is_edited
            running.inbox.merge(Stop(is_shutdown=self._stopping is not None))

    def _follow_edit(self, shard: Shard) -> None:
        had_work = self._residents.recall(shard[0]) is not None
        if running := self._running.get(shard):
            self._stop_if_changed(shard, running)
        elif had_work or _is_removed(self._context.catalog.settings_for(shard[0])):
            self._actor(shard, is_edited=True)

    def _after_end(self, shard: Shard, has_retired: bool) -> None:
        ended = self._running.pop(shard)
        ended.inbox.close()
        self._residents.note_ended(shard[0])
        if len(ended.inbox) or not has_retired:  # Work may have come as it was retiring.
            self._actor(shard, is_edited=ended.is_edited)
            for queue_arn in ended.queue_arns:
                self._pass_on_letters(queue_arn)

    def _is_placed_here(self, shard: Shard) -> bool:
        return self._cluster is None or self._cluster.is_placed_here(*shard)

    def _may_start(self, shard: Shard) -> bool:
        return shard not in self._running and self._is_placed_here(shard)

    def _actors_of(self, name: str) -> list[_Running]:
        """Shards past today's number may still have a backlog."""
        found = [self._actor((name, 0))]
        if self._cluster is not None:
            found += [self._running.get((name, number)) for number in range(1, MAX_SHARDS)]
        return [running for running in found if running is not None]

    def _actor(self, shard: Shard, *, is_edited: bool = False, among: int = 1) -> _Running | None:
        """An endpoint's waits its turn. It looks at everything then, so it misses no notice."""
        if shard[0] not in self._context.catalog.endpoints:
            self._start(shard, is_edited=is_edited)
        elif self._may_start(shard):
            self._residents.note_news(shard[0])
            self._residents.line_up(shard[0], is_edited=is_edited, among=among)
        return self._running.get(shard)

    def _let_endpoints_in(self) -> None:
        while following := self._residents.next_in_line(self._turns.waiting):
            name, is_edited, is_of_crowd = following
            if running := self._running.get((name, 0)):  # It is ending, and so will start again.
                running.inbox.merge(Wakeup())
            elif self._start((name, 0), is_edited=is_edited):
                self._residents.note_started(name, is_of_crowd=is_of_crowd)

    def _start(self, shard: Shard, *, is_edited: bool) -> bool:
        if self._stopping is not None or not self._may_start(shard):
            return False
        if (settings := self._context.catalog.settings_for(shard[0])).holds_backlog:
            return False
        inbox = Mailbox[ToDelivery](ACTOR_NOTICES, self._context.idle)
        running = self._running[shard] = _Running(settings, self._context.catalog.revision, inbox)
        self._tasks.start_soon(partial(self._serve, shard, running, is_edited=is_edited))
        return True

    async def _serve(self, shard: Shard, running: _Running, *, is_edited: bool) -> None:
        context, name, has_retired = self._context, shard[0], False
        if not self._turns.is_free:
            await self._turns.wait(is_healthy=False)
        self._turns.spend(_START_UNITS, 0)
        self._residents.note_first_turn(name)
        if (lease := await context.store.lease(*shard)) is not None:
            # By now this node's catalog is as new as any that has sent the shard work.
            is_current = context.catalog.revision == running.revision
            if is_current or context.catalog.settings_for(name) == running.settings:
                has_retired = await self._deliver(lease, running, is_edited=is_edited)
            else:
                running.is_edited = True
            await context.store.release(lease)
            # `status` lists ARNs that have been used.
            if has_retired and _is_removed(running.settings) and not name.startswith("arn:"):
                await context.store.update_target(name, Removed())
        context.supervisor.reply(ActorEnded(shard, has_retired))

    async def _deliver(self, lease: Lease, running: _Running, *, is_edited: bool) -> bool:
        """Says whether the actor retired."""
        context, settings = self._context, running.settings
        if is_removed := _is_removed(settings):  # No pause or outage may keep it from the DLQ.
            await context.store.update_target(lease.target, Removed())
            lease = lease._replace(record=Removed().applied_to(lease.record))
        if lease.record.order_path != settings.order_path:
            await context.store.update_target(lease.target, Rekey(settings.order_path, lease.shard))
        if is_edited:
            self._residents.recall(lease.target)
        shared = (self._budgets, self._turns, self._residents, self._room)
        actor = DeliveryActor(context, running.inbox, lease, settings, self._open_sink, *shared)
        try:
            return await actor.run(is_edited=is_edited or is_removed)
        except LeaseLost:
            return False


def _is_removed(settings: Target) -> bool:
    return isinstance(settings, MissingTarget) and not settings.holds


def _has_more_than_letters(status: TargetStatus) -> bool:
    record = status.record
    is_marked = record.paused_ms is not None or record.down_since_ms is not None
    return is_marked or not (status.counts.dead or status.has_letters_to_take)
