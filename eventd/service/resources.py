"""Changes to buses, rules and the rest: checked, indexed, stored, then put into effect at once."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import anyio.to_thread
import msgspec
import structlog

from eventd.actors.context import Context
from eventd.actors.messages import ApplyChanges, StageChanges, TargetsEdited, Wakeup
from eventd.config.load import Config
from eventd.config.targets import BusTarget, MissingTarget
from eventd.core.errors import StorageFull
from eventd.core.regions import region_of
from eventd.core.resources import (
    RULES_GROUP,
    Archive,
    Connection,
    Destination,
    Resource,
    Rule,
    ScheduleGroup,
)
from eventd.core.timetable import ScheduleFilter
from eventd.runtime.mailbox import Mailbox
from eventd.service import resource_checks
from eventd.service.region_merge import RegionMerge
from eventd.service.schedules import ScheduleService
from eventd.store.catalog import Edit, ScheduleEdit, Snapshot
from eventd.store.deliveries import RetryNow, Unrouted
from eventd.store.notices import CatalogEdited, Missed
from eventd.store.storage import Limits, WholeArchive

log = structlog.get_logger()


class ResourceService:
    """Once a change has begun, cancelling its caller does not stop it taking effect."""

    def __init__(self, context: Context, schedules: ScheduleService) -> None:
        self.lock = asyncio.Lock()  # Hold it from reading the catalog to the end of `change`.
        self._context = context
        self._catalog = context.catalog
        self._schedules = schedules
        self._changing = asyncio.Lock()  # Unlike `lock`, it outlasts a caller that is cancelled.
        self._version = 0

    async def load(self, snapshot: Snapshot) -> None:
        """Take the API's resources from the store."""
        tables = self._catalog.tables
        stored = {(type(r), r.key): r for r in snapshot.resources if type(r) in tables}
        saved = [r for r in stored.values() if self._catalog.namesake(r) != r]
        deleted = [
            resource
            for kind, table in tables.items()
            for key, resource in table.items()
            if resource.owner != "file" and (kind, key) not in stored
            if not resource_checks.always_exists(resource)
        ]
        await self._context.matcher.ask(partial(StageChanges, saved, deleted))
        await self._take_effect(saved, deleted, snapshot.version)

    async def follow(self) -> None:
        """Keep up with changes that another process makes to a shared store."""
        store, inbox = self._context.store, Mailbox[CatalogEdited | Missed](1, self._context.idle)
        with store.watch(inbox, CatalogEdited):
            while True:
                await inbox.receive()
                async with self._changing:
                    if snapshot := await store.changes_since(self._version):
                        await self.load(snapshot)

    async def apply_config(self, config: Config) -> list[str]:
        """Replace all that the file owns, or raise having changed nothing. Returns warnings."""
        return await asyncio.shield(self._apply_config(config))

    async def change(self, save: Sequence[Resource] = (), delete: Sequence[Resource] = ()) -> None:
        """Store the API's resources in one transaction. Raises ControlError or StorageFull."""
        assert self.lock.locked()
        resource_checks.check_change(self._catalog, save, delete)
        for resource in delete:
            if isinstance(resource, ScheduleGroup):
                async for _ in self._schedules.delete_matching(ScheduleFilter(group=resource.name)):
                    pass
        for resource in save:
            if isinstance(resource, Archive) and resource.name not in self._catalog.archives:
                await self._empty(resource)  # Of events left by an earlier archive of this name.
        await asyncio.shield(self._change(save, delete))
        for resource in delete:
            if isinstance(resource, Archive):
                await self._empty(resource)

    def warn_if_unserved(self, arn: str) -> None:
        settings = self._catalog.settings_for(self._catalog.target_for(arn))
        if isinstance(settings, MissingTarget):
            why = settings.reason
        elif isinstance(settings, BusTarget) and not self._catalog.has_bus(settings.bus):
            why = f"there is no bus {settings.bus!r}"
        else:
            return
        log.warning("events for this target will be dead-lettered", target=arn, why=why)

    async def _apply_config(self, config: Config) -> list[str]:
        context = self._context
        async with self.lock, self._changing, self._schedules.reserving(config):
            if config.is_absent and any(map(region_of, self._catalog.buses)):
                config = self._keeping_regions(config)
            saved, deleted = await anyio.to_thread.run_sync(
                resource_checks.compare_config, self._catalog, config
            )
            edits = await self._schedules.edits_for(config)
            merge = RegionMerge(context, self._schedules, config)
            await merge.plan(saved, deleted)
            deleted += merge.deleted
            await context.matcher.ask(partial(StageChanges, saved + merge.saved, deleted))
            version = self._version
            if merge.regions:
                version = await self._merge(merge, edits[0] if edits else None)
            elif edits:  # The new version keeps them from firing before the rules have changed.
                version = await context.store.change_catalog(Edit(schedules=edits[0]), version)
            self._catalog.configure(config)
            configured = context.store.configure(limits_of(config))
            await self._take_effect(saved + merge.saved, deleted, version, is_reload=True)
            await configured
            try:
                for edit in edits[1:]:
                    await context.store.edit_schedules(edit)
            except StorageFull as error:
                return [f"some schedules are unchanged, since {error}; reload again"]
            return []

    def _keeping_regions(self, config: Config) -> Config:
        """Merging cannot be undone, so a file that was merely left out must not bring it about."""
        log.warning("aws_strict stays on, as other regions have resources; start with --config")
        return replace(config, daemon=msgspec.structs.replace(config.daemon, aws_strict=True))

    async def _merge(self, merge: RegionMerge, schedules: ScheduleEdit | None) -> int:
        """Returns the new version. The catalog moves last, so the next start can finish the job."""
        context = self._context
        # Until the matcher hears of this version, nothing is published and no schedule fires.
        version = await context.store.change_catalog(Edit(), self._version)
        try:
            await merge.note_last_event()
            await merge.move_schedules()
            edit = Edit(save=merge.saved, delete=merge.deleted, schedules=schedules)
            version = await context.store.change_catalog(edit, version)
        except StorageFull:
            await context.matcher.ask(partial(StageChanges, [], []))
            await self._take_effect([], [], version)
            raise
        log.warning("regions merged into the configured one", regions=merge.regions)
        return version

    async def _change(self, save: Sequence[Resource], delete: Sequence[Resource]) -> None:
        context, catalog = self._context, self._catalog
        rules = [r for r in (*save, *delete) if isinstance(r, Rule)]
        timed = [rule for rule in save if isinstance(rule, Rule) and rule.schedule]
        untimed = {rule.key for rule in rules} - {rule.key for rule in timed}
        removed_routes = {
            catalog.target_for(route.target)
            for rule in rules
            for route in getattr(catalog.rules.get(rule.key), "routes", ())
            if rule in delete or (route.id, route.arn) not in {(r.id, r.arn) for r in rule.routes}
        }
        async with self._changing:
            await context.matcher.ask(partial(StageChanges, save, delete))
            timings = ScheduleEdit(
                now_ms=context.clock.now_ms(),
                save=[resource_checks.timing_of(rule) for rule in timed],
                delete=[(RULES_GROUP, key) for key in untimed],
            )
            edit = Edit(save=save, delete=delete, schedules=timings)
            version = await context.store.change_catalog(edit, self._version)
            await self._take_effect(save, delete, version)
        everything = RetryNow(context.clock.now_ms(), everything=True)  # To be dead-lettered.
        updates = [context.store.update_target(name, everything) for name in removed_routes]
        for name in removed_routes:
            if name.startswith("arn:") and not catalog.is_routed_to(name):
                updates.append(context.store.update_target(name, Unrouted()))
        await asyncio.gather(*updates)

    async def _take_effect(
        self,
        saved: Sequence[Resource],
        deleted: Sequence[Resource],
        version: int,
        *,
        is_reload: bool = False,
    ) -> None:
        """The catalog changes first, so that no new rule leads to a target that is not there."""
        self._catalog.apply(saved, deleted)
        self._version = version
        kinds = {Connection, Destination, Archive}
        if is_reload or not kinds.isdisjoint(map(type, (*saved, *deleted))):
            self._context.supervisor.merge(TargetsEdited())
            self._context.retention.merge(Wakeup())
        await self._context.matcher.ask(partial(ApplyChanges, version))

    async def _empty(self, archive: Archive) -> None:
        while (await self._context.store.prune(WholeArchive(archive.name))).has_more:
            pass


def limits_of(config: Config) -> Limits:
    settings = config.daemon
    return Limits(
        max_bytes=int(settings.max_storage_bytes),
        history_ms=int(settings.history_ms),
        history_bytes=int(settings.history_bytes),
        dedup_window_ms=int(settings.dedup_window_ms),
        max_backlogs={
            name: target.max_backlog
            for name, target in config.targets.items()
            if target.max_backlog is not None and target.when_full == "refuse"
        },
    )
