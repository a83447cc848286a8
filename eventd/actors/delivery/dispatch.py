"""Choosing what to send next, within what the policy permits, and dealing with the outcomes."""

import random
from collections import deque
from collections.abc import Sequence
from time import perf_counter

from anyio.abc import TaskGroup

from eventd.actors.context import Context
from eventd.actors.delivery.attempts import Attempts
from eventd.actors.delivery.health import TargetHealth
from eventd.actors.delivery.messages import Attempt
from eventd.actors.delivery.prepare import Preparer
from eventd.actors.delivery.rate_limit import RateLimit
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.actors.delivery.work_buffer import PAGE_DELIVERIES, Line, Source, WorkBuffer
from eventd.core import delivery as policy
from eventd.core.delivery import Permit, Probe
from eventd.core.envelope import is_own_event
from eventd.core.model import NO_ROOM, Delivery, Failure, Outcome, Verdict
from eventd.runtime.budgets import Claim
from eventd.runtime.turns import SLICE_S
from eventd.store.deliveries import ForProbe, Lane

PAGE_BYTES = 1024**2
SHORTAGE_PAUSE_S = 0.25
FIRST_ROOM_PAUSE_MS = 1_000
LONGEST_ROOM_PAUSE_MS = 60_000
_NEVER_HELD = (Lane.OWN_POLICY, Line.LETTERS)


class Dispatcher:
    def __init__(
        self,
        context: Context,
        name: str,
        health: TargetHealth,
        work: WorkBuffer,
        preparer: Preparer,
        attempts: Attempts,
        results: ResultBuffer,
        rate: RateLimit,
        *,
        is_ordered: bool,
    ) -> None:
        self.room_retry_ms = 0  # Until then, or until room is freed, storage is taken to be full.
        self._context = context
        self._name = name
        self._health = health
        self._work = work
        self._preparer = preparer
        self._attempts = attempts
        self._results = results
        self._rate = rate
        self._is_ordered = is_ordered
        # They take turns: one that has been used goes to the back.
        self._sources: list[Source] = [*Lane, Line.LETTERS] + ([] if is_ordered else [Line.FRESH])
        self._successes = 0
        self._room_pause_ms = 0

    @property
    def claim(self) -> Claim:
        return Claim.of(
            is_first=not self._attempts.in_flight, is_healthy=self._health.state.is_healthy
        )

    async def send(self, permit: Permit, workers: TaskGroup, now_ms: int) -> bool:
        """Start what attempts can be. Says whether it stopped only for want of time."""
        attempts, work, ends_s = self._attempts, self._work, perf_counter() + SLICE_S
        if now_ms < self.room_retry_ms:
            return False
        if permit.probe is not None and attempts.in_flight < permit.slots:
            if await self._probe(permit.probe, workers, now_ms):
                return True
        while attempts.in_flight < permit.slots and not self._results.is_full:
            if (source := self._next_source(permit, now_ms)) is None:
                break
            count, claim = self._rate.allowance(attempts.sink.batch_count), self.claim
            if not count or not attempts.has_descriptors(claim):
                break
            queue = work.queues[source]
            if not queue and self._preparer.is_out_of_room(claim):
                break
            if len(queue) < count and work.may_have(source, now_ms):
                if not await self._load(source, claim, now_ms) and not queue:
                    break
            if waiting := len(queue):
                attempt = self._preparer.prepare(queue, count, attempts.sink, claim, now_ms)
                if len(queue) == waiting:  # There is no room to render it.
                    break
                if attempt.deliveries:
                    self._start(attempt, source, workers, now_ms)
            if perf_counter() > ends_s:
                return True
        return False

    def has_untried(self, permit: Permit, now_ms: int) -> bool:
        """Whether keyed work is due, retries aside: under a rate, one of those always is."""
        work = self._work
        lanes = [Lane.OWN_POLICY] if permit.holds else [Lane.OWN_POLICY, Lane.UNTRIED]
        return any(work.queues[lane] or work.may_have(lane, now_ms) for lane in lanes)

    def next_row_ms(self, permit: Permit) -> int | None:
        due_ms = self._work.due_ms
        times = [due_ms[Lane.OWN_POLICY]] if permit.holds else due_ms.values()
        return min([ms for ms in times if ms is not None], default=None)

    async def refuse_letters(self, reason: str, now_ms: int) -> None:
        queue = self._work.queues[Line.LETTERS]
        if self._work.may_have(Line.LETTERS, now_ms) and not self._results.is_full:
            await self._load(Line.LETTERS, self.claim, now_ms)
        while queue:
            self._results.offered(queue.popleft(), Outcome(Verdict.RETRY, reason))

    def record(self, attempt: Attempt, outcomes: Sequence[Outcome], now_ms: int) -> None:
        group, health = attempt.deliveries, self._health
        if group[0].letter:  # It is another target's failure, so it says nothing about this one.
            self._record_letters(group, outcomes, now_ms)
            return
        if attempt.rendered_bytes:
            for delivery in group:
                delivery.payload = b""
        delivered, report = group, None
        self._results.attempted(attempt, outcomes)
        if outcomes[0].verdict is not Verdict.DELIVERED or outcomes.count(outcomes[0]) < len(group):
            pairs = list(zip(group, outcomes, strict=True))
            delivered = [d for d, outcome in pairs if outcome.verdict is Verdict.DELIVERED]
            report = self._record_failures(attempt, pairs, now_ms)
        if delivered:
            self._results.delivered(delivered)
            self._successes += 1
            self._room_pause_ms = 0
            if health.state is not policy.HEALTHY:
                health.step(policy.Succeeded(attempt.is_probe, attempt.is_retry), now_ms)
        elif report is not None:
            health.step(report, now_ms)

    def _next_source(self, permit: Permit, now_ms: int) -> Source | None:
        work = self._work
        for source in self._sources:
            if not (work.queues[source] or work.may_have(source, now_ms)):
                continue
            if permit.holds and source not in _NEVER_HELD:
                continue
            if source is not Lane.RETRY or self._attempts.retries_in_flight < permit.retry_slots:
                return source
        return None

    async def _load(self, source: Source, claim: Claim, now_ms: int) -> bool:
        sink = self._attempts.sink
        count = sink.batch_count * self._health.policy.concurrency
        if self._health.state.has_succeeded and source is not Line.LETTERS:
            count = max(count, PAGE_DELIVERIES)  # Only a target that works gets to read ahead.
        limit = self._work.limit(claim, count, max(PAGE_BYTES, sink.batch_bytes))
        return limit is not None and await self._work.load(source, limit, now_ms)

    def _start(self, attempt: Attempt, source: Source, workers: TaskGroup, now_ms: int) -> None:
        attempt.is_retry, attempt.successes_before = source is Lane.RETRY, self._successes
        self._attempts.start(attempt, workers)
        self._rate.spend(len(attempt.deliveries))
        if self._sources[-1] is not source:
            self._sources.remove(source)
            self._sources.append(source)
        if (gather_s := self._attempts.sink.gather_s) and not self._is_ordered:
            work = self._work
            if not any(work.queues[each] or work.may_have(each, now_ms) for each in self._sources):
                self._rate.gather_for(gather_s)

    async def _probe(self, probe: Probe, workers: TaskGroup, now_ms: int) -> bool:
        """Says whether the probe came to nothing, so that the policy is to be asked again."""
        work, health, claim = self._work, self._health, self.claim
        if self._results.is_full or not self._attempts.has_descriptors(claim):
            return False
        if self._preparer.is_out_of_room(claim) or not self._rate.allowance(1):
            return False
        work.unload()
        if (limit := work.limit(claim, 1, 0)) is None:
            return False
        found = await work.take(
            ForProbe(probe is not Probe.OLDEST, not self._is_ordered, now_ms), limit
        )
        if found is None:
            return False
        queue = deque(found.deliveries)
        attempt = self._preparer.prepare(queue, 1, self._attempts.sink, claim, now_ms)
        if queue:  # There is no room to render it.
            work.release(found.deliveries)
            return False
        health.step(policy.ProbeStarted(probe), now_ms)
        if attempt.deliveries:
            attempt.is_probe, attempt.successes_before = True, self._successes
            attempt.is_retry = attempt.deliveries[0].attempts > 0
            self._attempts.start(attempt, workers)
            self._rate.spend(1)
        elif found.deliveries:
            health.step(policy.Inconclusive(was_probe=True), now_ms)
        else:
            health.step(policy.NothingToProbe(found.next_ms), now_ms)
        return not attempt.deliveries

    def _record_failures(
        self, attempt: Attempt, pairs: list[tuple[Delivery, Outcome]], now_ms: int
    ) -> policy.Input:
        """Returns what the attempt says about the target, supposing that nothing was delivered."""
        report: policy.Input = policy.Inconclusive(was_probe=attempt.is_probe)
        for d, outcome in pairs:
            if outcome.verdict is Verdict.DELIVERED:
                continue
            decision = policy.decide(
                d, outcome, self._health.policy, now_ms, random.random(), was_probe=attempt.is_probe
            )
            if isinstance(decision, Failure):
                self._results.dead(decision)
            else:
                is_logged = decision.was_attempted and not attempt.is_probe
                self._results.retry(decision, is_logged=is_logged)
            if outcome.verdict is Verdict.POSTPONED:
                self._hold_back(outcome, now_ms)
            elif outcome.status in self._health.policy.disable_on:
                report = policy.Rejected(outcome.error, attempt.is_probe)
            elif isinstance(report, policy.Failed | policy.Rejected):
                continue
            elif outcome.verdict is Verdict.REFUSED:
                report = policy.Inconclusive(outcome.error, attempt.is_probe, is_own_event(d.event))
            else:
                report = policy.Failed(
                    position=d.position,
                    error=outcome.error,
                    was_retry=d.attempts > 0,
                    was_probe=attempt.is_probe,
                    beside_success=self._successes > attempt.successes_before,
                    is_own_event=is_own_event(d.event),
                )
        return report

    def _record_letters(
        self, messages: list[Delivery], outcomes: Sequence[Outcome], now_ms: int
    ) -> None:
        for message, outcome in zip(messages, outcomes, strict=True):
            if outcome.verdict is Verdict.POSTPONED:
                self._hold_back(outcome, now_ms)
                self._work.queues[Line.LETTERS].append(message)
            else:
                self._results.offered(message, outcome)

    def _hold_back(self, outcome: Outcome, now_ms: int) -> None:
        """eventd was short of something itself, so the next attempt would fare no better."""
        if outcome.code != NO_ROOM:
            self._rate.hold_for(SHORTAGE_PAUSE_S)
        elif self.room_retry_ms <= now_ms:
            doubled_ms = max(FIRST_ROOM_PAUSE_MS, 2 * self._room_pause_ms)
            self._room_pause_ms = min(doubled_ms, LONGEST_ROOM_PAUSE_MS)
            self.room_retry_ms = now_ms + self._room_pause_ms
        else:
            return
        if (lines := self._context.stats.postponed_lines).has_room(1, self._name):
            lines.line(target=self._name, reason=outcome.error)
