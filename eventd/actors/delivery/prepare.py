"""Turning waiting deliveries into one attempt: today's route, the age limit, and the payload."""

from collections import deque
from time import perf_counter

from msgspec.structs import replace

from eventd.actors.delivery.health import TargetHealth
from eventd.actors.delivery.messages import Attempt
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.config.catalog import Catalog
from eventd.config.targets import DeletedEndpointTarget, MissingTarget, Target
from eventd.core.delivery import Inconclusive, expire
from eventd.core.envelope import is_own_event
from eventd.core.model import Delivery, Failure, Outcome, Route, Verdict
from eventd.core.payload import render_payload
from eventd.core.transform import RenderError
from eventd.runtime.budgets import SMALL_BYTES, Account, Claim
from eventd.runtime.turns import SLICE_S
from eventd.targets.sink import Sink

_MAX_REMEMBERED_ROUTES = 1024
_SAME_TARGET = Outcome(Verdict.REFUSED, "that is the target that failed")


class Preparer:
    def __init__(
        self,
        name: str,
        settings: Target,
        catalog: Catalog,
        health: TargetHealth,
        results: ResultBuffer,
        rendered: Account,
    ) -> None:
        self._name = name
        self._missing = settings.reason if isinstance(settings, MissingTarget) else None
        self._drops = isinstance(settings, DeletedEndpointTarget)
        self._governing = settings.governing
        self._catalog = catalog
        self._health = health
        self._results = results
        self._rendered = rendered
        self._revision = catalog.revision
        # Stored routes that are current and send the event as it is, by their identity.
        self._plain: dict[int, Route] = {}
        self._is_next_large = False  # Remembered, so that it is rendered in vain only once.

    def is_out_of_room(self, claim: Claim) -> bool:
        """Whether it is still waiting to render, so that loading more would be in vain."""
        rendered = self._rendered
        return rendered.is_waiting and not (rendered.admit(claim) or self._may_pass(claim))

    def prepare(
        self, queue: deque[Delivery], count: int, sink: Sink, claim: Claim, now_ms: int
    ) -> Attempt:
        """Take up to `count` from the queue. Those that can never be sent go to the DLQ.

        It stops at the sink's size, at the budget for rendered bytes, or after a slice of time.
        """
        if self._revision != self._catalog.revision or len(self._plain) > _MAX_REMEMBERED_ROUTES:
            self._revision, self._plain = self._catalog.revision, {}
        attempt, plain = Attempt([], started_ms=now_ms), self._plain
        ready, left_bytes = attempt.deliveries, sink.batch_bytes
        growth_bytes = sink.envelope_growth_bytes
        young_ms = now_ms - self._health.policy.max_age_ms
        ends_s = perf_counter() + SLICE_S
        unrendered: list[Inconclusive] = []
        for _ in range(min(count, len(queue))):
            d = queue.popleft()
            if id(d.route) in plain and d.age_start_ms > young_ms and not d.has_own_row:
                left_bytes -= len(event := d.event) + growth_bytes
                if left_bytes < 0 and ready:
                    queue.appendleft(d)
                    break
                d.payload = event
                ready.append(d)
                continue
            if ready and perf_counter() > ends_s:
                queue.appendleft(d)
                break
            if not self._may_be_sent(d, now_ms):
                continue
            rendered_bytes = 0
            if _has_transform(d.route):
                claim = min(claim, Claim.MORE_WHEN_HEALTHY) if ready else claim
                self._is_next_large &= self._rendered.is_waiting
                must_be_small = not self._rendered.admit(claim)
                if must_be_small and not self._may_pass(claim):
                    queue.appendleft(d)
                    break
                if error := self._render(d):
                    unrendered.append(Inconclusive(error, is_own_event=is_own_event(d.event)))
                    continue
                sink.finish_payload(d)
                if must_be_small and len(d.payload) > SMALL_BYTES:
                    d.payload, self._is_next_large = b"", True
                    queue.appendleft(d)
                    break
                rendered_bytes = len(d.payload)
            elif not d.letter:
                d.payload = d.event
            left_bytes -= sink.body_bytes(d)
            if left_bytes < 0 and ready:
                if not d.letter:
                    d.payload = b""
                queue.appendleft(d)
                break
            ready.append(d)
            if rendered_bytes:
                attempt.rendered_bytes += rendered_bytes
                self._rendered.charge(rendered_bytes)
        # They count as final answers, unless an attempt beside them may yet break the run.
        if unrendered and not ready and claim >= Claim.FIRST:
            for report in unrendered:
                self._health.step(report, now_ms)
        return attempt

    def _may_pass(self, claim: Claim) -> bool:
        return not self._is_next_large and self._rendered.has_small_room(claim)

    def _may_be_sent(self, d: Delivery, now_ms: int) -> bool:
        stored = d.route
        if d.letter:
            if d.failed_at == self._name:
                self._results.offered(d, _SAME_TARGET)
            return d.failed_at != self._name
        if self._missing is not None:
            if self._drops:
                self._results.dropped([d], self._missing)
            else:
                self._results.dead(Failure(d, d.attempts, "NO_RESOURCE", self._missing))
            return False
        if current := self._catalog.current_route(stored, redriven=d.was_redriven):
            if current.target != stored.target:
                current = replace(current, target=stored.target)
            if current != stored:
                d.route = current
        elif stored.arn and not stored.from_scheduler and not d.was_redriven:
            reason = "the target was removed from its rule"
            self._results.dead(Failure(d, d.attempts, "NO_RESOURCE", reason))
            return False
        d.route = self._governing(d.route)
        if now_ms >= self._health.policy.expires_ms(d):
            self._results.dead(expire(d, self._health.state, self._health.policy))
            return False
        is_plain = not (_has_transform(stored) or stored.has_own_policy or d.has_own_row)
        if is_plain and d.route is stored and (current or not stored.arn or stored.from_scheduler):
            self._plain[id(stored)] = stored
        return True

    def _render(self, d: Delivery) -> str | None:
        """Returns why it was dead-lettered instead."""
        try:
            d.payload = render_payload(d.route, d.event, d.accepted_ms, d.attempts + 1)
        except RenderError as error:
            self._results.dead(Failure(d, d.attempts, "INVALID_JSON", str(error)))
            return str(error)
        return None


def _has_transform(route: Route) -> bool:
    return not (route.input is route.input_path is route.input_template is None)
