"""One target's actor, under one lease and one version of its settings.

Safe to cancel anywhere: whatever is not settled is still on disk.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from time import monotonic, perf_counter

import anyio
import structlog
from anyio.abc import TaskGroup

from eventd.actors.context import Context, Timer
from eventd.actors.delivery import messages
from eventd.actors.delivery.attempts import Attempts
from eventd.actors.delivery.bounds import Bounds, FreeRoom
from eventd.actors.delivery.chores import Chores
from eventd.actors.delivery.dispatch import Dispatcher
from eventd.actors.delivery.health import TargetHealth
from eventd.actors.delivery.internal import sink_for
from eventd.actors.delivery.messages import Settled, ToDelivery
from eventd.actors.delivery.prepare import Preparer
from eventd.actors.delivery.rate_limit import RateLimit
from eventd.actors.delivery.residents import Memory, Residents
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.actors.delivery.work_buffer import Line, WorkBuffer
from eventd.actors.messages import ClockWentBack, TimerFired, Wakeup
from eventd.config.targets import INSIDE, EndpointTarget, MissingTarget, Target
from eventd.core import delivery as policy
from eventd.core.delivery import Permit
from eventd.core.errors import WriteRefused
from eventd.runtime.budgets import Account, Budgets, share_turn
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.stats import LiveTarget
from eventd.runtime.turns import Turns
from eventd.store.deliveries import CaughtUp, Lane, Lease, RetryNow, TargetChange
from eventd.store.notices import Missed, RoomFreed
from eventd.targets.sink import Sink

GRACE_S = 3.0  # How long attempts in flight get to finish at an edit or a shutdown.
RETIRE_AFTER_S = 30.0  # With no backlog. Until then its connections stay open.
_WAKEUP, _ARRIVED = Wakeup(), policy.Arrived()

OpenSink = Callable[[str, Target], Sink]

log = structlog.get_logger()


class DeliveryActor:
    def __init__(
        self,
        context: Context,
        inbox: Mailbox[ToDelivery],
        lease: Lease,
        settings: Target,
        open_sink: OpenSink,
        budgets: Budgets,
        turns: Turns,
        residents: Residents,
        room: FreeRoom,
    ) -> None:
        self._context = context
        self._inbox = inbox
        self._name = name = lease.target
        self._shard = (name, lease.shard)
        self._settings = settings
        self._turns = turns
        # Not a method: in a cycle, an ended actor's memory would wait for a rare full collection.
        self._wake = partial(inbox.merge, _WAKEUP)
        self._loaded = Account(budgets.loaded, self._wake)
        self._rendered = Account(budgets.rendered, self._wake)
        self._descriptors = Account(budgets.descriptors, self._wake)
        self._timer = Timer(context, inbox)
        self._due_ms: int | None = None
        self._rate = RateLimit(context.idle, self._wake)
        self._work = work = WorkBuffer(context.store, lease, self._loaded)
        self._results = results = ResultBuffer(context, lease, inbox)
        self._health = health = TargetHealth(context, lease, settings, results)
        self._chores = Chores(settings, health, work, results)
        self._bounds = Bounds(context, name, settings, health, work, results, room)
        self._residents = residents if isinstance(settings, EndpointTarget) else None
        if (memory := residents.recall(name)) is not None:
            health.state, self._bounds.tallies = memory.state, memory.tallies
        self._attempts = Attempts(
            name,
            lambda: sink_for(context, lease, settings, open_sink),
            self._descriptors,
            inbox,
            context.stats,
        )
        self._dispatcher = Dispatcher(
            context,
            name,
            health,
            work,
            Preparer(name, settings, context.catalog, health, results, self._rendered),
            self._attempts,
            results,
            self._rate,
            is_ordered=self._chores.is_ordered,
        )
        self._catch_up_rate: float | None = None
        self._follow_catch_up_rate(lease.record.catch_up_rate)
        # A probe cannot see redriven rows until they have keys, and a redrive may be why this
        # actor is starting. An ordered target sends nothing until then anyway.
        self._has_redriven = not self._chores.is_ordered
        self._stop: messages.Stop | None = None
        self._worked_s = monotonic()
        self._retirement: asyncio.TimerHandle | None = None

    async def run(self, *, is_edited: bool) -> bool:
        """Says whether it retired, rather than was stopped. Raises LeaseLost."""
        refusal = None
        with ExitStack() as stack:
            stack.callback(self._let_go)
            if isinstance(self._settings, INSIDE):
                stack.enter_context(self._context.store.watch(self._inbox, RoomFreed))
            if is_edited:
                self._update(RetryNow(self._context.clock.now_ms(), everything=True))
            try:
                async with anyio.create_task_group() as workers:
                    try:
                        await self._serve(workers)
                        await self._let_attempts_finish()
                    except WriteRefused as error:  # Or the task group would wrap it.
                        refusal = error
                    self._attempts.dismiss_resting(keep=0)  # A cancelled one would leave a cycle.
                    if self._attempts.in_flight:
                        workers.cancel_scope.cancel()
            finally:
                await self._attempts.close(is_final=True)
            if refusal is not None:
                raise refusal
            # The next actor starts from the disk, so that must show all that this one did.
            self._health.save()
            while not self._results.is_empty or self._inbox.has_calls:
                self._results.write(is_urgent=True)
                await self._receive(busy=True)
        return self._stop is None

    async def _serve(self, workers: TaskGroup) -> None:
        attempts, health, turns = self._attempts, self._health, self._turns
        if not await self._work.look_for_rows():
            self._chores.note_no_rows()
        while self._stop is None:
            if not turns.is_free:
                await turns.wait(is_healthy=health.state.is_healthy)
                if len(self._inbox):  # A pause may have come meanwhile.
                    await self._receive()
                    if self._stop is not None:
                        break
            started_s, in_flight = perf_counter(), attempts.in_flight
            now_ms = self._context.clock.now_ms()
            permit = await self._take_turn(workers, now_ms)
            turns.spend(1 + attempts.in_flight - in_flight, perf_counter() - started_s)
            is_busy = self._end_turn(permit, now_ms)
            if self._must_make_way(is_busy) or (not is_busy and self._may_retire(permit)):
                return
            # Word of more fresh work is no news to an actor that has not got through the last.
            state = health.state
            wants_hints = (
                not self._work.has_fresh
                or not (state.has_arrivals or health.policy.is_paused)
                or self._chores.watch_arrivals
                or self._bounds.watch_arrivals
            )
            await self._receive(busy=is_busy, wants_hints=wants_hints)

    async def _receive(self, *, busy: bool = False, wants_hints: bool = True) -> None:
        received = await self._inbox.receive(busy=busy, wants_hints=wants_hints)
        now_ms = self._context.clock.now_ms()
        for message in received:
            match message:
                case messages.AttemptEnded(attempt, outcomes):
                    self._attempts.note_ended(attempt)
                    if attempt.rendered_bytes:
                        self._rendered.give_back(attempt.rendered_bytes)
                    if isinstance(outcomes, WriteRefused):
                        raise outcomes
                    self._dispatcher.record(attempt, outcomes, now_ms)
                case messages.WorkReady(backlog):
                    self._work.has_fresh = True
                    self._chores.note_arrivals()
                    self._bounds.note_arrivals(backlog)
                    self._health.step(_ARRIVED, now_ms)
                case Settled():
                    self._after_settling(message, now_ms)
                case messages.RowsAdded(were_redriven):
                    self._chores.note_rows(were_redriven=were_redriven)
                    self._bounds.note_rows()
                    self._has_redriven |= were_redriven
                case messages.LettersWaiting(queue_arn):
                    self._work.queue_arns[queue_arn] = None
                case messages.RecordChanged(try_now):
                    await self._read_record(try_now, now_ms)
                case messages.Updated(stored):
                    stored.result()
                    self._work.look_again()
                case TimerFired():
                    self._timer.note_fired()
                case ClockWentBack():  # Retries are due in UTC, and would all be late by the step.
                    self._update(RetryNow(now_ms))
                case RoomFreed() | Missed():
                    self._dispatcher.room_retry_ms = 0
                case messages.Stop():
                    self._stop = message
        if self._health.actions and await self._health.act():
            self._update(RetryNow(now_ms))

    def _after_settling(self, settled: Settled, now_ms: int) -> None:
        self._results.note_settled(settled)
        self._work.release(settled.deliveries)
        self._work.note_retries(settled.retries)
        self._chores.note_settled(settled)
        self._bounds.note_settled(settled)
        self._worked_s = monotonic()
        if settled.were_keyed:
            self._work.look_again()
        # A probe that found nothing could not see these while they were out.
        frees_keys = self._chores.is_ordered and len(settled.deliveries) > len(settled.retries)
        if settled.were_keyed or frees_keys:
            self._health.step(_ARRIVED, now_ms)
        if settled.deliveries and self._health.state.needs_probes:
            self._health.step(policy.Inconclusive(), now_ms)
        if settled.were_keyed and self._has_redriven:
            self._has_redriven = False
            self._health.step(policy.TryNow(), now_ms)

    async def _read_record(self, try_now: bool, now_ms: int) -> None:
        if status := (await self._context.store.targets([self._name])).get(self._name):
            self._health.follow(status.record)
            self._follow_catch_up_rate(status.record.catch_up_rate)
        if try_now:
            self._health.step(policy.TryNow(), now_ms)
            self._work.look_again()
            self._dispatcher.room_retry_ms = 0

    def _follow_catch_up_rate(self, rate: float | None) -> None:
        if rate is not None and rate != self._catch_up_rate:
            # Until the retries have been made due, it would seem to have caught up already.
            self._update(RetryNow(self._context.clock.now_ms()))
        self._catch_up_rate = rate
        self._rate.set_rates(self._settings.rate, rate and rate / self._settings.shards)

    async def _take_turn(self, workers: TaskGroup, now_ms: int) -> Permit:
        chores, dispatcher, health = self._chores, self._dispatcher, self._health
        await self._give_back_if_wanted()
        share_turn(self._loaded, self._rendered, self._descriptors)
        permit = policy.permit(health.state, health.policy, now_ms)
        is_paused = health.policy.is_paused
        if not self._results.is_full:
            if not chores.are_done or chores.blocks_sending:
                await chores.assign_order_keys(dispatcher.claim, with_fresh=False)
            if await self._bounds.enforce(dispatcher.claim, self._attempts.deliveries_in_flight):
                self._wake()
            if permit.expires:
                await chores.expire_waiting(dispatcher.claim, now_ms)
        if is_paused:
            self._work.unload()
            await dispatcher.refuse_letters("it is paused", now_ms)
        elif not chores.blocks_sending and await dispatcher.send(permit, workers, now_ms):
            self._wake()
        if chores.is_ordered and not (is_paused or dispatcher.has_untried(permit, now_ms)):
            await chores.assign_order_keys(dispatcher.claim, with_fresh=True)
        return permit

    async def _give_back_if_wanted(self) -> None:
        if self._loaded.is_wanted_back:
            self._work.unload()
        # A working target that is between two attempts keeps its connections unless it is asked.
        is_due = self._descriptors.budget.is_contended and not self._health.state.is_healthy
        if self._attempts.may_close and (is_due or self._descriptors.is_wanted_back):
            await self._attempts.close()

    def _end_turn(self, permit: Permit, now_ms: int) -> bool:
        """Says whether work goes on that no call of the inbox stands for."""
        attempts, loaded, rendered = self._attempts, self._loaded, self._rendered
        attempts.dismiss_resting()
        is_short = loaded.budget.used * 2 > loaded.budget.total
        is_awaited = self._context.idle.is_awaited and not attempts.in_flight
        self._results.write(is_urgent=is_short or is_awaited)
        loaded.end_turn(has_spare=self._work.may_unload)
        rendered.end_turn(has_spare=False)
        self._descriptors.end_turn(has_spare=attempts.may_close)
        is_busy = bool(
            attempts.in_flight
            or self._rate.is_waiting
            or loaded.is_waiting
            or rendered.is_waiting
            or self._descriptors.is_waiting
        )
        next_try_ms = self._set_timer(permit, now_ms)
        state = self._health.state
        self._context.stats.targets[self._shard] = LiveTarget(
            state.last_error,
            state.error_since_ms,
            state.failing_since_ms,
            state.is_down,
            attempts.in_flight,
            next_try_ms,
            self._inbox,
        )
        if self._catch_up_rate is not None and permit.slots and not (is_busy or state.is_down):
            # In order, one retry may have the whole backlog behind it.
            is_blocked = self._chores.is_ordered and self._work.due_ms[Lane.RETRY] is not None
            if not (self._inbox.has_calls or len(self._inbox) or is_blocked):
                self._follow_catch_up_rate(None)
                self._update(CaughtUp(self._shard[1]))
        return is_busy

    def _set_timer(self, permit: Permit, now_ms: int) -> int | None:
        """One timer, for the first thing that time alone will bring. Returns the next try's."""
        if self._health.policy.is_paused:
            self._due_ms = None
            self._timer.set(None)
            return None
        tries = [permit.changes_ms, self._dispatcher.next_row_ms(permit)]
        if self._dispatcher.room_retry_ms > now_ms:
            tries = [self._dispatcher.room_retry_ms]
        times = [*tries, self._chores.next_expiry_ms if permit.expires else None]
        if not permit.holds:  # A lane that is due but must wait may hide another's time.
            times += self._work.due_ms.values()
        # What is due already is waiting for something that will wake the actor.
        self._due_ms = min([ms for ms in times if ms and ms > now_ms], default=None)
        self._timer.set(self._due_ms)
        return min([ms for ms in tries if ms is not None], default=None)

    def _must_make_way(self, is_busy: bool) -> bool:
        """An idle endpoint's actor may have to end early, leaving a note of when it is next due."""
        if (residents := self._residents) is None:
            return False
        if is_busy or self._inbox.has_calls or len(self._inbox):
            residents.note_busy(self._name)
            return False
        if not residents.note_idle(self._name, self._wake) or self._rate.is_spent:
            return False
        health = self._health
        health.save()
        if not self._results.is_empty:
            self._results.write(is_urgent=True)
            return False
        if self._due_ms is not None or health.policy.is_paused or health.state.last_error:
            memory = Memory(health.state, self._bounds.tallies)
            residents.remember(self._name, memory, self._due_ms)
        return True

    def _may_retire(self, permit: Permit) -> bool:
        work = self._work
        if work.has_fresh or work.queue_arns or work.queues[Line.LETTERS] or permit.holds:
            return False
        if self._inbox.has_calls or len(self._inbox) or not self._chores.are_done:
            return False
        if work.has_loaded or any(ms is not None for ms in work.due_ms.values()):
            return False
        if isinstance(self._settings, MissingTarget):
            return True
        if self._attempts.sink.must_stay_open:
            return False
        left_s = self._worked_s + RETIRE_AFTER_S - monotonic()
        if left_s <= 0 and not self._rate.is_spent:
            self._health.save()
            if self._results.is_empty:
                return True
            self._results.write(is_urgent=True)
        elif self._retirement is None:
            wait_s = left_s + 0.01 if left_s > 0 else RETIRE_AFTER_S
            self._retirement = asyncio.get_running_loop().call_later(wait_s, self._wake_to_retire)
        return False

    async def _let_attempts_finish(self) -> None:
        attempts = self._attempts
        self._work.unload()
        for account in (self._loaded, self._rendered, self._descriptors):
            account.end_turn(has_spare=False)
        while attempts.in_flight and not attempts.sink.may_be_cut_short:
            if self._stop is not None and self._stop.is_shutdown:
                break
            await self._receive(busy=True)
            self._results.write(is_urgent=True)
        ends_s = monotonic() + GRACE_S
        alarm = asyncio.get_running_loop().call_later(GRACE_S + 0.01, self._wake)
        while attempts.in_flight and monotonic() < ends_s:
            self._results.write(is_urgent=False)
            await self._receive(busy=True)
        alarm.cancel()
        if attempts.in_flight:
            message = "attempts were cut short, and will be made again"
            log.warning(message, target=self._name, attempts=attempts.in_flight)

    def _update(self, change: TargetChange) -> None:
        self._inbox.call(self._context.store.update_target(self._name, change), messages.Updated)

    def _wake_to_retire(self) -> None:
        self._retirement = None
        self._wake()

    def _let_go(self) -> None:
        if self._retirement is not None:
            self._retirement.cancel()
        self._rate.end_wait()
        self._timer.set(None)
        for account in (self._loaded, self._rendered, self._descriptors):
            account.close()
        if self._residents is not None:
            self._residents.note_busy(self._name)
        self._context.stats.targets.pop(self._shard, None)
