"""The tick actor: it fires every timer and schedule, from one hierarchical wheel.

The wheel holds only ids, so a due schedule is read again before it fires. The store refuses the
firing if the row changes after that, which is why an edit needs no lock.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import structlog

from eventd.actors import firing
from eventd.actors.context import Context
from eventd.actors.messages import (
    AdvanceClock,
    ClockWentBack,
    FireDue,
    PageFired,
    SetTimer,
    TimerFired,
    ToTick,
    Wakeup,
)
from eventd.core.agenda import Agenda
from eventd.core.errors import StorageFull, Unavailable
from eventd.core.timetable import StoredSchedule
from eventd.runtime.clock import ManualClock
from eventd.runtime.mailbox import Mailbox
from eventd.store.catalog import Numbered
from eventd.store.events import Admission, ScheduleChanged, SchedulesFired
from eventd.store.notices import Missed, Rebalanced, RoomFreed, SchedulesChanged

PAGE_ROWS = 250
PAGE_BYTES = 1024**2
LOAD_ROWS = 2_000
FULL_RETRY_MS = 1_000
STEP_CHECK_MS = 5_000  # Nothing announces a step of the system clock, so no sleep is longer.
DRIFT_MS = 5
STEP_MS = 1_000

log = structlog.get_logger()


class _Page(NamedTuple):
    rows: Sequence[StoredSchedule]
    fired: SchedulesFired
    events: int
    admission: Admission


class TickActor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._inbox = context.tick
        clock = self._clock = context.clock
        self._agenda = Agenda(clock.monotonic_ms(), clock.now_ms() - clock.monotonic_ms())
        self._awake_since_ms = clock.now_ms()
        self._firings = 0
        self._page: _Page | None = None  # The one being stored.
        self._is_full = False  # Only schedules that free their own room fire; the rest are let go.
        self._full_since_ms = 0
        self._is_stuck = False  # There is no room even for those.
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_ms = 0

    async def run(self) -> None:
        inbox, agenda, stats = self._inbox, self._agenda, self._context.stats
        with self._context.store.watch(inbox, SchedulesChanged, RoomFreed, Rebalanced):
            inbox.merge(Wakeup())
            while True:
                for message in await inbox.receive():
                    await self._handle(message)
                if not (is_leader := self._context.is_leader):
                    agenda.forget_schedules()
                elif asked := min(agenda.room_to_load, LOAD_ROWS):
                    agenda.load(await self._context.store.upcoming(agenda.horizon, asked), asked)
                self._advance()
                if self._may_fire:
                    await self._fire_page()
                if self._may_fire or (is_leader and agenda.room_to_load):
                    inbox.merge(Wakeup())
                self._set_alarm()
                stats.wheel_held = agenda.schedules_held
                stats.wheel_touches = agenda.schedule_touches

    async def _handle(self, message: ToTick | TimerFired) -> None:
        match message:
            case SetTimer(inbox, due_ms):
                self._follow_clock()
                self._agenda.set_timer(inbox, due_ms)
            case SchedulesChanged(due_ms=changes):
                self._agenda.update(changes)
            case PageFired(stored):
                self._after_page(stored)
            case FireDue(answer):
                self._advance()
                answer.set_result(self._firings)
            case AdvanceClock(until_ms, answer):
                next_ms = min(until_ms, self._agenda.earliest_ms() or until_ms)
                await self._context.store.set_manual_clock(max(next_ms, self._clock.now_ms()))
                cast(ManualClock, self._clock).set(next_ms)
                answer.set_result(None)
            case RoomFreed() | TimerFired():
                await self._look_for_room()
            case Missed():
                self._agenda.forget_schedules()
                await self._look_for_room()

    # Time

    def _advance(self) -> None:
        self._follow_clock()
        for inbox in self._agenda.advance(self._clock.monotonic_ms()):
            cast(Mailbox[Any], inbox).merge(TimerFired())
            self._firings += 1
        self._firings += self._may_fire

    def _set_alarm(self) -> None:
        next_ms = self._agenda.next_advance_ms()
        if next_ms is None or isinstance(self._clock, ManualClock):
            return
        now_ms = self._clock.monotonic_ms()
        next_ms = max(now_ms + 1, min(next_ms, now_ms + STEP_CHECK_MS))
        if self._alarm is None or next_ms < self._alarm_ms:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_ms = next_ms
            self._alarm = asyncio.get_running_loop().call_later(
                (next_ms - now_ms) / 1000, self._ring
            )

    def _ring(self) -> None:
        self._alarm = None
        self._inbox.merge(Wakeup())

    def _follow_clock(self) -> None:
        """If UTC and the monotonic clock move apart, the one was stepped or the machine slept."""
        before_ms, now_ms = self._clock.monotonic_ms(), self._clock.now_ms()
        step_ms = now_ms - before_ms - self._agenda.offset_ms
        # Being descheduled between the two readings would look like a step.
        if abs(step_ms) <= DRIFT_MS or self._clock.monotonic_ms() - before_ms > DRIFT_MS:
            return
        self._agenda.shift(step_ms)
        if abs(step_ms) >= STEP_MS:
            log.warning("the system clock stepped", seconds=round(step_ms / 1000))
            self._awake_since_ms = now_ms if step_ms > 0 else min(now_ms, self._awake_since_ms)
        if step_ms <= -STEP_MS:
            for inbox in self._agenda.timers():
                cast(Mailbox[Any], inbox).merge(ClockWentBack())

    # Schedules

    @property
    def _may_fire(self) -> bool:
        return self._agenda.has_due_schedules and self._page is None and not self._is_stuck

    async def _fire_page(self) -> None:
        context, agenda = self._context, self._agenda
        ids = agenda.first_due(PAGE_ROWS)
        rows = await context.store.schedules(Numbered(ids, PAGE_BYTES))
        agenda.take(ids[: ids.index(rows[-1].id) + 1] if rows else ids)
        now_ms, due = self._clock.now_ms(), []
        for row in rows:
            if row.timing.due_ms is None or row.timing.due_ms > now_ms:
                agenda.put_back([(row.id, row.timing.due_ms)])
            elif not self._is_full or firing.frees_its_room(row.schedule):
                due.append(row)
        if not due:
            return
        events, fired = firing.fire(context, due, now_ms, self._awake_since_ms)
        needs_room = not all(firing.frees_its_room(row.schedule) for row in due)
        admission = Admission.NEW if needs_room else Admission.FIRING
        page = self._page = _Page(due, SchedulesFired(fired), len(events), admission)
        self._inbox.call(context.ingest.publish(events, admission, page.fired), PageFired)

    def _after_page(self, stored: asyncio.Future[int]) -> None:
        page, self._page, done = self._page, None, 0
        assert page is not None
        try:
            events = stored.result()
        except (ScheduleChanged, Unavailable):
            pass
        except StorageFull as error:
            if not self._is_full:
                log.warning("schedules wait for storage", reason=str(error))
                self._full_since_ms = self._clock.now_ms()
            self._is_full, self._is_stuck = True, page.admission is Admission.FIRING
            self._look_again_later()
        else:
            done = len((page.fired.first(events) if events < page.events else page.fired).schedules)
            self._report(page, done, events)
        self._agenda.put_back([(row.id, row.timing.due_ms) for row in page.rows[done:]])

    def _report(self, page: _Page, done: int, events: int) -> None:
        stats = self._context.stats
        late_ms = self._clock.now_ms() - (page.rows[done // 2].timing.due_ms or 0)
        stats.schedule_lateness.observe(max(0, late_ms) / 1000, events)
        for row, fired in zip(page.rows[:done], page.fired.schedules, strict=False):
            if fired.skipped and stats.skipped_lines.has_room(1, "schedules"):
                stats.skipped_lines.line(schedule=row.schedule.key, occurrences=fired.skipped)

    async def _look_for_room(self) -> None:
        if not self._is_full:
            return
        self._is_stuck = False
        self._is_full = (await self._context.store.usage()).why_full is not None
        if self._is_full:
            self._look_again_later()
        else:
            self._agenda.forget_schedules()  # So that those let go are loaded again.

    def _look_again_later(self) -> None:
        """Room that is made on the disk itself brings no notice."""
        now_ms, wait_ms = self._clock.now_ms(), FULL_RETRY_MS
        if isinstance(self._clock, ManualClock):  # Or an advance would stop at every second.
            wait_ms = max(wait_ms, now_ms - self._full_since_ms)
        self._agenda.set_timer(self._inbox, now_ms + wait_ms)
