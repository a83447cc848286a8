"""Changes to schedules, and paging through them."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio.lowlevel
from msgspec.structs import replace

from eventd.actors import firing
from eventd.actors.context import Context
from eventd.config.load import Config
from eventd.core.errors import Conflict, ControlError, NotFound, ReadOnly
from eventd.core.resources import INTERNAL_GROUPS, Schedule
from eventd.core.timetable import ScheduleFilter, StoredSchedule, Timing
from eventd.store import catalog
from eventd.store.catalog import OwnerDiffers, ScheduleEdit, ScheduleKey
from eventd.store.events import Admission, SchedulesFired

PAGE_ROWS = 250


class SchedulePlace(NamedTuple):
    """Where a schedule comes in either order of listing."""

    group: str
    name: str
    due_ms: int
    id: int

    @classmethod
    def of(cls, row: StoredSchedule) -> "SchedulePlace":
        return cls(row.schedule.group, row.schedule.name, max(0, row.timing.due_ms or 0), row.id)


class ScheduleService:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._reserved: Collection[ScheduleKey] = ()

    async def find(self, group: str, name: str) -> StoredSchedule | None:
        found = await self._store.schedules(catalog.Named([(group, name)]))
        return found[0] if found else None

    async def get(self, group: str, name: str) -> StoredSchedule:
        if found := await self.find(group, name):
            return found
        raise _not_found(group, name)

    async def in_group(self, group: str, prefix: str, after: str, limit: int) -> list[Schedule]:
        rows = await self._store.schedules(catalog.InGroup(group, prefix, after, limit))
        return [row.schedule for row in rows]

    async def groups_in_use(self, after: str = "") -> AsyncIterator[str]:
        """In name order."""
        while found := await self._store.schedules(catalog.NextGroup(after)):
            after = found[0].schedule.group
            yield after

    async def count(self, wanted: ScheduleFilter) -> int:
        return await self._store.count_schedules(wanted)

    async def pages(
        self, wanted: ScheduleFilter, after: SchedulePlace | None = None
    ) -> AsyncGenerator[list[StoredSchedule]]:
        """No cursor stays open between pages, and other work runs between them."""
        in_order = self._by_name if wanted.due_before_ms is None else self._by_due
        async for page in in_order(wanted, after):
            if page:
                yield page
            await anyio.lowlevel.checkpoint()

    async def check_editable(self, group: str, name: str) -> None:
        found = await self.find(group, name)
        if found is not None and found.schedule.owner == "file":
            raise _read_only(name)

    async def save(
        self,
        new: Sequence[Schedule],
        timings: dict[ScheduleKey, Timing] | None = None,
        *,
        must_exist: bool | None = None,
    ) -> None:
        """Add or replace a page of checked schedules. Raises ReadOnly or StorageFull.

        `must_exist` is for use within `ResourceService.edit`, which starts again if it is wrong.
        """
        for schedule in new if self._reserved else ():
            if _key(schedule) in self._reserved:
                raise _read_only(schedule.name)
        edit = ScheduleEdit(
            now_ms=self._context.clock.now_ms(),
            save=new,
            timings=timings or {},
            must_exist=must_exist,
            needs_room=True,
        )
        try:
            await self._store.edit_schedules(edit)
        except OwnerDiffers as error:
            raise _read_only(error.schedule.name) from None

    async def delete(self, group: str, name: str, *, dry_run: bool = False) -> None:
        """Raises NotFound also if another caller, or its last firing, deletes it first."""
        if (await self.get(group, name)).schedule.owner == "file":
            raise _read_only(name)
        if not dry_run and not await self._delete([(group, name)]):
            raise _not_found(group, name)

    async def delete_page(self, page: Sequence[StoredSchedule], *, dry_run: bool = False) -> int:
        """Returns how many were deleted. Those that the file owns stay."""
        keys = [_key(row.schedule) for row in page if row.schedule.owner != "file"]
        return len(keys) if dry_run else await self._delete(keys)

    async def fire_now(self, group: str, name: str) -> str:
        """An extra firing, which leaves the schedule's own times alone. Returns the event's id."""
        schedule = (await self.get(group, name)).schedule
        if schedule.delayed_bus:
            raise ControlError("that is a delayed event, not a schedule; it can only be deleted")
        event = firing.event_of(self._context, schedule, self._context.clock.now_ms())
        await self._context.ingest.publish([event], Admission.NEW, SchedulesFired())
        return event.id

    async def has_any_from_file(self) -> bool:
        return bool(await self._store.schedules(catalog.FromFile(0, 1)))

    async def hold_those_from_file(self, is_held: bool) -> None:
        now_ms = self._context.clock.now_ms()
        await self._store.edit_schedules(ScheduleEdit(now_ms=now_ms, hold_file=is_held))

    @asynccontextmanager
    async def reserving(self, config: Config) -> AsyncIterator[None]:
        """Keep the file's names from everyone else while its pages are stored."""
        self._reserved = set(map(_key, _from_file(config)))
        try:
            if self._reserved:
                await self._store.flush()  # So that `edits_for` sees saves that came just before.
            yield
        finally:
            self._reserved = ()

    async def edits_for(self, config: Config) -> list[ScheduleEdit]:
        """The pages of changes that bring the file's schedules up to date. Raises Conflict."""
        if config.is_absent:
            return []
        unmet = {_key(schedule): schedule for schedule in _from_file(config)}
        changed, gone, after = [], [], 0
        while page := await self._store.schedules(catalog.FromFile(after, PAGE_ROWS)):
            after = page[-1].id
            for row in page:
                if (wanted := unmet.pop(_key(row.schedule), None)) is None:
                    gone.append(_key(row.schedule))
                elif wanted != row.schedule:
                    changed.append(wanted)
            await anyio.lowlevel.checkpoint()
        new = list(unmet)
        for start in range(0, len(new), PAGE_ROWS):
            for row in await self._store.schedules(catalog.Named(new[start : start + PAGE_ROWS])):
                if row.schedule.owner == "file":  # Another node has just stored its file's.
                    continue
                raise Conflict(
                    f"schedules.{row.schedule.name}: a command or the API made one of that name; "
                    "delete it or use another name"
                )
            await anyio.lowlevel.checkpoint()
        changed += unmet.values()
        now_ms = self._context.clock.now_ms()
        return [
            ScheduleEdit(
                now_ms=now_ms,
                save=changed[start : start + PAGE_ROWS],
                delete=gone[start : start + PAGE_ROWS],
            )
            for start in range(0, max(len(changed), len(gone)), PAGE_ROWS)
        ]

    async def _delete(self, keys: Sequence[ScheduleKey]) -> int:
        now_ms = self._context.clock.now_ms()
        return await self._store.edit_schedules(ScheduleEdit(now_ms=now_ms, delete=keys))

    async def _by_name(
        self, wanted: ScheduleFilter, place: SchedulePlace | None
    ) -> AsyncIterator[list[StoredSchedule]]:
        if not wanted.group:
            if place is not None and place.group:
                async for page in self._by_name(replace(wanted, group=place.group), place):
                    yield page
            async for group in self.groups_in_use(place.group if place else ""):
                async for page in self._by_name(replace(wanted, group=group), None):
                    yield page
                yield []
            return
        after = place.name if place else ""
        while page := await self._store.schedules(
            catalog.InGroup(wanted.group, wanted.prefix, after, PAGE_ROWS)
        ):
            after = page[-1].schedule.name
            yield page

    async def _by_due(
        self, wanted: ScheduleFilter, place: SchedulePlace | None
    ) -> AsyncIterator[list[StoredSchedule]]:
        after = (place.due_ms, place.id) if place else catalog.BEFORE_ALL
        while page := await self._store.schedules(
            catalog.DueBefore(wanted.due_before_ms or 0, after, PAGE_ROWS)
        ):
            after = (page[-1].timing.due_ms or 0, page[-1].id)
            yield [
                row
                for row in page
                if row.schedule.name.startswith(wanted.prefix)
                and (
                    row.schedule.group == wanted.group
                    if wanted.group
                    else row.schedule.group not in INTERNAL_GROUPS
                )
            ]


def _from_file(config: Config) -> list[Schedule]:
    return [*config.schedules.values(), *config.timings]


def _key(schedule: Schedule) -> ScheduleKey:
    return schedule.group, schedule.name


def _not_found(group: str, name: str) -> NotFound:
    return NotFound(f"there is no schedule {name!r} in the group {group!r}")


def _read_only(name: str) -> ReadOnly:
    return ReadOnly(f"the schedule {name} comes from the configuration file; change it there")
