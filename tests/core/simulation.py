"""A stand-in for the delivery actor, the store and a receiver, on virtual time.

Every run checks what must hold for any receiver: each event ends delivered or dead, work never
waits without a timer, no timer is in the past, and Retry-After is respected.
"""

import heapq
import itertools
import math
import random
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import NamedTuple

from eventd.core import delivery as core
from eventd.core.model import DELIVERED, Delivery, Failure, Outcome, Route, Verdict

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
GOOD, POISON, INVALID = b"good", b"always gets 500", b"always gets 400"
TIMEOUT_MS = 5 * SECOND
ERROR = Outcome(Verdict.RETRY, "500")
ROUTE = Route(target="hook")
DEFAULTS = {
    "concurrency": 16,
    "max_retries": 185,
    "max_age_ms": DAY,
    "backoff_first_ms": SECOND,
    "backoff_max_ms": 15 * MINUTE,
}


def burst(at_ms, count, kind=GOOD):
    return [(at_ms, kind)] * count


def steady(start_ms, end_ms, every_ms, kind=GOOD):
    return [(at_ms, kind) for at_ms in range(start_ms, end_ms, every_ms)]


def spoiled(events, share, seed, kind=POISON):
    chance = random.Random(f"spoiled {seed}")
    return [(at_ms, kind if chance.random() < share else was) for at_ms, was in events]


@dataclass
class Receiver:
    outages: tuple = ()  # Each is a start and an end.
    outage_answer: Outcome = ERROR
    outage_ms: int = 2  # How long each kind of answer takes, at most.
    success_ms: int = 20
    poison_ms: int = 20
    failing_share: float = 0.0

    def answer(self, event, now_ms, chance):
        if any(start_ms <= now_ms < end_ms for start_ms, end_ms in self.outages):
            return self.outage_ms, self.outage_answer
        if event == INVALID:
            return self.success_ms, Outcome(Verdict.REFUSED, "400")
        if event == POISON or chance.random() < self.failing_share:
            return self.poison_ms, ERROR
        return self.success_ms, DELIVERED


class Attempt(NamedTuple):
    ends_ms: int
    number: int
    delivery: Delivery
    outcome: Outcome
    is_probe: bool
    successes_before: int


class Waiting(NamedTuple):
    due_ms: int
    number: int
    hold_ms: int
    delivery: Delivery


class Simulation:
    def __init__(self, events, receiver=None, *, seed=0, state=None, **settings):
        self.policy = core.Policy(**DEFAULTS | settings)
        self.state = state or core.TargetState()
        self.receiver = receiver or Receiver()
        self.now_ms = 0
        self.deliveries = [
            Delivery(number, 0, kind, ROUTE, at_ms, at_ms)
            for number, (at_ms, kind) in enumerate(sorted(events, key=lambda event: event[0]))
        ]
        self.sent_ms, self.down_ms, self.recovered_ms = [], [], []
        self.delivered_ms, self.dead = {}, {}  # By the delivery's number, which is its `batch`.
        self._chance = random.Random(seed)
        self._coming = deque(self.deliveries)
        self._backlog = OrderedDict()
        self._untried = deque()
        self._retries = []
        self._in_flight = []
        self._is_retrys_turn = False

    def run(self, until_ms=math.inf):
        """Without a limit it runs until every event has ended."""
        while self._coming or self._backlog:
            timers = self._take_turn()
            if not self._coming and not self._backlog:
                break
            if self._in_flight:
                timers.append(self._in_flight[0].ends_ms)
            assert timers or not self._backlog, f"stuck at {self.now_ms}: {self.state}"
            if self._coming:
                timers.append(self._coming[0].accepted_ms)
            if self._expiry_ms is not None:  # Added last: waiting only to expire is being stuck.
                timers.append(self._expiry_ms)
            if min(timers) > until_ms:
                return self
            self.now_ms = min(timers)
            assert self.now_ms < 10 * DAY, "it never ends"
            self._receive()
        assert sorted([*self.delivered_ms, *self.dead]) == list(range(len(self.deliveries)))
        return self

    def waits_ms(self, since_ms=0):
        """How long each good event took to arrive."""
        return [
            self.delivered_ms.get(delivery.batch, math.inf) - delivery.accepted_ms
            for delivery in self.deliveries
            if delivery.event == GOOD and delivery.accepted_ms >= since_ms
        ]

    def sent_between(self, start_ms, end_ms):
        return sum(start_ms <= at_ms < end_ms for at_ms in self.sent_ms)

    def _step(self, message):
        jitter = self._chance.random()
        self.state, actions = core.step(self.state, message, self.policy, self.now_ms, jitter)
        for action in actions:
            match action:
                case core.WentDown():
                    self.down_ms.append(self.now_ms)
                case core.Recovered():
                    self.recovered_ms.append(self.now_ms)
                case core.MakeRetriesDue():
                    self._retries = sorted(
                        retry._replace(due_ms=max(min(retry.due_ms, self.now_ms), retry.hold_ms))
                        for retry in self._retries
                    )

    def _receive(self):
        if self._coming and self._coming[0].accepted_ms <= self.now_ms:
            while self._coming and self._coming[0].accepted_ms <= self.now_ms:
                self._untried.append(delivery := self._coming.popleft())
                self._backlog[delivery.batch] = delivery
            self._step(core.Arrived())
        while self._in_flight and self._in_flight[0].ends_ms <= self.now_ms:
            self._end(heapq.heappop(self._in_flight))

    def _take_turn(self):
        """Start whatever is permitted, and say when to look again."""
        for turn in itertools.count():
            assert turn < 2000, f"spinning: {self.state}"
            permit = core.permit(self.state, self.policy, self.now_ms)
            self._expiry_ms = self._expire_waiting() if permit.expires else None
            if permit.probe is None or len(self._in_flight) >= permit.slots:
                break
            self._probe(permit.probe)
        timers = [] if permit.holds else self._fill(permit)
        if permit.changes_ms is not None:
            assert permit.changes_ms > self.now_ms
            timers.append(permit.changes_ms)
        return timers

    def _probe(self, probe):
        self._step(core.ProbeStarted(probe))
        is_oldest = probe is core.Probe.OLDEST
        retries = self._retries if is_oldest else []
        if self._untried:
            self._send(self._untried.popleft() if is_oldest else self._untried.pop(), is_probe=True)
        elif free := [retry for retry in retries if retry.hold_ms <= self.now_ms]:
            self._retries.remove(retry := min(free))
            heapq.heapify(self._retries)
            self._send(retry.delivery, is_probe=True)
        else:
            self._step(core.NothingToProbe(min((r.hold_ms for r in retries), default=None)))

    def _fill(self, permit):
        while len(self._in_flight) < permit.slots:
            retrying = sum(attempt.delivery.attempts > 0 for attempt in self._in_flight)
            may_retry = self._retries and retrying < permit.retry_slots
            is_due = may_retry and self._retries[0].due_ms <= self.now_ms
            if is_due and (self._is_retrys_turn or not self._untried):
                self._is_retrys_turn = False
                retry = heapq.heappop(self._retries)
                assert retry.hold_ms <= self.now_ms
                self._send(retry.delivery)
            elif self._untried:
                self._is_retrys_turn = True
                self._send(self._untried.popleft())
            else:
                return [self._retries[0].due_ms] if may_retry else []
        return []

    def _send(self, delivery, is_probe=False):
        if self.policy.expires_ms(delivery) <= self.now_ms:
            self._bury(core.expire(delivery, self.state, self.policy))
            if is_probe:
                self._step(core.Inconclusive(was_probe=True))
            return
        takes_ms, outcome = self.receiver.answer(delivery.event, self.now_ms, self._chance)
        ends_ms = self.now_ms + math.ceil(takes_ms * self._chance.uniform(0.8, 1))
        successes = len(self.delivered_ms)
        attempt = Attempt(ends_ms, delivery.batch, delivery, outcome, is_probe, successes)
        heapq.heappush(self._in_flight, attempt)
        assert len(self._in_flight) <= self.policy.concurrency
        self.sent_ms.append(self.now_ms)

    def _end(self, attempt):
        _, number, delivery, outcome, is_probe, successes_before = attempt
        was_retry = delivery.attempts > 0
        if outcome.verdict is Verdict.DELIVERED:
            self._step(core.Succeeded(is_probe, was_retry))
            self.delivered_ms[number] = self.now_ms
            del self._backlog[number]
            self._is_retrys_turn = False
            return
        if outcome.verdict is Verdict.RETRY:
            message = core.Failed(
                position=delivery.position,
                error=outcome.error,
                was_retry=was_retry,
                was_probe=is_probe,
                beside_success=len(self.delivered_ms) > successes_before,
            )
        else:
            message = core.Inconclusive(outcome.error, is_probe)
        self._step(message)
        jitter = self._chance.random()
        fate = core.decide(delivery, outcome, self.policy, self.now_ms, jitter, was_probe=is_probe)
        if isinstance(fate, Failure):
            self._bury(fate)
        else:
            delivery.attempts, delivery.last_error = fate.attempts, fate.error
            heapq.heappush(self._retries, Waiting(fate.due_ms, number, fate.hold_ms, delivery))

    def _expire_waiting(self):
        """Says when the next one expires."""
        while True:
            sending = {attempt.number for attempt in self._in_flight}
            oldest = next((d for n, d in self._backlog.items() if n not in sending), None)
            if oldest is None:
                return None
            if (expires_ms := self.policy.expires_ms(oldest)) > self.now_ms:
                return expires_ms
            if oldest.attempts:
                self._retries = [retry for retry in self._retries if retry.delivery is not oldest]
                heapq.heapify(self._retries)
            else:
                self._untried.remove(oldest)
            self._bury(core.expire(oldest, self.state, self.policy))

    def _bury(self, failure):
        self.dead[failure.delivery.batch] = failure
        del self._backlog[failure.delivery.batch]
