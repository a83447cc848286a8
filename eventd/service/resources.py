"""Changes to buses, rules and the rest: checked, then stored, then put into effect all at once."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import orjson
import structlog

from eventd.actors.delivery.fleet import Fleet
from eventd.config.load import Config
from eventd.config.targets import BusTarget, MissingTarget
from eventd.core.arn import split_arn
from eventd.core.model import DEFAULT_BUS
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.resources import (
    DEFAULT_GROUP,
    RULES_GROUP,
    Archive,
    Bus,
    Resource,
    Rule,
    Schedule,
    ScheduleGroup,
)
from eventd.core.routing import RoutingTable
from eventd.core.units import LAST_MS
from eventd.service.catalog import Catalog
from eventd.service.errors import Conflict, ControlError, NotFound, ReadOnly
from eventd.service.schedules import ScheduleControl
from eventd.store.sqlite import archives, resources
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.schedules import ScheduleFilter

log = structlog.get_logger()


class Control:
    """Once a change is being stored, cancelling its caller does not stop it taking effect."""

    def __init__(
        self,
        catalog: Catalog,
        routing: RoutingTable,
        database: Database,
        fleet: Fleet,
        schedules: ScheduleControl,
    ) -> None:
        self.lock = asyncio.Lock()  # Hold it from reading the catalog to the end of `change`.
        self.config_listeners: list[Callable[[Config], None]] = []
        self.on_archive_saved: Callable[[], None] = lambda: None
        self._catalog = catalog
        self._routing = routing
        self._database = database
        self._fleet = fleet
        self._schedules = schedules
        stored: list[Resource] = [*catalog.buses.values(), *catalog.rules.values()]
        for rule in catalog.rules.values():
            routing.add_bus(rule.bus)  # It may be one of the file's, which come later.
        self._apply(stored, ())

    async def apply_config(self, config: Config) -> None:
        """Replace all that the file owns, or raise ControlError having changed nothing."""
        async with self.lock:
            catalog = self._catalog
            wanted: list[Resource] = [*config.buses.values(), *config.rules.values()]
            changed = [new for new in wanted if catalog.table(type(new)).get(new.key) != new]
            for new in changed:
                old = catalog.table(type(new)).get(new.key)
                if old is not None and old.owner != "file":
                    raise Conflict(f"{_describe(old)} was made through the API; use another name")
            keys = {(type(resource), resource.key) for resource in wanted}
            existing: list[Resource] = [*catalog.rules.values(), *catalog.buses.values()]
            gone = [r for r in existing if r.owner == "file" and (type(r), r.key) not in keys]
            kept_buses = {b.name for b in catalog.buses.values() if b.owner != "file"}
            for rule in catalog.rules.values():
                if rule.owner != "file" and rule.bus not in kept_buses | config.buses.keys():
                    raise Conflict(
                        f"buses.{rule.bus} must stay: {_describe(rule)}, from the API, is on it"
                    )

            def take_effect() -> None:
                catalog.configure(config)
                for listener in self.config_listeners:
                    listener(config)
                self._apply(changed, gone)

            await self._schedules.hold_those_from_file(config.is_absent)
            if config.is_absent:
                take_effect()
            else:
                await self._schedules.replace_those_from_file(
                    config.schedules.values(), take_effect
                )

    async def change(self, save: Sequence[Resource] = (), delete: Sequence[Resource] = ()) -> None:
        """Store the API's resources in one transaction. Raises ControlError or StorageFull."""
        assert self.lock.locked()
        self._check(save, delete)
        for resource in delete:
            if isinstance(resource, ScheduleGroup):
                async for _ in self._schedules.delete_matching(ScheduleFilter(group=resource.name)):
                    pass
        for resource in save:
            if isinstance(resource, Archive) and resource.name not in self._catalog.archives:
                await self._empty(resource)  # Of what a crash left of a namesake.

        def write(transaction: Transaction) -> None:
            for resource in delete:
                resources.delete(transaction, resource)
            for resource in save:
                resources.save(transaction, resource)

        rules = [r for r in (*save, *delete) if isinstance(r, Rule)]
        timings = [_timing_of(rule) for rule in save if isinstance(rule, Rule) and rule.schedule]
        untimed = {rule.key for rule in rules} - {timing.name for timing in timings}
        removed_routes = {
            self._catalog.target_for(route.target)
            for rule in rules
            for route in getattr(self._catalog.rules.get(rule.key), "routes", ())
            if rule in delete or (route.id, route.arn) not in {(r.id, r.arn) for r in rule.routes}
        }
        await self._schedules.write(
            timings,
            [(RULES_GROUP, key) for key in untimed],
            also=write,
            then=lambda: self._apply(save, delete),
        )
        self._fleet.retry_now(removed_routes, everything=True)  # So that they are dead-lettered.
        for resource in delete:
            if isinstance(resource, Archive):
                await self._empty(resource)

    def warn_if_unserved(self, arn: str) -> None:
        settings = self._catalog.settings_for(self._catalog.target_for(arn))
        if isinstance(settings, MissingTarget):
            why = settings.reason
        elif isinstance(settings, BusTarget) and settings.bus not in self._catalog.buses:
            why = f"there is no bus {settings.bus!r}"
        else:
            return
        log.warning("events for this target will be dead-lettered", target=arn, why=why)

    def _check(self, save: Sequence[Resource], delete: Sequence[Resource]) -> None:
        catalog = self._catalog
        for resource in (*save, *delete):
            old = catalog.table(type(resource)).get(resource.key)
            if old is not None and old.owner == "file":
                raise ReadOnly(
                    f"{_describe(old)} comes from the configuration file; change it there"
                )
        for resource in save:
            if isinstance(resource, Rule | Archive) and resource.bus not in catalog.buses:
                raise NotFound(f"there is no bus {resource.bus!r}")
            if isinstance(resource, Rule) and resource.pattern is not None:
                _check_pattern(resource.pattern)
        for resource in delete:
            if isinstance(resource, Bus | ScheduleGroup):
                if resource.name in (DEFAULT_BUS, DEFAULT_GROUP):
                    raise Conflict(f"{_describe(resource)} always exists")
            if isinstance(resource, Bus):
                for rule in catalog.rules.values():
                    if rule.bus == resource.name and rule not in delete:
                        raise Conflict(f"{_describe(resource)} still has {_describe(rule)}")

    def _apply(self, save: Iterable[Resource], delete: Iterable[Resource]) -> None:
        """With no await inside, it falls between two of the matcher's batches."""
        catalog, routing = self._catalog, self._routing
        for resource in sorted(delete, key=lambda resource: isinstance(resource, Bus)):
            catalog.table(type(resource)).pop(resource.key, None)
            if isinstance(resource, Rule):
                routing.remove_rule(resource)
            elif isinstance(resource, Bus):
                routing.remove_bus(resource.name)
        for resource in save:
            catalog.table(type(resource))[resource.key] = resource
            if isinstance(resource, Bus):
                routing.add_bus(resource.name)
            elif isinstance(resource, Rule):
                routing.put_rule(resource)
            elif isinstance(resource, Archive):
                self.on_archive_saved()
        routing.changed_at_seq = self._database.tally.counters.next_seq
        self._fleet.refresh()

    async def _empty(self, archive: Archive) -> None:
        expire = partial(archives.expire, archive=archive.name, until_ms=LAST_MS)
        while await self._database.write(expire):
            pass


def _check_pattern(pattern: str) -> None:
    try:
        parse_pattern(pattern)
    except PatternError as error:
        raise ControlError(str(error)) from None


def _timing_of(rule: Rule) -> Schedule:
    _, _, region, account, _ = split_arn(rule.arn)
    event = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
    return Schedule(
        name=rule.key,
        group=RULES_GROUP,
        expression=rule.schedule or "",
        event=orjson.dumps(event | {"account": account, "region": region, "resources": [rule.arn]}),
        rule=rule.key,
        enabled=rule.enabled,
    )


def _describe(resource: Resource) -> str:
    kind = "schedule group" if isinstance(resource, ScheduleGroup) else type(resource).__name__
    return f"the {kind.lower()} {resource.name}"
