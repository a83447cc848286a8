"""Bringing other regions' resources into the configured one, when they are kept apart no longer.

That is all of them when `aws_strict` is turned off, or one region's when `region` comes to name it.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import anyio.to_thread
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.config.catalog import MERGED_THROUGH
from eventd.config.load import Config
from eventd.core.errors import Conflict
from eventd.core.model import DEFAULT_BUS
from eventd.core.regions import plain, region_of
from eventd.core.resources import RULES_GROUP, Archive, Bus, Resource, Rule, Schedule
from eventd.core.timetable import ScheduleFilter, StoredSchedule
from eventd.service.resource_checks import always_exists, describe
from eventd.service.schedules import PAGE_ROWS, ScheduleService
from eventd.store.catalog import Named, ScheduleEdit
from eventd.store.events import EventQuery

_BOOKKEEPING = ("CreationTime", "LastModifiedTime", "Region")


class RegionMerge:
    def __init__(self, context: Context, schedules: ScheduleService, config: Config) -> None:
        self.saved: list[Resource] = []
        self.deleted: list[Resource] = []
        self._context = context
        self._schedules = schedules
        self._config = config
        in_use = {region_of(name) for name in context.catalog.buses} - {""}
        joining = (region for region in in_use if not config.daemon.is_apart(region))
        self.regions = [] if config.is_absent else sorted(joining)
        self._groups = [name for name in context.catalog.groups if region_of(name) in self.regions]

    async def plan(self, added: Sequence[Resource], removed: Sequence[Resource]) -> None:
        """Work out the change, given the file's own. Raises Conflict if two names collide."""
        if self.regions:
            await anyio.to_thread.run_sync(self._plan_resources, added, removed)
            await self._check_schedules()

    async def note_last_event(self) -> None:
        """Nothing may be published meanwhile. This tells forwards which rules have run."""
        # An archive's extent ends at the newest event, and an empty one takes no scan of history.
        last_seq = (await self._context.store.extent(EventQuery(archive=""))).last_seq
        self.saved = [
            replace(each, aws=each.aws | {MERGED_THROUGH: last_seq})
            if _identity(each) == (Bus, DEFAULT_BUS)
            else each
            for each in self.saved
        ]

    async def move_schedules(self) -> None:
        """Nothing may fire meanwhile. Each moves in one transaction, so this can be run again."""
        store, now_ms = self._context.store, self._context.clock.now_ms()
        async for page in self._pages():
            edits: defaultdict[int, list[StoredSchedule]] = defaultdict(list)
            for row in page:
                edits[_time_to_save_at(row, now_ms)].append(row)
            await asyncio.gather(*(store.edit_schedules(_move(*each)) for each in edits.items()))

    def _plan_resources(self, added: Sequence[Resource], removed: Sequence[Resource]) -> None:
        taken: dict[tuple[type, str], Resource] = {}
        moving = []
        for table in self._context.catalog.tables.values():
            for resource in table.values():
                if _region(resource) in self.regions:
                    moving.append(resource)
                else:
                    taken[_identity(resource)] = resource
        for resource in removed:
            del taken[_identity(resource)]
        taken |= {_identity(resource): resource for resource in added}
        saved = {}
        for old in moving:
            new = _at_home(old)
            if (other := taken.get(_identity(new))) is not None:
                if not (always_exists(new) and _settings_agree(new, other)):
                    raise self._collision(describe(new), _region(old))
                new = replace(new, aws=new.aws | other.aws)
            taken[_identity(new)] = saved[_identity(new)] = new
        self.saved = list(saved.values())
        self.deleted = [old for old in moving if not isinstance(old, Archive)]

    async def _check_schedules(self) -> None:
        from_file = {schedule.key for schedule in self._config.schedules.values()}
        namesakes: defaultdict[str, list[str]] = defaultdict(list)
        for group in self._groups:
            home = plain(group)
            rivals = [home, *namesakes[home]]
            namesakes[home].append(group)
            async for page in self._schedules.pages(ScheduleFilter(group=group)):
                names = [row.schedule.name for row in page]
                keys = [(rival, name) for rival in rivals for name in names]
                clashes = [
                    r.schedule.name for r in await self._context.store.schedules(Named(keys))
                ]
                clashes += [name for name in names if f"{home}/{name}" in from_file]
                if clashes:
                    raise self._collision(f"the schedule {home}/{clashes[0]}", region_of(group))

    async def _pages(self) -> AsyncIterator[list[StoredSchedule]]:
        for group in self._groups:
            async for page in self._schedules.pages(ScheduleFilter(group=group)):
                yield page
        timed = [(RULES_GROUP, r.key) for r in self.deleted if isinstance(r, Rule) and r.schedule]
        for start in range(0, len(timed), PAGE_ROWS):
            yield await self._context.store.schedules(Named(timed[start : start + PAGE_ROWS]))

    def _collision(self, what: str, region: str) -> Conflict:
        settings = self._config.daemon
        change = f"region cannot be {settings.region}"
        if not settings.aws_strict:
            change = "aws_strict cannot be turned off"
        return Conflict(
            f"daemon.{change} while names collide: {what} is in {region} and in another region; "
            "under the old setting, delete one of the two"
        )


def _region(resource: Resource) -> str:
    return region_of(resource.bus if isinstance(resource, Rule | Archive) else resource.name)


def _identity(resource: Resource) -> tuple[type, str]:
    if isinstance(resource, Archive):
        return Archive, f"{plain(resource.name)}/{_region(resource)}"
    return type(resource), resource.key


def _at_home(resource: Resource) -> Resource:
    if isinstance(resource, Archive):  # Its events are stored under its name, so that stays.
        return replace(resource, bus=plain(resource.bus))
    if isinstance(resource, Rule):
        bus = plain(resource.bus)
        return replace(
            resource, bus=bus, routes=tuple(replace(r, bus=bus) for r in resource.routes)
        )
    return replace(resource, name=plain(resource.name))


def _settings_agree(one: Resource, other: Resource) -> bool:
    """Two regions' default buses or groups become one, unless that would lose something."""
    shared = (one.aws.keys() & other.aws.keys()).difference(_BOOKKEEPING)
    return all(one.aws[key] == other.aws[key] for key in shared)


def _time_to_save_at(row: StoredSchedule, now_ms: int) -> int:
    """The time at which a new schedule would get the next occurrence that this one has."""
    occurrence_ms = row.timing.occurrence_ms
    if occurrence_ms is None:
        return max(now_ms, (row.schedule.end_ms or 0) + 1000)
    return occurrence_ms - row.schedule.expression.startswith("cron(")


def _move(at_ms: int, rows: list[StoredSchedule]) -> ScheduleEdit:
    old = [(row.schedule.group, row.schedule.name) for row in rows]
    return ScheduleEdit(now_ms=at_ms, save=list(map(_schedule_at_home, rows)), delete=old)


def _schedule_at_home(row: StoredSchedule) -> Schedule:
    schedule = row.schedule
    if schedule.rule:
        bus, _, name = schedule.rule.partition("/")
        return replace(schedule, name=f"{plain(bus)}/{name}", rule=f"{plain(bus)}/{name}")
    # Saved anew and enabled, a one-time schedule would fire a second time.
    has_fired = row.timing.occurrence_ms is None and schedule.expression.startswith("at(")
    return replace(
        schedule,
        group=plain(schedule.group),
        routes=tuple(replace(route, bus=plain(route.bus)) for route in schedule.routes),
        enabled=schedule.enabled and not has_fired,
    )
