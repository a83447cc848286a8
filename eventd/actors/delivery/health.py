"""A target's state under the delivery policy, and doing what each step of the policy asks for."""

import random

import structlog
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.config.targets import Target
from eventd.core import delivery
from eventd.core.delivery import Action, Input, Policy, TargetState
from eventd.core.units import format_duration, format_time
from eventd.store.deliveries import Health, Lease, TargetRecord

log = structlog.get_logger()


class TargetHealth:
    def __init__(
        self, context: Context, lease: Lease, settings: Target, results: ResultBuffer
    ) -> None:
        record = lease.record
        self.policy = Policy(
            concurrency=settings.concurrency,
            max_retries=settings.max_retries,
            max_age_ms=settings.max_age_ms,
            backoff_first_ms=settings.backoff_first_ms,
            backoff_max_ms=settings.backoff_max_ms,
            has_jitter=settings.has_jitter,
        )
        self.follow(record)
        self.state = TargetState(
            last_error=record.last_error,
            error_since_ms=record.error_since_ms,
            failing_since_ms=record.failing_since_ms,
            refusals=record.refusals,
            is_failing_announced=record.is_failing_announced,
        )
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
        is_paused = record.paused_ms is not None
        self.policy = replace(self.policy, is_paused=is_paused, pauses=record.pauses)

    def step(self, message: Input, now_ms: int) -> None:
        self.state, actions = delivery.step(
            self.state, message, self.policy, now_ms, random.random()
        )
        if actions or (self.state.last_error is None and self._saved.last_error is not None):
            self.actions += [(action, self.state) for action in actions]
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
        return any(isinstance(action, delivery.MakeRetriesDue) for action, _ in actions)
