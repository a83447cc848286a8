"""One attempt, in three steps: prepare the payloads, send them, and decide what follows."""

import random
import time
from collections.abc import Sequence

import msgspec
import structlog

from eventd.actors.delivery.health import Health
from eventd.actors.delivery.services import Services
from eventd.actors.delivery.settler import Settler
from eventd.config.targets import MissingTarget, Target
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.core.payload import render_payload
from eventd.core.retry import backoff_ms, expires_ms
from eventd.core.transform import RenderError
from eventd.core.units import format_duration, format_time
from eventd.store.sqlite.dead_letters import Failure
from eventd.store.sqlite.queue import Retry
from eventd.targets.sink import Sink

log = structlog.get_logger()


class Courier:
    def __init__(
        self,
        name: str,
        settings: Target,
        sink: Sink,
        health: Health,
        settler: Settler,
        services: Services,
    ) -> None:
        self._name = name
        self._settings = settings
        self._sink = sink
        self._health = health
        self._settler = settler
        self._services = services

    def expires_ms(self, born_ms: int, max_age_ms: int | None = None) -> int:
        pauses = self._health.state.pauses
        return expires_ms(born_ms, max_age_ms or self._settings.max_age_ms, pauses)

    def expire(self, delivery: Delivery) -> None:
        limit = format_duration(delivery.route.max_age_ms or self._settings.max_age_ms)
        reason = f"older than max_age of {limit}"
        if error := delivery.last_error or self._health.last_error:
            reason += f"; last error: {error}"
        if delivery.attempts and self._health.breaker.is_open:
            reason += "; probes while the target was down are not counted as attempts"
        self._settler.give_up(Failure(delivery, "TIMEOUT", reason, "MaximumEventAgeInSeconds"))

    def prepare(self, deliveries: list[Delivery], now_ms: int) -> list[Delivery]:
        """Those that can be sent, with their payloads. The rest go to the DLQ."""
        if isinstance(self._settings, MissingTarget):
            for delivery in deliveries:
                self._settler.give_up(Failure(delivery, "NO_RESOURCE", self._settings.reason))
            return []
        changed_at_seq = self._services.routing.changed_at_seq
        young_ms = now_ms - self._settings.max_age_ms
        ready = []
        for d in deliveries:
            route = d.route
            usual = d.batch >= changed_at_seq and d.born_ms > young_ms and not d.in_retry_table
            if usual and route.input is route.input_path is route.input_template is None:
                d.payload = d.event
            elif not self._prepare_one(d, now_ms):
                continue
            ready.append(d)
        return ready

    async def send(self, deliveries: list[Delivery]) -> Sequence[Outcome]:
        started_s = time.perf_counter()
        try:
            outcomes = await self._sink.send(deliveries)
        except Exception as error:
            # A sink's fault stays with its target. A store that failed stops the daemon itself.
            log.error("unexpected error in a target", target=self._name, exc_info=True)
            outcome = Outcome(Verdict.RETRY, f"unexpected {type(error).__name__}", "INTERNAL_ERROR")
            outcomes = [outcome] * len(deliveries)
        self._services.stats.attempt_latency.observe(time.perf_counter() - started_s, 1)
        return outcomes

    def record_delivered(self, deliveries: Sequence[Delivery]) -> None:
        self._settler.delivered(deliveries)
        stats, count = self._services.stats, len(deliveries)
        waited_ms = self._services.clock.now_ms() - deliveries[count // 2].accepted_ms
        stats.delivery_latency.observe(max(0, waited_ms) / 1000, count)
        if stats.delivered_lines.has_room(count, self._name):
            for d in deliveries:
                stats.delivered_lines.line(
                    id=d.id, rule=d.route.rule, target=self._name, attempt=d.attempts + 1
                )

    def record_failed(self, delivery: Delivery, outcome: Outcome, *, was_probe: bool) -> None:
        settings, route = self._settings, delivery.route
        delivery.last_error = outcome.error
        if not was_probe or not delivery.attempts or outcome.verdict is Verdict.REFUSED:
            delivery.attempts += 1  # A day of probing must not use up one event's attempts.
        if outcome.verdict is Verdict.REFUSED:
            self._settler.give_up(Failure(delivery, outcome.code, outcome.error))
            return
        max_retries = settings.max_retries if route.max_retries is None else route.max_retries
        if delivery.attempts > max_retries:
            reason = f"{outcome.error} (no retries left)"
            self._settler.give_up(Failure(delivery, outcome.code, reason, "MaximumRetryAttempts"))
            return
        now_ms = self._services.clock.now_ms()
        wait_ms = backoff_ms(
            delivery.attempts, settings.backoff_first_ms, settings.backoff_max_ms, random.random()
        )
        # One that would come due after it expires is woken at its expiry, to be dead-lettered.
        last_ms = self.expires_ms(delivery.born_ms, route.max_age_ms)
        hold_ms = min(now_ms + outcome.retry_after_ms, last_ms) if outcome.retry_after_ms else 0
        due_ms = max(min(now_ms + wait_ms, last_ms), hold_ms)
        self._settler.retry(Retry(delivery, due_ms, hold_ms))
        lines = self._services.stats.failed_lines
        if not was_probe and lines.has_room(1, self._name):
            lines.line(
                id=delivery.id,
                rule=route.rule,
                target=self._name,
                attempt=delivery.attempts,
                error=outcome.error,
                next_try=format_time(due_ms),
            )

    def _prepare_one(self, delivery: Delivery, now_ms: int) -> bool:
        route = delivery.route
        if current := self._services.routing.current(route, redriven=delivery.was_redriven):
            route = delivery.route = msgspec.structs.replace(current, target=route.target)
        elif route.arn and not route.from_scheduler and not delivery.was_redriven:
            reason = "the target was removed from its rule"
            self._settler.give_up(Failure(delivery, "NO_RESOURCE", reason))
            return False
        if now_ms >= self.expires_ms(delivery.born_ms, route.max_age_ms):
            self.expire(delivery)
            return False
        try:
            attempt = delivery.attempts + 1
            delivery.payload = render_payload(route, delivery.event, delivery.accepted_ms, attempt)
        except RenderError as error:
            self._settler.give_up(Failure(delivery, "INVALID_JSON", str(error)))
            return False
        return True
