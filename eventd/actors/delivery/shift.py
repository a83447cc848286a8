"""A target's work under one version of its settings: what may be attempted now, and what next."""

import hashlib
from collections.abc import Sequence
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from eventd.actors.delivery.courier import Courier
from eventd.actors.delivery.health import Health
from eventd.actors.delivery.services import Services
from eventd.actors.delivery.settler import Settler
from eventd.actors.delivery.throttle import Throttle
from eventd.actors.delivery.window import PAGE_BYTES, PAGE_ROWS, Window
from eventd.config.targets import Target
from eventd.core.jsonpath import JsonPath
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.core.retry import DEFAULT_MAX_RETRIES
from eventd.runtime.idle import Bell
from eventd.runtime.mailbox import Mailbox
from eventd.store.sqlite.queue import TargetQueue

GRACE_S = 3.0  # How long attempts in flight get to finish when a shift ends.

log = structlog.get_logger()


class Shift:
    """Safe to cancel anywhere: whatever is not settled is still on disk."""

    def __init__(
        self,
        settings: Target,
        queue: TargetQueue,
        mailbox: Mailbox,
        health: Health,
        bell: Bell,
        services: Services,
    ) -> None:
        self.settings = settings
        self.in_flight = 0
        self.next_try_ms: int | None = None
        self._queue = queue
        self._health = health
        self._bell = bell
        self._services = services
        self._sink = services.open_sink(queue.target, settings)
        self._window = Window(queue, mailbox)
        self._settler = Settler(queue, self._window, services, bell.ring)
        self._courier = Courier(queue.target, settings, self._sink, health, self._settler, services)
        self._ordered = settings.order_path is not None
        self._limit = settings.concurrency
        self._throttle = Throttle(services.activity, bell.ring)
        self._probing = self._ending = self._stopping = False
        self._has_unkeyed = True
        self._hasten: bool | None = None  # Whether to bring everything forward, or None if no call.

    def hint_added(self) -> None:
        """Waking costs time at every commit, so it is skipped if something else is sure to."""
        will_wake = self._throttle.is_waiting or self.in_flight >= self._limit or self._is_paused
        if self._is_held and self._window.has_more:  # Then the timer is set for older work.
            will_wake |= self._services.clock.now_ms() < (self._health.breaker.probe_at_ms or 0)
        if not will_wake or self.settings.max_backlog is not None:
            self._bell.ring()

    def end(self, *, stopping: bool = False) -> None:
        self._ending = True
        self._stopping |= stopping
        self._bell.ring()

    def rows_added(self) -> None:
        self._has_unkeyed = True
        self._bell.ring()

    def retry_now(self, *, everything: bool) -> None:
        self._hasten = everything or bool(self._hasten)
        self._health.probe_now()
        self._bell.ring()

    async def run(self) -> None:
        try:
            while self.settings.holds_backlog and not self._ending:
                await self._bell.wait()
            if not self._ending:
                await self._forget_stale_keys()
            async with anyio.create_task_group() as workers:
                while not self._ending:
                    await self._tend()
                    self._dispatch(workers)
                    await self._bell.wait(resting=self._is_at_rest())
                await self._let_attempts_finish()
                workers.cancel_scope.cancel()
            # The next shift starts from the disk, so that must show all that this one did.
            await self._settler.send_failures()
            await self._services.flush()
            while self._settler.unsettled:
                await self._bell.wait(resting=False)
        finally:
            self._services.timers.set(self._bell.ring, None)
            with anyio.move_on_after(1, shield=True):
                await self._sink.close()

    async def _let_attempts_finish(self) -> None:
        while self.in_flight and not (self._sink.may_be_cut_short or self._stopping):
            await self._bell.wait(resting=False)
        with anyio.move_on_after(GRACE_S):
            while self.in_flight:
                await self._bell.wait(resting=False)
        if self.in_flight:
            message = "attempts were cut short, and will be made again"
            log.warning(message, target=self._queue.target, attempts=self.in_flight)

    @property
    def _is_paused(self) -> bool:
        return self._health.state.paused_ms is not None

    @property
    def _is_held(self) -> bool:
        """A target that asks for fewer retries than the default gets exactly its attempts."""
        patient = self.settings.max_retries >= DEFAULT_MAX_RETRIES
        return self._health.breaker.is_open and patient

    def _is_at_rest(self) -> bool:
        return not (self.in_flight or self._settler.unsettled or self._throttle.is_waiting)

    async def _tend(self) -> None:
        """Everything but attempts. Each chore does one page and rings for the next."""
        database, window = self._services.database, self._window
        now_ms = self._services.clock.now_ms()
        if self._hasten is not None:
            everything, self._hasten = self._hasten, None
            hasten = partial(self._queue.hasten, now_ms=now_ms, everything=everything)
            if self._queue.next_due_ms(False, now_ms) or self._queue.next_due_ms(True, now_ms):
                if await database.write(hasten):
                    self.retry_now(everything=everything)
            window.put_back_rows()
        if self._has_unkeyed:
            if self._ordered:
                window.put_back_rows()  # One of them may be about to lose its turn.
            unkeyed = window.take_unkeyed()
            self._has_unkeyed = bool(unkeyed)
            if self._ordered and unkeyed and window.has_fresh_up_to(unkeyed[-1].batch):
                window.release(unkeyed)  # Older ones get in line first.
                unkeyed = window.take_fresh(PAGE_ROWS, PAGE_BYTES)
            await self._line_up(unkeyed)
        if self._is_paused:
            window.put_back_rows()
        elif self._ordered and not window.has_rows(now_ms, own_policy_only=self._is_held):
            await self._line_up(window.take_fresh(PAGE_ROWS, PAGE_BYTES))
        if not self._settler.is_full:
            self._drop_excess()
            if self._is_held and not self._is_paused:
                self._expire_waiting()
        await self._settler.send_failures()

    async def _forget_stale_keys(self) -> None:
        if self._health.state.order_path != self.settings.order_path:
            # Matches no setting, so that a crash half way is followed by another pass.
            self._health.change(order_path="changing")
            after: tuple[int, int] | None = (0, 0)
            while after is not None and self._queue.backlog:
                forget = partial(self._queue.forget_keys, after=after)
                after = await self._services.database.write(forget)
            self._health.change(order_path=self.settings.order_path)

    async def _line_up(self, deliveries: list[Delivery]) -> None:
        if not deliveries:
            return
        path = JsonPath(self.settings.order_by) if self.settings.order_by else None
        for delivery in deliveries:
            key = path and path.select_text(delivery.event)
            digest = hashlib.blake2b(repr(key).encode(), digest_size=12).digest()
            delivery.order_key = digest if self._ordered else None
        now_ms = self._services.clock.now_ms()
        await self._services.database.write(
            lambda step: self._queue.line_up(step, deliveries, now_ms)
        )
        for delivery in deliveries:
            delivery.order_key = None  # They were held without one.
        self._window.release(deliveries)
        self._bell.ring()

    def _drop_excess(self) -> None:
        settings = self.settings
        if settings.max_backlog is None or settings.when_full != "drop-oldest":
            return
        excess = self._queue.backlog - self._settler.unsettled - settings.max_backlog
        if excess > 0 and (
            oldest := self._window.take_oldest(excess, lambda _: True, own_policy_too=True)
        ):
            self._settler.dropped(oldest)
            self._bell.ring()
            lines, target = self._services.stats.dropped_lines, self._queue.target
            if lines.has_room(len(oldest), target):
                for d in oldest:
                    lines.line(id=d.id, rule=d.route.rule, target=target, reason="max_backlog")

    def _expire_waiting(self) -> None:
        now_ms, expires_ms = self._services.clock.now_ms(), self._courier.expires_ms
        born_ms = self._window.oldest_born_ms()
        if born_ms is not None and expires_ms(born_ms) <= now_ms:
            for delivery in self._window.take_oldest(
                PAGE_ROWS, lambda ms: expires_ms(ms) <= now_ms, own_policy_too=False
            ):
                self._courier.expire(delivery)

    def _dispatch(self, workers: TaskGroup) -> None:
        if self.in_flight < self.settings.concurrency and (probe := self._next_probe()):
            self.in_flight += 1
            self._probing = True
            workers.start_soon(self._work, probe, True)
        while self.in_flight < self._limit and (group := self._next_group()):
            self.in_flight += 1
            workers.start_soon(self._work, group, False)
        self._set_timer()
        if self._services.activity.is_awaited and self._settler.unsettled and not self.in_flight:
            self._services.database.hurry()  # That commit is all there is left to wait for.
        state = self._health.state
        caught_up = self._is_at_rest() and not self._is_paused and not self._health.breaker.is_open
        if state.catch_up_rate is not None and caught_up and not self._bell.is_rung:
            self._health.change(catch_up_rate=None)

    def _may_attempt(self) -> bool:
        out_of_line = self._ordered and self._has_unkeyed
        return not (self._ending or self._is_paused or self._settler.is_full or out_of_line)

    def _next_group(self) -> list[Delivery]:
        window, sink = self._window, self._sink
        while self._may_attempt():
            now_ms, held = self._services.clock.now_ms(), self._is_held
            if window.has_rows(now_ms, own_policy_only=held):
                take = window.take_rows
            elif not held and not self._ordered and window.has_fresh():
                take = window.take_fresh
            else:
                break
            count = self._throttle.allowance(sink.batch_count, self._rate())
            if not count:
                break
            if group := self._courier.prepare(take(count, sink.batch_bytes), now_ms):
                self._throttle.spend(len(group))
                if sink.gather_s and not self._ordered and not window.has_more:
                    self._throttle.gather_for(sink.gather_s)
                return group
        return []

    def _next_probe(self) -> list[Delivery]:
        """An untried event if there is one, so that a few bad ones cannot keep a target down."""
        while self._is_held and not self._probing and self._may_attempt():
            now_ms = self._services.clock.now_ms()
            if now_ms < (self._health.breaker.probe_at_ms or 0):
                break
            taken = [] if self._ordered else self._window.take_fresh(1, 0)
            taken = taken or self._window.take_probe_row(now_ms)
            if not taken:
                break
            if probe := self._courier.prepare(taken, now_ms):
                return probe
        return []

    def _rate(self) -> float | None:
        rate, catch_up_rate = self.settings.rate, self._health.state.catch_up_rate
        return rate if catch_up_rate is None else min(catch_up_rate, rate or catch_up_rate)

    def _set_timer(self) -> None:
        """One timer, for the earliest thing that time alone will bring. The rest rings the bell."""
        now_ms, held = self._services.clock.now_ms(), self._is_held
        tries: list[int | None] = []
        expiry_ms = None
        if self._queue.backlog and not self._is_paused:
            tries.append(self._window.next_row_ms(own_policy_only=held))
            if held:
                probe_ms = self._health.breaker.probe_at_ms or 0
                # With nothing to probe with, all are in flight or waiting out a Retry-After.
                tries.append(
                    probe_ms if probe_ms > now_ms else self._queue.next_due_ms(False, now_ms)
                )
                if (born_ms := self._window.oldest_born_ms()) is not None:
                    expiry_ms = self._courier.expires_ms(born_ms)
        self.next_try_ms = min((ms for ms in tries if ms is not None), default=None)
        times = [ms for ms in (*tries, expiry_ms) if ms is not None]
        if not self._is_at_rest():  # Then what is due already is waiting for that work to end.
            times = [ms for ms in times if ms > now_ms]
        self._services.timers.set(self._bell.ring, min(times, default=None))

    async def _work(self, group: list[Delivery], is_probe: bool) -> None:
        """Keep sending while there is more, which spares a task for each delivery."""
        try:
            while group:
                self._record(group, await self._courier.send(group), is_probe)
                if is_probe or self.in_flight > self._limit:
                    break
                group = self._next_group()
        finally:
            self.in_flight -= 1
            self._probing = self._probing and not is_probe
            self._bell.ring()

    def _record(self, group: list[Delivery], outcomes: Sequence[Outcome], was_probe: bool) -> None:
        delivered, trouble = group, None
        if outcomes.count(DELIVERED) < len(group):
            delivered = []
            for delivery, outcome in zip(group, outcomes, strict=True):
                if outcome.verdict is Verdict.DELIVERED:
                    delivered.append(delivery)
                    continue
                self._courier.record_failed(delivery, outcome, was_probe=was_probe)
                self._health.last_error = outcome.error
                if outcome.verdict is Verdict.RETRY:
                    trouble = delivery
        if delivered:
            self._courier.record_delivered(delivered)
            self._after_success()
        elif trouble is not None and self._health.failed(
            self.settings, trouble.last_error, trouble.event, was_probe=was_probe
        ):
            self._window.put_back_rows()
            self._bell.ring()

    def _after_success(self) -> None:
        """After an outage, concurrency starts again from one and grows by one with each success."""
        was_held = self._is_held
        if self._health.last_error is not None and self._health.succeeded() and was_held:
            self._limit = 1
            self.retry_now(everything=False)
        elif self._limit < self.settings.concurrency:
            self._limit += 1
            self._bell.ring()
