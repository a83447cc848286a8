"""Changes to buses, rules and the rest: checked, indexed, stored, then put into effect at once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio.to_thread
import msgspec
import structlog

from eventd.actors.context import Context
from eventd.actors.messages import (
    ApplyChanges,
    EndpointEdited,
    StageChanges,
    TargetsEdited,
    Wakeup,
)
from eventd.config import shared_file
from eventd.config.catalog import Catalog
from eventd.config.load import Config
from eventd.config.targets import BusTarget, MissingTarget
from eventd.core.errors import Conflict, StorageFull
from eventd.core.regions import region_of
from eventd.core.resources import (
    RULES_GROUP,
    Archive,
    Bus,
    Connection,
    Destination,
    Endpoint,
    Pipe,
    Queue,
    Resource,
    Rule,
    ScheduleGroup,
    SharedFile,
)
from eventd.core.timetable import ScheduleFilter
from eventd.runtime.mailbox import Mailbox
from eventd.service import resource_checks
from eventd.service.region_merge import RegionMerge
from eventd.service.schedules import ScheduleService
from eventd.store.catalog import (
    CatalogChanged,
    Changes,
    Edit,
    NotDrained,
    PresenceDiffers,
    ScheduleEdit,
    Snapshot,
)
from eventd.store.cluster import Cluster, Offer
from eventd.store.deliveries import RetryNow, Unrouted
from eventd.store.events import EventQuery
from eventd.store.notices import CatalogEdited, Missed
from eventd.store.storage import Limits, Spread, WholeArchive

T = TypeVar("T")
TURN_PAUSE_S = 0.02
FEW_ENDPOINTS = 1_000  # Past so many edits at once, the supervisor looks at every target instead.

log = structlog.get_logger()


class ResourceService:
    """Once a change has begun, cancelling its caller does not stop it taking effect."""

    def __init__(self, context: Context, schedules: ScheduleService) -> None:
        self.offer = Offer()  # What this node's file lets it do for a cluster.
        self._context = context
        self._catalog = context.catalog
        self._schedules = schedules
        self._cluster = context.store.cluster
        self._editing = asyncio.Lock()
        self._changing = asyncio.Lock()  # Unlike that, it outlasts a caller that is cancelled.
        self._version = 0
        self._read_version = 0  # Of the catalog that the edit under way is based on.

    async def load(self, snapshot: Snapshot | Changes) -> None:
        """Take resources from the store. Only a cluster's holds the file's."""
        tables = self._catalog.tables
        if isinstance(snapshot, Changes):
            found, gone = snapshot.saved, snapshot.deleted
        else:
            found = [resource for resource in snapshot.resources if type(resource) in tables]
            stored = {(type(resource), resource.key) for resource in found}
            gone = [
                (kind, key)
                for kind, table in tables.items()
                for key, resource in table.items()
                if (self._cluster or resource.owner != "file") and (kind, key) not in stored
                if not resource_checks.always_exists(resource)
            ]
        saved = [resource for resource in found if self._catalog.namesake(resource) != resource]
        deleted = [tables[kind][key] for kind, key in gone if key in tables[kind]]
        await self._stage(saved, deleted)
        await self._take_effect(saved, deleted, snapshot.version)

    async def follow(self) -> None:
        """Keep up with changes that another process makes to a shared store."""
        store, inbox = self._context.store, Mailbox[CatalogEdited | Missed](1, self._context.idle)
        with store.watch(inbox, CatalogEdited):
            while True:
                await self._catch_up()
                await inbox.receive()

    async def refresh(self) -> None:
        """Return once every change that any node has answered is in effect here."""
        if self._cluster and await self._cluster.catalog_version() != self._version:
            await asyncio.shield(self._catch_up())

    async def edit(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Run what reads the catalog and calls `change`; again, if another node came between."""
        async with self._editing:
            while True:
                async with self._changing:  # A cancelled caller's change may be under way.
                    self._read_version = self._version
                try:
                    return await operation()
                except (CatalogChanged, PresenceDiffers):
                    await asyncio.shield(self._catch_up())
                    if self._version == self._read_version:  # It is another node's turn.
                        await asyncio.sleep(TURN_PAUSE_S)

    async def apply_config(self, config: Config, *, is_start: bool = False) -> list[str]:
        """Replace all that the file owns, or raise having changed nothing. Returns warnings."""
        return await asyncio.shield(self.edit(partial(self._apply_config, config, is_start)))

    async def change(self, save: Sequence[Resource] = (), delete: Sequence[Resource] = ()) -> None:
        """Store the API's resources in one transaction. Raises ControlError or StorageFull."""
        assert self._editing.locked()
        resource_checks.check_change(self._catalog, save, delete)
        for resource in delete:
            if isinstance(resource, ScheduleGroup):
                async for page in self._schedules.pages(ScheduleFilter(group=resource.name)):
                    await self._schedules.delete_page(page)
        for resource in save:
            if isinstance(resource, Archive) and resource.name not in self._catalog.archives:
                await self._empty_namesake(resource)
        await asyncio.shield(self._change(save, delete, self._read_version))
        for resource in delete:
            if isinstance(resource, Archive):
                await self._empty(resource)

    async def raise_if_stale(self) -> None:
        """Within `edit`, have the operation run again if another node has changed the catalog."""
        await self.refresh()
        if self._version != self._read_version:
            raise CatalogChanged(self._version)

    def warn_if_unserved(self, arn: str) -> None:
        settings = self._catalog.settings_for(self._catalog.target_for(arn))
        if isinstance(settings, MissingTarget):
            why = settings.reason
        elif isinstance(settings, BusTarget) and not self._catalog.has_bus(settings.bus):
            why = f"there is no bus {settings.bus!r}"
        else:
            return
        log.warning("events for this target will be dead-lettered", target=arn, why=why)

    async def _catch_up(self) -> None:
        async with self._changing:
            if snapshot := await self._context.store.changes_since(self._version):
                await self.load(snapshot)

    async def _apply_config(self, config: Config, is_start: bool) -> list[str]:
        await self.refresh()
        async with self._changing, self._schedules.reserving(config):
            if self._cluster is None:
                return await self._adopt(config, None)
            return await self._apply_in_cluster(self._cluster, config, is_start)

    async def _apply_in_cluster(
        self, cluster: Cluster, config: Config, is_start: bool
    ) -> list[str]:
        """A start with a file that has been replaced, or with none, changes only this node."""
        own, current, warnings = None, self._catalog.shared, []
        if not config.is_absent:
            own = await anyio.to_thread.run_sync(shared_file.shared_part, config)
        if own is None or (is_start and shared_file.is_replaced(own, current)):
            await self._context.matcher.ask(
                partial(StageChanges, [], [], parsed=config.patterns.parsed)
            )
            await self._take_effect([], [], self._version, config)
        else:
            warnings = await self._adopt(config, shared_file.succeeding(current, own))
        self.offer = Offer(
            frozenset(config.targets),
            config.aws is not None,
            None if own is None else shared_file.file_digest(config, own),
            None if own is None else own.digest,
        )
        if not is_start:
            await cluster.make_offer(self.offer)
        return warnings

    async def _adopt(self, config: Config, shared: SharedFile | None) -> list[str]:
        """With `shared`, the file's buses and rules are stored too, for the other nodes."""
        context, version = self._context, self._version
        if config.is_absent and any(map(region_of, self._catalog.buses)):
            config = self._keeping_regions(config)
        saved, deleted = await anyio.to_thread.run_sync(
            resource_checks.compare_config, self._catalog, config
        )
        pages = await self._schedules.edits_for(config)
        merge = RegionMerge(context, self._schedules, config)
        await merge.plan(saved, deleted)
        edit = Edit(schedules=pages[0] if pages else None)
        if shared is not None:
            saved += [shared] if shared != self._catalog.shared else []
            resharded = shared_file.resharded(self._catalog.shared, shared)
            edit = msgspec.structs.replace(edit, save=saved, delete=deleted, if_drained=resharded)
        await context.matcher.ask(
            partial(
                StageChanges,
                saved + merge.saved,
                deleted + merge.deleted,
                parsed=config.patterns.parsed,
            )
        )
        try:
            if merge.regions:
                version = await self._merge(merge, edit)
            elif pages or edit.save or edit.delete:
                # The new version keeps the schedules from firing before the rules have changed.
                version = await context.store.change_catalog(edit, version)
        except NotDrained as error:
            raise Conflict(
                f"targets.{error.target}: shards and order_by can change only while it has no "
                "backlog, or events with one key could overtake each other; let it drain first"
            ) from None
        await self._take_effect(saved + merge.saved, deleted + merge.deleted, version, config)
        await context.store.flush()
        try:
            for page in pages[1:]:
                await self._store_schedules(page)
        except StorageFull as error:
            return [f"some schedules are unchanged, since {error}; reload again"]
        return []

    async def _store_schedules(self, page: ScheduleEdit) -> None:
        if self._cluster is None:
            await self._context.store.edit_schedules(page)
            return
        # Under a version of its own, so that two nodes' reloads cannot leave a mixture.
        version = await self._context.store.change_catalog(Edit(schedules=page), self._version)
        await self.load(Changes(version, [], []))

    def _keeping_regions(self, config: Config) -> Config:
        """Merging cannot be undone, so a file that was merely left out must not bring it about."""
        log.warning("aws_strict stays on, as other regions have resources; start with --config")
        return replace(config, daemon=msgspec.structs.replace(config.daemon, aws_strict=True))

    async def _merge(self, merge: RegionMerge, edit: Edit) -> int:
        """Returns the new version. The catalog moves last, so the next start can finish the job."""
        context = self._context
        # Until the matcher hears of this version, nothing is published and no schedule fires.
        version = await context.store.change_catalog(Edit(), self._version)
        try:
            await merge.note_last_event()
            await merge.move_schedules()
            save, delete = [*edit.save, *merge.saved], [*edit.delete, *merge.deleted]
            edit = msgspec.structs.replace(edit, save=save, delete=delete)
            version = await context.store.change_catalog(edit, version)
        except (StorageFull, NotDrained):
            await self.load(Changes(version, [], []))
            raise
        log.warning("regions merged into the configured one", regions=merge.regions)
        return version

    async def _change(
        self, save: Sequence[Resource], delete: Sequence[Resource], version: int
    ) -> None:
        context, catalog = self._context, self._catalog
        rules = [r for r in (*save, *delete) if type(r) is Rule]
        timed = [rule for rule in save if isinstance(rule, Rule) and rule.schedule]
        untimed = {rule.key for rule in rules} - {rule.key for rule in timed}
        removed_routes = {
            catalog.target_for(route.target)
            for rule in rules
            for route in getattr(catalog.rules.get(rule.key), "routes", ())
            if rule in delete or (route.id, route.arn) not in {(r.id, r.arn) for r in rule.routes}
        }
        async with self._changing:
            await self._stage(save, delete)
            timings = ScheduleEdit(
                now_ms=context.clock.now_ms(),
                save=[resource_checks.timing_of(rule) for rule in timed],
                delete=[(RULES_GROUP, key) for key in untimed],
            )
            edit = Edit(save=save, delete=delete, schedules=timings)
            version = self._read_version = await context.store.change_catalog(edit, version)
            await self._take_effect(save, delete, version)
        everything = RetryNow(context.clock.now_ms(), everything=True)  # To be dead-lettered.
        updates = [context.store.update_target(name, everything) for name in removed_routes]
        for name in removed_routes:
            if name.startswith("arn:") and not catalog.is_routed_to(name):
                updates.append(context.store.update_target(name, Unrouted()))
        await asyncio.gather(*updates)

    async def _stage(self, saved: Sequence[Resource], deleted: Sequence[Resource]) -> None:
        """An endpoint keeps its key on another bus, so it must be taken off the one it was on."""
        before = self._catalog.endpoints
        moved = [
            before[new.key]
            for new in saved
            if isinstance(new, Endpoint) and before.get(new.key, new).bus != new.bus
        ]
        await self._context.matcher.ask(partial(StageChanges, saved, [*deleted, *moved]))

    async def _take_effect(
        self,
        saved: Sequence[Resource],
        deleted: Sequence[Resource],
        version: int,
        config: Config | None = None,
    ) -> None:
        """The catalog changes first, so that no new rule leads to a target that is not there."""
        context, kinds = self._context, set(map(type, (*saved, *deleted)))
        if config is not None:
            self._catalog.configure(config)
        self._catalog.apply(saved, deleted)
        self._version = version
        if is_reload := config is not None or SharedFile in kinds:
            context.store.configure(limits_of(self._catalog))
        if is_reload or not kinds.isdisjoint({Connection, Destination, Archive, Queue}):
            context.supervisor.merge(TargetsEdited())
            context.retention.merge(Wakeup())
            context.queue_retention.merge(TargetsEdited())
        elif len(endpoints := [x for x in saved if isinstance(x, Endpoint)]) > FEW_ENDPOINTS:
            context.supervisor.merge(TargetsEdited())
        else:
            for endpoint in endpoints:
                context.supervisor.merge(edited := EndpointEdited(endpoint.name), key=edited)
        if is_reload or not kinds.isdisjoint({Connection, Destination, Queue, Bus}):
            context.pipes.merge(TargetsEdited())
        elif Pipe in kinds:
            context.pipes.merge(Wakeup())
        await context.matcher.ask(partial(ApplyChanges, version))
        if self._cluster is not None:
            self._cluster.note_applied(version)

    async def _empty_namesake(self, archive: Archive) -> None:
        """Its events are an earlier archive's, unless another node has just made this one."""
        if (await self._context.store.extent(EventQuery(archive=archive.name))).events:
            await self.raise_if_stale()
            await self._empty(archive)

    async def _empty(self, archive: Archive) -> None:
        while (await self._context.store.prune(WholeArchive(archive.name))).has_more:
            pass


def limits_of(catalog: Catalog) -> Limits:
    settings, targets = catalog.config.daemon, catalog.routed_targets.items()
    return Limits(
        max_bytes=int(settings.max_storage_bytes),
        history_ms=int(settings.history_ms),
        history_bytes=int(settings.history_bytes),
        dedup_window_ms=int(settings.dedup_window_ms),
        max_backlogs={name: each.max_backlog for name, each in targets if each.max_backlog},
        spreads={name: Spread(x.shards, x.order_path) for name, x in targets if x.shards > 1},
    )
