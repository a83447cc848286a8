"""How a target is doing: its breaker, its pause, and telling people when that changes."""

import random
from typing import Any

import structlog
from msgspec.structs import replace

from eventd.actors.delivery.services import Services
from eventd.config.targets import Target
from eventd.core.envelope import is_own_event
from eventd.core.retry import FAILURES_TO_OPEN, Breaker
from eventd.core.units import format_duration, format_time
from eventd.store.sqlite.queue import TargetQueue

log = structlog.get_logger()


class Health:
    def __init__(self, queue: TargetQueue, services: Services) -> None:
        self.state = queue.state()
        self.last_error = self.state.last_error
        self.breaker = Breaker()
        self._queue = queue
        self._services = services
        self._announced = self.state.down_since_ms is not None
        if self._announced:  # Still down as far as we know; a start probes at once.
            self.breaker = Breaker(FAILURES_TO_OPEN, self.state.down_since_ms, probe_at_ms=0)

    def change(self, **changes: Any) -> None:
        state = self.state = replace(self.state, **changes)
        self._services.database.submit(lambda step: self._queue.save_state(step, state))

    def forget(self) -> None:
        """The target is gone, so no pause or outage may keep its backlog from the DLQ."""
        self.breaker, self.last_error, self._announced = Breaker(), None, False
        self.change(paused_ms=None, catch_up_rate=None, down_since_ms=None, last_error=None)

    def probe_now(self) -> None:
        self.breaker = self.breaker.probing_at(0)

    def failed(self, settings: Target, error: str, event: bytes, *, was_probe: bool) -> bool:
        """Count a retryable failure, and say whether it opened the breaker."""
        self.last_error = error
        was_open = self.breaker.is_open
        # Attempts that were already in flight when it opened tell nothing new.
        if was_probe or not was_open:
            self.breaker = self.breaker.after_failure(
                self._services.clock.now_ms(),
                settings.backoff_first_ms,
                settings.backoff_max_ms,
                random.random(),
            )
        if not self.breaker.is_open:
            return False
        target, since_ms = self._queue.target, self.breaker.failing_since_ms or 0
        if not was_open:
            self.change(down_since_ms=since_ms, last_error=error)
            log.error("target down", target=target, error=error, waiting=self._queue.backlog)
        if not self._announced and not is_own_event(event):
            self._announced = True
            since = format_time(since_ms)
            self._services.announce("Target Down", target=target, error=error, since=since)
        return not was_open

    def succeeded(self) -> bool:
        """Count a success, and say whether it closed the breaker."""
        breaker, self.breaker, self.last_error = self.breaker, Breaker(), None
        if not breaker.is_open:
            return False
        self.change(down_since_ms=None, last_error=None)
        down_ms = max(0, self._services.clock.now_ms() - (breaker.failing_since_ms or 0))
        facts = {"target": self._queue.target, "down_for": format_duration(down_ms)}
        log.info("target recovered", **facts, waiting=self._queue.backlog)
        if self._announced:
            self._announced = False
            self._services.announce("Target Recovered", **facts)
        return True
