"""Starts a target's actor when it has work, and starts it afresh when its settings change."""

from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from eventd.actors.context import Context
from eventd.actors.delivery.actor import DeliveryActor, OpenSink
from eventd.actors.delivery.messages import (
    LettersWaiting,
    RecordChanged,
    RowsAdded,
    Stop,
    ToDelivery,
    WorkReady,
)
from eventd.actors.messages import ActorEnded, StopDelivering, TargetsEdited, ToSupervisor
from eventd.config.targets import MissingTarget, Target
from eventd.runtime.budgets import Budgets
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.turns import Slices, Turns
from eventd.store.deliveries import LeaseLost, Rekey, Removed, TargetStatus
from eventd.store.notices import LettersAdded, Missed, TargetChanged, WorkAdded

ACTOR_NOTICES = 4  # Everything else that an actor hears is merged or asked for.
_START_UNITS = 4


@dataclass(slots=True)
class _Running:
    settings: Target
    inbox: Mailbox[ToDelivery]
    queue_arns: set[str] = field(default_factory=set)
    is_edited: bool = False


class DeliverySupervisor:
    def __init__(self, context: Context, budgets: Budgets, open_sink: OpenSink) -> None:
        self._context = context
        self._budgets = budgets
        self._open_sink = open_sink
        self._turns = Turns()
        self._running: dict[str, _Running] = {}
        self._stopping: StopDelivering | None = None
        self._tasks: TaskGroup

    async def run(self) -> None:
        """Returns once it has been told to stop, and all its actors have."""
        inbox = self._context.supervisor
        with self._context.store.watch(inbox, WorkAdded, LettersAdded, TargetChanged):
            async with anyio.create_task_group() as self._tasks:
                await self._look_at_all()
                while self._stopping is None or self._running:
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
                if running := self._actor(target):
                    running.inbox.merge(RecordChanged(try_now), key=(RecordChanged, try_now))
            case ActorEnded(target, has_retired):
                self._after_end(target, has_retired)
            case TargetsEdited():
                await self._stop_those_edited()
                await self._look_at_all()
            case Missed():
                for running in self._running.values():
                    running.inbox.merge(WorkReady(2**62))
                    for each in (RowsAdded(True), RecordChanged(True)):
                        running.inbox.merge(each, key=(type(each), True))
                await self._look_at_all()
            case StopDelivering():
                self._stopping = message
                for running in self._running.values():
                    running.inbox.merge(Stop(is_shutdown=True))

    async def _pass_on(self, added: WorkAdded) -> None:
        slices = None
        for name, backlog in added.backlogs.items():
            if (running := self._running.get(name)) is None:
                self._actor(name)  # A new actor looks at everything.
                slices = slices or Slices()
                await slices.pause()
            elif added.are_rows:
                running.inbox.merge(
                    RowsAdded(added.were_redriven), key=(RowsAdded, added.were_redriven)
                )
            else:
                running.inbox.hint(WorkReady(backlog))

    def _pass_on_letters(self, queue_arn: str) -> None:
        if running := self._actor(self._context.catalog.target_for(queue_arn)):
            running.queue_arns.add(queue_arn)
            running.inbox.merge(LettersWaiting(queue_arn), key=queue_arn)

    async def _look_at_all(self) -> None:
        slices, catalog = Slices(), self._context.catalog
        for name, status in (await self._context.store.targets()).items():
            if status.has_letters_to_take:
                self._pass_on_letters(name)
            if status.counts.backlog:
                self._actor(name)
            elif name not in self._running and _is_removed(catalog.settings_for(name)):
                if _has_more_than_letters(status) and not catalog.is_routed_to(name):
                    self._context.store.update_target(name, Removed())
            await slices.pause()

    async def _stop_those_edited(self) -> None:
        slices = Slices()
        for name, running in list(self._running.items()):
            if (
                not running.is_edited
                and self._context.catalog.settings_for(name) != running.settings
            ):
                running.is_edited = True
                running.inbox.merge(Stop(is_shutdown=self._stopping is not None))
            await slices.pause()

    def _after_end(self, name: str, has_retired: bool) -> None:
        ended = self._running.pop(name)
        ended.inbox.close()
        if len(ended.inbox) or not has_retired:  # Work may have come as it was retiring.
            self._actor(name, is_edited=ended.is_edited)
            for queue_arn in ended.queue_arns:
                self._pass_on_letters(queue_arn)

    def _actor(self, name: str, *, is_edited: bool = False) -> _Running | None:
        if name not in self._running and self._stopping is None:
            settings = self._context.catalog.settings_for(name)
            if not settings.holds_backlog:
                running = _Running(settings, Mailbox(ACTOR_NOTICES, self._context.idle))
                self._running[name] = running
                self._tasks.start_soon(partial(self._serve, name, running, is_edited=is_edited))
        return self._running.get(name)

    async def _serve(self, name: str, running: _Running, *, is_edited: bool) -> None:
        context, settings, has_retired = self._context, running.settings, True
        store, is_removed = context.store, _is_removed(running.settings)
        if not self._turns.is_free:
            await self._turns.wait(is_healthy=False)
        self._turns.spend(_START_UNITS, 0)
        if is_removed:  # No pause or outage may keep its backlog from the DLQ.
            await store.update_target(name, Removed())
        if (lease := await store.lease(name)) is not None:
            if lease.record.order_path != settings.order_path:
                await store.update_target(name, Rekey(settings.order_path))
            actor = DeliveryActor(
                context, running.inbox, lease, settings, self._open_sink, self._budgets, self._turns
            )
            try:
                has_retired = await actor.run(is_edited=is_edited or is_removed)
            except LeaseLost:
                has_retired = False
            await store.release(lease)
            if is_removed and has_retired and not name.startswith("arn:"):  # `status` lists those.
                await store.update_target(name, Removed())
        context.supervisor.reply(ActorEnded(name, has_retired))


def _is_removed(settings: Target) -> bool:
    return isinstance(settings, MissingTarget) and not settings.holds


def _has_more_than_letters(status: TargetStatus) -> bool:
    record = status.record
    is_marked = record.paused_ms is not None or record.down_since_ms is not None
    return is_marked or not (status.counts.dead or status.has_letters_to_take)
