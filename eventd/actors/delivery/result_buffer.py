"""What became of deliveries, gathered so that many share a transaction."""

from collections.abc import Sequence
from functools import partial

from eventd.actors.context import Context
from eventd.actors.delivery.messages import Attempt, Settled, ToDelivery
from eventd.actors.messages import AddDead
from eventd.core.model import AttemptRecord, Delivery, Failure, Outcome, Retry, Verdict
from eventd.core.units import format_time
from eventd.runtime.mailbox import Mailbox
from eventd.store.deliveries import DROPPED_REASON, Health, Lease, LetterResult, Results

MAX_UNSETTLED = 16_384


class ResultBuffer:
    """It logs each result too. The actor hears `Settled` once they are stored."""

    def __init__(self, context: Context, lease: Lease, inbox: Mailbox[ToDelivery]) -> None:
        self.unsettled = 0
        self._context = context
        self._lease = lease
        self._inbox = inbox
        self._results: Results | None = None
        self._deliveries: list[Delivery] = []  # All that `_results` is about.
        self._failures: list[Failure] = []
        self._writes = 0
        self._dropping = 0

    @property
    def is_full(self) -> bool:
        """Then nothing more is attempted until the store catches up."""
        return self.unsettled >= MAX_UNSETTLED

    @property
    def is_empty(self) -> bool:
        return not (self.unsettled or self._writes or self._results)

    @property
    def is_dropping(self) -> bool:
        return bool(self._dropping)

    def attempted(self, attempt: Attempt, outcomes: Sequence[Outcome]) -> None:
        """For the attempt log. A failure's entry must not lag behind its dead letter."""
        groups = [(outcomes[0], attempt.deliveries)]
        if outcomes.count(outcomes[0]) < len(outcomes):
            groups = [(each, [d]) for each, d in zip(outcomes, attempt.deliveries, strict=True)]
        for outcome, deliveries in groups:
            if outcome.verdict is not Verdict.POSTPONED:
                record = AttemptRecord.of(outcome, attempt.started_ms, attempt.duration_s)
                results = self._add((), is_urgent=not record.was_delivered)
                results.attempts.append((record, deliveries))

    def delivered(self, deliveries: Sequence[Delivery]) -> None:
        # Only the next in line for an order key waits on this commit.
        self._add(deliveries, is_urgent=bool(deliveries[0].order_key)).delivered += deliveries
        stats, count, target = self._context.stats, len(deliveries), self._lease.target
        waited_ms = self._context.clock.now_ms() - deliveries[count // 2].accepted_ms
        stats.delivery_latency.observe(max(0, waited_ms) / 1000, count)
        if stats.delivered_lines.has_room(count, target):
            for d in deliveries:
                stats.delivered_lines.line(
                    id=d.id, rule=d.route.rule, target=target, attempt=d.attempts + 1
                )

    def retry(self, retry: Retry, *, is_logged: bool) -> None:
        self._add([retry.delivery]).retries.append(retry)
        lines, target = self._context.stats.failed_lines, self._lease.target
        if is_logged and lines.has_room(1, target):
            lines.line(
                id=retry.delivery.id,
                rule=retry.delivery.route.rule,
                target=target,
                attempt=retry.attempts,
                error=retry.error,
                next_try=format_time(retry.due_ms),
            )

    def dropped(self, deliveries: Sequence[Delivery], reason: str = DROPPED_REASON) -> None:
        if self._results and self._results.dropped and self._results.dropped_reason != reason:
            self.write(is_urgent=True)
        results = self._add(deliveries)
        self._dropping += len(deliveries)
        results.dropped += deliveries
        results.dropped_reason = reason
        self.log_dropped(deliveries, "max_backlog" if reason == DROPPED_REASON else reason)

    def log_dropped(self, deliveries: Sequence[Delivery], reason: str) -> None:
        lines, target = self._context.stats.dropped_lines, self._lease.target
        if lines.has_room(len(deliveries), target):
            for d in deliveries:
                lines.line(id=d.id, rule=d.route.rule, target=target, reason=reason)

    def keyed(self, deliveries: Sequence[Delivery]) -> None:
        self._add(deliveries).keyed += deliveries

    def offered(self, message: Delivery, outcome: Outcome) -> None:
        """A dead letter has had its one attempt at this dead-letter queue."""
        arn, target = message.route.arn, self._lease.target
        place = arn if arn == target else f"{arn} (the target {target})"
        was_moved = outcome.verdict is Verdict.DELIVERED
        note = f"moved to {place}" if was_moved else f"not sent to {place}: {outcome.error}"
        self._add([message]).letters.append(LetterResult(message.letter, was_moved, note))

    def dead(self, failure: Failure) -> None:
        self.unsettled += 1
        self._failures.append(failure)

    def health(self, health: Health) -> None:
        self._add(()).health = health

    def write(self, *, is_urgent: bool) -> None:
        """Plain successes wait behind an earlier write, and then for someone else's sync."""
        if failures := self._failures:
            self._failures = []
            self._writes += 1
            added = self._context.dlq.ask(partial(AddDead, self._lease, failures))
            dead = [failure.delivery for failure in failures]
            self._inbox.call(added, lambda stored: Settled(stored, dead, are_dead=True))
        if (results := self._results) is None:
            return
        results.is_urgent |= is_urgent or self.is_full
        if results.is_urgent or not self._writes:
            deliveries, self._deliveries, self._results = self._deliveries, [], None
            results.now_ms = self._context.clock.now_ms()
            self._writes += 1
            self._inbox.call(
                self._context.store.settle(self._lease, results),
                lambda stored: Settled(
                    stored, deliveries, results.retries, bool(results.keyed), len(results.dropped)
                ),
            )

    def note_settled(self, settled: Settled) -> None:
        """Raises LeaseLost."""
        settled.stored.result()
        self._writes -= 1
        self._dropping -= settled.dropped
        self.unsettled -= len(settled.deliveries)

    def _add(self, deliveries: Sequence[Delivery], *, is_urgent: bool = True) -> Results:
        if self._results is None:
            self._results = Results()
        self._results.is_urgent |= is_urgent
        self._deliveries += deliveries
        self.unsettled += len(deliveries)
        return self._results
