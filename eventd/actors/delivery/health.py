"""A target's state under the delivery policy, and doing what each step of the policy asks for."""

import random

import structlog
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.config.targets import EndpointTarget, MissingTarget, Target
from eventd.core import delivery
from eventd.core.delivery import Action, Input, Policy, TargetState
from eventd.core.units import format_duration, format_time
from eventd.store.deliveries import Health, Lease, Pause, TargetRecord

FIRST_WINDOW = 2  # An endpoint's attempts at once, until some succeed: thousands may hang together.
SAVES_PER_SPELL = 16  # How often the last failure's time is stored, within `disable_after`.

log = structlog.get_logger()


class TargetHealth:
    def __init__(
        self, context: Context, lease: Lease, settings: Target, results: ResultBuffer
    ) -> None:
        record, is_endpoint = lease.record, isinstance(settings, EndpointTarget)
        self.policy = Policy(
            concurrency=settings.concurrency,
            max_retries=settings.max_retries,
            max_age_ms=settings.max_age_ms,
            backoff_first_ms=settings.backoff_first_ms,
            backoff_max_ms=settings.backoff_max_ms,
            has_jitter=settings.has_jitter,
            eases_off=is_endpoint,
            disable_on=settings.disable_on,
            disable_after_ms=settings.disable_after_ms,
        )
        # A pause can race a deletion, which would then wait for ever for the backlog to go.
        self._heeds_pauses = not isinstance(settings, MissingTarget)
        self.follow(record)
        self.state = TargetState(
            last_error=record.last_error,
            error_since_ms=record.error_since_ms,
            failing_since_ms=record.failing_since_ms,
            refusals=record.refusals,
            is_failing_announced=record.is_failing_announced,
            first_failure_ms=record.first_failure_ms,
            last_failure_ms=record.last_failure_ms,
        )
        if is_endpoint:
            self.state = replace(self.state, window=FIRST_WINDOW)
        if record.down_since_ms is not None:  # As far as we know. The oldest is sent at once.
            self.state = replace(
                self.state,
                is_down=True,
                is_announced=True,
                failing_since_ms=record.down_since_ms,
                next_arrival_probe_ms=context.clock.now_ms() + min(settings.backoff_first_ms, 1000),
            )
        self.actions: list[tuple[Action, TargetState]] = []  # Each with the state it came with.
        self._context = context
        self._target = lease.target
        self._results = results
        self._saved = Health(*(getattr(record, field) for field in Health._fields))

    def follow(self, record: TargetRecord) -> None:
        is_paused = self._heeds_pauses and record.paused_ms is not None
        self.policy = replace(self.policy, is_paused=is_paused, pauses=record.pauses)

    def step(self, message: Input, now_ms: int) -> None:
        self.state, actions = delivery.step(
            self.state, message, self.policy, now_ms, random.random()
        )
        if actions or (self.state.last_error is None and self._saved.last_error is not None):
            self.actions += [(action, self.state) for action in actions]
            self.save()
        elif (last_ms := self.state.last_failure_ms) and (spell_ms := self.policy.disable_after_ms):
            if last_ms - (self._saved.last_failure_ms or 0) > spell_ms // SAVES_PER_SPELL:
                self.save()

    def save(self) -> None:
        state = self.state
        health = Health(
            state.failing_since_ms if state.is_down else None,
            state.failing_since_ms,
            state.last_error,
            state.error_since_ms,
            state.refusals,
            state.is_failing_announced,
            state.first_failure_ms,
            state.last_failure_ms,
        )
        if health != self._saved:
            self._saved = health
            self._results.health(health)

    async def act(self) -> bool:
        """Log and announce what has happened. Says whether retries are to be made due."""
        actions, self.actions = self.actions, []
        context, target = self._context, self._target
        status = (await context.store.targets([target])).get(target)
        waiting = status.counts.backlog if status else 0
        for action, state in actions:
            match action:
                case delivery.WentDown():
                    log.error("target down", target=target, error=state.last_error, waiting=waiting)
                case delivery.BeganFailing():
                    if (lines := context.stats.failing_lines).has_room(1, target):
                        lines.line(target=target, error=state.last_error)
                case delivery.AnnounceDown() | delivery.AnnounceFailing():
                    is_down = isinstance(action, delivery.AnnounceDown)
                    context.announce(
                        "Target Down" if is_down else "Target Failing",
                        target=target,
                        error=state.last_error,
                        since=format_time(state.failing_since_ms or 0),
                    )
                case delivery.Recovered(down_ms, announce):
                    facts = {"target": target, "down_for": format_duration(down_ms)}
                    log.info("target recovered", **facts, waiting=waiting)
                    if announce:
                        context.announce("Target Recovered", **facts)
        reasons = [action.reason for action, _ in actions if isinstance(action, delivery.Disable)]
        if reasons and (status is None or status.record.paused_ms is None):
            await self._disable(reasons[0], waiting)
        return any(isinstance(action, delivery.MakeRetriesDue) for action, _ in actions)

    async def _disable(self, reason: str, waiting: int) -> None:
        """Of several shards that try at once, the one whose pause was stored announces it."""
        context, target, now_ms = self._context, self._target, self._context.clock.now_ms()
        await context.store.update_target(target, Pause(now_ms, reason))
        if status := (await context.store.targets([target])).get(target):
            self.follow(record := status.record)
            if (record.paused_ms, record.disabled_reason) == (now_ms, reason):
                log.error("target disabled", target=target, reason=reason, waiting=waiting)
                context.announce("Target Disabled", target=target, reason=reason)
