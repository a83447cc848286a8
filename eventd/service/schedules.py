"""Changes to schedules, and paging through them."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import anyio.lowlevel

from eventd.actors.scheduler import Scheduler
from eventd.core.resources import INTERNAL_GROUPS, Schedule
from eventd.core.timetable import Timing, timing_on_save
from eventd.runtime.clock import Clock
from eventd.service.errors import Conflict, NotFound, ReadOnly
from eventd.store.sqlite import schedules
from eventd.store.sqlite.database import Database, StorageFull, Transaction
from eventd.store.sqlite.schedules import ScheduleFilter, Schedules, StoredSchedule

PAGE_ROWS = 250


class ScheduleControl:
    def __init__(
        self, database: Database, stored: Schedules, scheduler: Scheduler, clock: Clock
    ) -> None:
        self._database = database
        self._stored = stored
        self._scheduler = scheduler
        self._clock = clock

    def get(self, group: str, name: str) -> StoredSchedule:
        if found := self._stored.get(group, name):
            return found
        raise NotFound(f"there is no schedule {name!r} in the group {group!r}")

    def check_editable(self, group: str, name: str) -> None:
        found = self._stored.get(group, name)
        if found is not None and found.schedule.owner == "file":
            raise ReadOnly(
                f"the schedule {name} comes from the configuration file; change it there"
            )

    async def save(self, new: Sequence[Schedule]) -> None:
        """Add or replace a page of checked schedules. Raises ReadOnly or StorageFull."""
        space = self._database.space
        if space.is_full:
            raise StorageFull(space.why_full())
        await self.write(new, ())

    async def delete(self, group: str, name: str) -> None:
        self.get(group, name)
        self.check_editable(group, name)
        await self.write((), [(group, name)])

    async def delete_matching(
        self, wanted: ScheduleFilter, *, dry_run: bool = False
    ) -> AsyncIterator[tuple[int, int]]:
        """For each page, how many were deleted and how many the file owns, which stay."""
        async for page in self.pages(wanted):
            keys = [(s.group, s.name) for _, s, _ in page if s.owner != "file"]
            if not dry_run:
                await self.write((), keys)
            yield len(keys), len(page) - len(keys)

    async def replace_those_from_file(
        self, wanted: Iterable[Schedule], then: Callable[[], None]
    ) -> None:
        old = {row.schedule.key: row.schedule for row in self._stored.from_file()}
        changed = [schedule for schedule in wanted if old.pop(schedule.key, None) != schedule]
        await self.write(changed, [(s.group, s.name) for s in old.values()], then=then)

    async def hold_those_from_file(self, held: bool) -> None:
        """A held schedule keeps its next occurrence, but has no due time."""
        timings = [
            (timing.occurrence_ms, None if held else timing.occurrence_ms, number)
            for number, _, timing in self._stored.from_file()
            if timing.occurrence_ms is not None and (timing.due_ms is None) != held
        ]
        if timings:
            await self.write((), (), lambda step: schedules.advance(step, timings))

    async def write(
        self,
        save: Sequence[Schedule],
        delete: Sequence[tuple[str, str]],
        also: Callable[[Transaction], None] = lambda _: None,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """One transaction, between two firings. `then` runs before anything else sees it."""
        lock = self._scheduler.lock
        await lock.acquire()
        try:
            timed = self._timed(save)
            ids = [found.id for key in delete if (found := self._stored.get(*key))]
        except BaseException:
            lock.release()
            raise
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        def step(transaction: Transaction) -> None:
            schedules.delete(transaction, ids)
            schedules.save(transaction, timed)
            also(transaction)

        def ended(succeeded: bool) -> None:
            if succeeded:
                then()
                self._scheduler.wake()
            lock.release()
            if not stored.done():
                stored.set_result(succeeded)

        self._database.submit(step, lambda _: ended(True), lambda: ended(False))
        if not await stored:
            raise StorageFull("the disk is full")

    async def pages(self, wanted: ScheduleFilter) -> AsyncIterator[list[StoredSchedule]]:
        """No cursor stays open between pages, and other work runs between them."""
        source = self._by_name(wanted) if wanted.due_before_ms is None else self._by_due(wanted)
        for page in source:
            if page:
                yield page
            await anyio.lowlevel.checkpoint()

    def _by_name(self, wanted: ScheduleFilter) -> Iterable[list[StoredSchedule]]:
        group = wanted.group or self._stored.group_after("")
        while group is not None:
            after = ""
            while page := self._stored.by_name(group, wanted.prefix, after, PAGE_ROWS):
                after = page[-1].schedule.name
                yield page
            yield []
            group = None if wanted.group else self._stored.group_after(group)

    def _by_due(self, wanted: ScheduleFilter) -> Iterable[list[StoredSchedule]]:
        after = (-1, 0)
        while page := self._stored.by_due(after, wanted.due_before_ms or 0, PAGE_ROWS):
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

    def _timed(self, new: Sequence[Schedule]) -> list[tuple[Schedule, Timing]]:
        now_ms, timed = self._clock.now_ms(), []
        earlier = self._stored.get_many(new)
        for schedule in new:
            old = earlier.get((schedule.group, schedule.name))
            if old is not None and old.schedule.owner != schedule.owner:
                if schedule.owner == "file":
                    raise Conflict(
                        f"schedules.{schedule.name}: a command or the API made one of that name; "
                        "delete it or use another name"
                    )
                self.check_editable(schedule.group, schedule.name)
            before = None if old is None else (old.schedule, old.timing)
            timed.append((schedule, timing_on_save(schedule, before, now_ms, random.random())))
        return timed
