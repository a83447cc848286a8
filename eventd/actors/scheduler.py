"""Fires schedules: the tick actor's second task, so that a slow commit never holds up a timer.

Only the earliest due time sits in the wheel. When it comes, the rows that are due are read from
the disk a page at a time, so work follows what is due and an edit has no loaded copy to race with.
"""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio.lowlevel
import structlog

from eventd.core import timetable
from eventd.core.envelope import EventReader
from eventd.core.model import Event, Origin
from eventd.core.resources import Schedule
from eventd.core.routing import RoutingTable
from eventd.core.units import format_time
from eventd.runtime.clock import Clock, Timers
from eventd.runtime.idle import Activity, Bell
from eventd.runtime.mailbox import Publish
from eventd.runtime.stats import Stats
from eventd.store.sqlite import schedules
from eventd.store.sqlite.database import StorageFull, Transaction
from eventd.store.sqlite.schedules import Schedules, StoredSchedule

PAGE_ROWS = 250
PAGE_BYTES = 1024**2
FULL_RETRY_MS = 1_000

log = structlog.get_logger()


class Scheduler:
    def __init__(
        self,
        stored: Schedules,
        routing: RoutingTable,
        reader: Callable[[], EventReader],
        publish: Publish,
        timers: Timers,
        clock: Clock,
        activity: Activity,
        stats: Stats,
    ) -> None:
        self.lock = asyncio.Lock()  # Held from reading rows to committing them, by editors too.
        self._stored = stored
        self._routing = routing
        self._reader = reader
        self._publish = publish
        self._timers = timers
        self._clock = clock
        self._stats = stats
        self._bell = Bell(activity)
        self._awake_since_ms = clock.now_ms()
        self._held_up = False
        self._held_up_to = schedules.FIRST  # Those due up to here all wait for storage.

    def wake(self) -> None:
        """Look again at what is due next."""
        self._bell.ring()

    def clock_stepped(self, step_ms: int) -> None:
        now_ms = self._clock.now_ms()
        self._awake_since_ms = now_ms if step_ms > 0 else min(now_ms, self._awake_since_ms)

    async def run(self) -> None:
        self.wake()
        while True:
            await self._bell.wait()
            try:
                while await self._fire_page():
                    self._held_up, self._held_up_to = False, schedules.FIRST
                next_ms = self._stored.next_due_ms()
            except StorageFull as error:
                if not self._held_up:
                    log.warning("schedules wait for storage", reason=str(error))
                self._held_up = True
                with suppress(StorageFull):  # Storage may be full of the very ones that are due.
                    while await self._fire_page(without_room=True):
                        await anyio.lowlevel.checkpoint()
                next_ms = self._clock.now_ms() + FULL_RETRY_MS
            self._timers.set(self.wake, next_ms)

    async def fire_now(self, schedule: Schedule) -> str:
        """An extra firing, which leaves the schedule's own times alone. Returns the event's id."""
        event = self._event(schedule, format_time(self._clock.now_ms()))
        await self._publish([event], partial(_count, 1, 0))
        return event.id

    async def _fire_page(self, *, without_room: bool = False) -> bool:
        async with self.lock:
            self._timers.check_clock()
            now_ms = self._clock.now_ms()
            after = self._held_up_to if without_room else schedules.FIRST
            page = self._stored.due(now_ms, PAGE_ROWS, PAGE_BYTES, after)
            if not page:
                return False
            if without_room:
                last, page = page[-1], [row for row in page if _frees_its_room(row.schedule)]
                if not page:
                    self._held_up_to = (last.timing.due_ms or 0, last.id)
                    return True
            events, timings, finished, skips = [], [], [], []
            times: dict[int, str] = {}
            for row in page:
                schedule = row.schedule
                if schedule.delayed_bus:
                    events.append(_delayed_event(schedule))
                    finished.append(row.id)
                    continue
                occurrence_ms, skipped, following = self._decide(row, now_ms)
                if occurrence_ms is not None:
                    if occurrence_ms not in times:
                        times[occurrence_ms] = format_time(occurrence_ms)
                    events.append(self._event(schedule, times[occurrence_ms]))
                if skipped:
                    skips.append((schedule.key, skipped))
                # One from the file stays, finished, or the next start would make it anew.
                removable = schedule.delete_after_completion and schedule.owner != "file"
                if following.due_ms is None and removable:
                    finished.append(row.id)
                else:
                    timings.append((*following, row.id))

            def advance(transaction: Transaction) -> None:
                schedules.advance(transaction, timings)
                schedules.delete(transaction, finished)
                _count(len(events), sum(count for _, count in skips), transaction)

            needs_no_room = all(_frees_its_room(row.schedule) for row in page)
            await self._publish(events, advance, even_if_full=needs_no_room)
        late_s = (self._clock.now_ms() - (page[len(page) // 2].timing.due_ms or 0)) / 1000
        self._stats.schedule_lateness.observe(max(0, late_s), len(events))
        for key, count in skips:
            if self._stats.skipped_lines.has_room(1, "schedules"):
                self._stats.skipped_lines.line(schedule=key, occurrences=count)
        return True

    def _decide(self, row: StoredSchedule, now_ms: int) -> timetable.Firing:
        occurrence_ms, due_ms = row.timing
        assert occurrence_ms is not None
        assert due_ms is not None
        return timetable.fire(
            row.schedule, occurrence_ms, due_ms, now_ms, self._awake_since_ms, random.random()
        )

    def _event(self, schedule: Schedule, time: str) -> Event:
        event = self._reader().read(schedule.event, time, afresh=True)
        assert isinstance(event, Event), f"schedule {schedule.key} was stored with a bad event"
        if schedule.rule:
            event.routes, event.origin = self._routing.routes.get(schedule.rule, ()), Origin.DIRECT
        elif schedule.routes:
            event.routes, event.origin = schedule.routes, Origin.DIRECT
        return event


def _frees_its_room(schedule: Schedule) -> bool:
    """Whether firing merely moves its event, from the schedules to a batch."""
    removable = schedule.delete_after_completion and schedule.owner != "file"
    return bool(schedule.delayed_bus) or (removable and schedule.expression.startswith("at("))


def _delayed_event(schedule: Schedule) -> Event:
    event_id = schedule.name.rpartition(" ")[0]
    return Event(event_id, schedule.event, schedule.delayed_bus, origin=Origin.DELAYED)


def _count(fired: int, skipped: int, transaction: Transaction) -> None:
    transaction.tally.counters.fired += fired
    transaction.tally.counters.skipped += skipped
