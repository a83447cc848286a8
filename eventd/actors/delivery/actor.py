"""One target's actor."""

import structlog

from eventd.actors.delivery.health import Health
from eventd.actors.delivery.services import Services
from eventd.actors.delivery.shift import Shift
from eventd.config.targets import MissingTarget, Target
from eventd.core.batch import Batch
from eventd.core.retry import with_pause
from eventd.runtime.idle import Bell
from eventd.runtime.mailbox import Mailbox
from eventd.store.sqlite.queue import TargetQueue

log = structlog.get_logger()


class TargetActor:
    def __init__(self, name: str, settings: Target, services: Services) -> None:
        self.queue = TargetQueue(services.database, services.batches, name)
        self.mailbox = Mailbox()
        self.health = Health(self.queue, services)
        self._settings = settings
        self._services = services
        self._bell = Bell(services.activity)
        self._stopping = False
        self.shift = self._new_shift()
        self._bell.ring()

    def offer(self, batch: Batch, items: list[int]) -> None:
        self.mailbox.offer(batch, items)
        self.shift.hint_added()

    def configure(self, settings: Target) -> None:
        """The backlog stays, and is tried at once under the new settings."""
        if settings != self._settings:
            self._settings = settings
            self.shift.end()

    def stop(self) -> None:
        self._stopping = True
        self.shift.end(stopping=True)

    def pause(self) -> None:
        if self.health.state.paused_ms is None:
            self.health.change(paused_ms=self._services.clock.now_ms())
            log.info("target paused", target=self.queue.target, waiting=self.queue.backlog)
            self._bell.ring()

    def resume(self, rate: float | None) -> None:
        """`rate` holds until the target has caught up."""
        state = self.health.state
        pauses = state.pauses
        if state.paused_ms is not None:
            pauses = with_pause(pauses, state.paused_ms, self._services.clock.now_ms())
        self.health.change(paused_ms=None, pauses=pauses, catch_up_rate=rate)
        log.info("target resumed", target=self.queue.target, waiting=self.queue.backlog, rate=rate)
        self.shift.retry_now(everything=False)

    async def run(self) -> None:
        try:
            await self.shift.run()
            while not self._stopping:
                self.shift = self._new_shift()
                self.shift.retry_now(everything=True)
                await self.shift.run()
        finally:
            self._bell.close()

    def _new_shift(self) -> Shift:
        missing = isinstance(self._settings, MissingTarget) and not self._settings.holds
        if missing:
            self.health.forget()
        shift = Shift(
            self._settings, self.queue, self.mailbox, self.health, self._bell, self._services
        )
        if missing:
            shift.retry_now(everything=True)
        return shift
