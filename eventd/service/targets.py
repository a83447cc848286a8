"""Finding, pausing and resuming targets."""

from collections.abc import Sequence

import structlog

from eventd.actors.context import Context
from eventd.config.values import suggestion
from eventd.core.errors import NotFound
from eventd.store.deliveries import (
    UNUSED_TARGET,
    Pause,
    Resume,
    TargetCounts,
    TargetRecord,
    TargetStatus,
)

log = structlog.get_logger()


class TargetService:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def known(self, name: str) -> str:
        """The queue that a name from the user refers to. Raises NotFound."""
        catalog = self._context.catalog
        name = catalog.target_for(name)
        routed = (route.target for rule in catalog.rules.values() for route in rule.routes)
        if name in catalog.config.targets or name in catalog.routed_targets:
            return name
        if name in catalog.endpoints:
            return name
        if await self._context.store.targets([name]):
            return name
        stages = (x for pipe in catalog.pipes.values() for x in (pipe.target, pipe.enrichment) if x)
        if name in routed or any(catalog.target_for(stage.arn) == name for stage in stages):
            return name
        if destination := catalog.destinations.get(name):
            return catalog.target_for(destination.arn)
        raise NotFound(f"there is no target {name!r}{suggestion(name, catalog.config.targets)}")

    async def counts(self, name: str) -> TargetCounts:
        return (await self._status(name)).counts

    async def pause(self, name: str) -> int:
        """Returns its backlog, as does `resume`."""
        before = await self._status(name)
        await self._context.store.update_target(name, Pause(self._context.clock.now_ms()))
        backlog = (await self.counts(name)).backlog
        if before.record.paused_ms is None:
            log.info("target paused", target=name, waiting=backlog)
        return backlog

    async def resume(self, name: str, rate: float | None) -> int:
        """`rate` holds until the target has caught up."""
        backlog = (await self.counts(name)).backlog
        log.info("target resumed", target=name, waiting=backlog, rate=rate)
        await self._context.store.update_target(name, Resume(self._context.clock.now_ms(), rate))
        return backlog

    async def hold_ups(self, names: Sequence[str]) -> dict[str, str | None]:
        """Why each one's deliveries wait, when the cause is the target's and not their own."""
        found = await self._context.store.targets(names)
        return {name: self._hold_up(name, found.get(name, UNUSED_TARGET).record) for name in names}

    def _hold_up(self, name: str, record: TargetRecord) -> str | None:
        if self._context.catalog.is_held(name) and self._context.catalog.shared is None:
            return "there is no configuration file"
        if record.disabled_reason is not None:
            return f"the target is disabled: {record.disabled_reason}"
        if record.paused_ms is not None:
            return "the target is paused"
        if record.down_since_ms is not None:
            latest = self._context.stats.targets.get((name, 0), record)
            return f"the target is down: {latest.last_error}"
        return None

    async def _status(self, name: str) -> TargetStatus:
        found = await self._context.store.targets([name])
        return found.get(name, UNUSED_TARGET)
