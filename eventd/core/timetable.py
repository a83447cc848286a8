"""When a schedule fires: its first occurrence, its next, and what to do about missed ones.

An *occurrence* is a time its expression names. It is *due* then, or a little later within its
flexible window. It is *missed* if it came due while the daemon was not running, or was passed over
by a clock step, or if the next one is due as well. Merely waiting its turn does not miss it.
"""

from typing import NamedTuple

from msgspec import Struct

from eventd.core.expression import At, Cron, Expression, Rate, parse_expression
from eventd.core.resources import Schedule
from eventd.core.units import LAST_MS


class Timing(NamedTuple):
    """Both are None for a schedule that is disabled or finished."""

    occurrence_ms: int | None = None
    due_ms: int | None = None


class StoredSchedule(Struct, frozen=True):
    id: int
    schedule: Schedule
    timing: Timing
    version: int  # Raised by every edit and firing.


class ScheduleFilter(Struct, frozen=True, kw_only=True):
    group: str | None = None  # None is every group but eventd's own.
    prefix: str = ""
    due_before_ms: int | None = None  # Given, the listing is in order of due time, not of name.


class Firing(NamedTuple):
    occurrence_ms: int | None  # The one to fire now, if any.
    skipped: int
    following: Timing


def first_occurrence(schedule: Schedule, now_ms: int) -> int | None:
    expression, start_ms = _expression(schedule), schedule.start_ms
    if isinstance(expression, At):
        return expression.at_ms  # As on AWS, start and end do not apply, and a past time fires.
    if isinstance(expression, Cron):
        after_ms = now_ms if start_ms is None else max(now_ms, start_ms - 1)
        return _within_end(schedule, expression.next_after(after_ms))
    this_second_ms = now_ms - now_ms % 1000
    if start_ms is None:
        return _within_end(schedule, this_second_ms)
    periods = max(0, -((start_ms - this_second_ms) // expression.period_ms))
    return _within_end(schedule, start_ms + periods * expression.period_ms)


def timing_on_save(
    schedule: Schedule, earlier: tuple[Schedule, Timing] | None, now_ms: int, jitter: float
) -> Timing:
    """Saving a schedule again neither shifts its phase nor repeats a one-time firing."""
    if not schedule.enabled:
        return Timing()
    if earlier is not None:
        old, timing = earlier
        same_times = (old.expression, old.timezone) == (schedule.expression, schedule.timezone)
        if old.enabled and same_times and old.start_ms == schedule.start_ms:
            if isinstance(at := _expression(schedule), At):
                if timing.occurrence_ms in (None, at.at_ms):  # Or else the zone's rules changed.
                    return timing
            elif timing.occurrence_ms is not None:
                if _within_end(schedule, timing.occurrence_ms) is None:
                    return Timing()
                if old.window_ms == schedule.window_ms:
                    return timing
                return _timing(schedule, timing.occurrence_ms, jitter)
            elif old.end_ms == schedule.end_ms:
                return timing
    timing = _timing(schedule, first_occurrence(schedule, now_ms), jitter)
    if timing.due_ms is not None and timing.due_ms < now_ms:  # Past when saved, so not missed.
        return Timing(timing.occurrence_ms, now_ms)
    return timing


def timing_of_copy(schedule: Schedule, listed: Timing, now_ms: int) -> Timing | None:
    """Where a copy takes up from its original. None means afresh, as it does after an edit."""
    expression, (occurrence_ms, due_ms) = _expression(schedule), listed
    if not schedule.enabled:
        return None
    if occurrence_ms is None or due_ms is None:
        return listed if isinstance(expression, At) and expression.at_ms <= now_ms else None
    is_in_window = occurrence_ms <= now_ms < occurrence_ms + _delay_ms(schedule, listed)
    first_ms = first_occurrence(schedule, occurrence_ms - 1 if is_in_window else now_ms)
    if isinstance(expression, Rate) and schedule.start_ms is None and first_ms is not None:
        ahead_ms = occurrence_ms - first_ms
        # One that has just fired is a whole period ahead, or a little more by another clock.
        is_current = 0 <= ahead_ms < 2 * expression.period_ms
        first_ms += ahead_ms if is_current else ahead_ms % expression.period_ms
        if _within_end(schedule, first_ms) is None:
            return Timing()
        return Timing(first_ms, max(now_ms, first_ms + _delay_ms(schedule, listed)))
    if first_ms is None or first_ms != occurrence_ms or due_ms < now_ms:
        return None
    return Timing(first_ms, first_ms + _delay_ms(schedule, listed))


def fire(
    schedule: Schedule,
    occurrence_ms: int,
    due_ms: int,
    now_ms: int,
    awake_since_ms: int,
    jitter: float,
    grace_ms: int = -1,
) -> Firing:
    """Decide about a schedule that is due. Under `missed = "all"` it may be due again at once.

    An occurrence that is no more than `grace_ms` late is never missed.
    """
    missed = "all" if now_ms - due_ms <= grace_ms else schedule.missed
    too_late_ms = -1
    if schedule.max_late_ms is not None:
        too_late_ms = now_ms - schedule.max_late_ms - schedule.window_ms - 1
    chosen_ms, skipped = occurrence_ms, 0
    next_ms = _after(schedule, occurrence_ms)
    if next_ms is not None and next_ms <= now_ms:
        horizon_ms = too_late_ms if missed == "all" else now_ms
        if next_ms <= horizon_ms:
            chosen_ms, skipped = _latest(schedule, occurrence_ms, horizon_ms)
            due_ms, next_ms = chosen_ms, _after(schedule, chosen_ms)
    following = _timing(schedule, next_ms, jitter)
    if chosen_ms <= too_late_ms or (missed == "skip" and due_ms < awake_since_ms):
        return Firing(None, skipped + 1, following)
    return Firing(chosen_ms, skipped, following)


def _delay_ms(schedule: Schedule, timing: Timing) -> int:
    return max(0, min((timing.due_ms or 0) - (timing.occurrence_ms or 0), schedule.window_ms))


def _expression(schedule: Schedule) -> Expression:
    return parse_expression(schedule.expression, schedule.timezone)


def _within_end(schedule: Schedule, ms: int | None) -> int | None:
    end_ms = LAST_MS if schedule.end_ms is None else schedule.end_ms
    return ms if ms is not None and ms <= end_ms else None


def _after(schedule: Schedule, occurrence_ms: int) -> int | None:
    expression = _expression(schedule)
    if isinstance(expression, Rate):
        return _within_end(schedule, occurrence_ms + expression.period_ms)
    if isinstance(expression, Cron):
        return _within_end(schedule, expression.next_after(occurrence_ms))
    return None


def _latest(schedule: Schedule, occurrence_ms: int, until_ms: int) -> tuple[int, int]:
    """The last occurrence up to a time, and how many come before it from `occurrence_ms` on."""
    if schedule.end_ms is not None:
        until_ms = min(until_ms, schedule.end_ms)
    expression = _expression(schedule)
    if isinstance(expression, Rate):
        count = (until_ms - occurrence_ms) // expression.period_ms
        return occurrence_ms + count * expression.period_ms, count
    assert isinstance(expression, Cron)
    latest_ms = expression.last_until(until_ms) or occurrence_ms
    return latest_ms, expression.count_between(occurrence_ms, until_ms)


def _timing(schedule: Schedule, occurrence_ms: int | None, jitter: float) -> Timing:
    if occurrence_ms is None:
        return Timing()
    window_ms = schedule.window_ms
    if window_ms and (next_ms := _after(schedule, occurrence_ms)) is not None:
        # Delayed past the next occurrence, this one would look missed.
        window_ms = max(0, min(window_ms, next_ms - occurrence_ms - 1000))
    return Timing(occurrence_ms, occurrence_ms + int(window_ms * jitter))
