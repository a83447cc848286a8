"""When a cron expression fires.

Every set is the bits of an integer: the minutes of a day, the days of a month, the months from
1970 to 2199. The next match is then a shift and the lowest set bit, and a count is a bit count.

`Calendar` and the minutes say which clock readings match; the zone says when clocks show them.
A reading that clocks jump over never fires, and one they repeat fires on its first pass.
"""

from bisect import bisect_right
from calendar import monthrange
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import accumulate

from eventd.core.zones import DAY_S, Zone

FIRST_YEAR = 1970
LAST_YEAR = 2199
DAY_MINUTES = 1440

# A month's shape is the weekday it starts on (Monday is 0) and its length; there are 28.
_SHAPES = [(weekday, length) for weekday in range(7) for length in range(28, 32)]
_MONTH_SHAPES = bytes(
    _SHAPES.index(monthrange(year, month))
    for year in range(FIRST_YEAR, LAST_YEAR + 1)
    for month in range(1, 13)
)
_MONTHS_BY_SHAPE = [
    sum(1 << month for month, its_shape in enumerate(_MONTH_SHAPES) if its_shape == shape)
    for shape in range(len(_SHAPES))
]
# Days since 1970 on which each month starts, and then the day after the last.
_MONTH_STARTS = list(accumulate((_SHAPES[shape][1] for shape in _MONTH_SHAPES), initial=0))
_END_DAY = _MONTH_STARTS[-1]
_END_S = (_END_DAY + 1) * DAY_S


def _first_bit(bits: int, lowest: int) -> int | None:
    bits >>= lowest
    return lowest + (bits & -bits).bit_length() - 1 if bits else None


def _below(bits: int, limit: int) -> int:
    return bits & (1 << limit) - 1


class Calendar:
    """A set of days, each numbered from 1 January 1970."""

    __slots__ = ("_days_by_shape", "_months")

    def __init__(
        self,
        years: Collection[int],
        months: Collection[int],
        days_in: Callable[[int, int], Collection[int]],
    ) -> None:
        """`days_in(first_weekday, length)` gives the days of such a month, counted from 1."""
        self._days_by_shape = [
            sum({1 << day - 1 for day in days_in(weekday, length) if 1 <= day <= length})
            for weekday, length in _SHAPES
        ]
        of_a_year = sum({1 << month - 1 for month in months})
        named = sum(of_a_year << 12 * (year - FIRST_YEAR) for year in set(years))
        # Months with no matching day are left out, so 30 February needs no search.
        self._months = named & sum(
            shaped
            for shaped, days in zip(_MONTHS_BY_SHAPE, self._days_by_shape, strict=True)
            if days
        )

    def first_from(self, day: int) -> int | None:
        if day >= _END_DAY:
            return None
        month: int | None = bisect_right(_MONTH_STARTS, day, 1) - 1
        while month is not None:
            start = _MONTH_STARTS[month]
            found = _first_bit(self._days_of(month), day - start if day > start else 0)
            if found is not None:
                return start + found
            month = _first_bit(self._months, month + 1)
        return None

    def last_until(self, day: int) -> int | None:
        month = bisect_right(_MONTH_STARTS, min(day, _END_DAY - 1)) - 1
        while month >= 0:
            start = _MONTH_STARTS[month]
            if days := _below(self._days_of(month), min(day - start + 1, 31)):
                return start + days.bit_length() - 1
            month = _below(self._months, month).bit_length() - 1
        return None

    def count(self, first_day: int, end_day: int) -> int:
        """How many of the days from `first_day` up to `end_day` match."""
        total = 0
        first_month = bisect_right(_MONTH_STARTS, first_day, 1) - 1
        for month in range(first_month, bisect_right(_MONTH_STARTS, min(end_day, _END_DAY) - 1)):
            start = _MONTH_STARTS[month]
            days = _below(self._days_of(month), min(end_day - start, 31))
            total += (days >> max(first_day - start, 0)).bit_count()
        return total

    def _days_of(self, month: int) -> int:
        return self._days_by_shape[_MONTH_SHAPES[month]] if self._months >> month & 1 else 0


@dataclass(frozen=True, slots=True)
class Cron:
    """A parsed `cron()`. Times are milliseconds since the epoch."""

    text: str
    zone: Zone
    _minutes: int = field(repr=False, compare=False)  # Bit n: n minutes after midnight.
    _calendar: Calendar = field(repr=False, compare=False)
    warning: str | None = None

    def next_after(self, after_ms: int) -> int | None:
        """The first occurrence strictly after `after_ms`, or None if there are no more."""
        from_s = max(after_ms // 1000 + 1, -DAY_S)
        while from_s < _END_S:
            _, fresh_s, end_s, offset_s = self.zone.stretch_at(from_s)
            local_s = self._first_reading(max(from_s, fresh_s) + offset_s)
            if local_s is None:
                break
            if local_s - offset_s < end_s:
                return (local_s - offset_s) * 1000
            from_s = max(end_s, local_s - DAY_S)  # The offset may have changed by then.
        return None

    def last_until(self, until_ms: int) -> int | None:
        """The latest occurrence at or before `until_ms`, or None if there was none."""
        until_s = min(until_ms // 1000, _END_S)
        while until_s >= -DAY_S:
            start_s, fresh_s, _, offset_s = self.zone.stretch_at(until_s)
            if until_s < fresh_s:  # Clocks have already shown later readings than this one.
                until_s = start_s - 1
                continue
            local_s = self._last_reading(until_s + offset_s)
            if local_s is None:
                break
            if local_s - offset_s >= fresh_s:
                return (local_s - offset_s) * 1000
            until_s = min(start_s - 1, local_s + DAY_S)
        return None

    def count_between(self, after_ms: int, until_ms: int) -> int:
        """How many occurrences lie after `after_ms` and at or before `until_ms`."""
        from_s = max(after_ms // 1000 + 1, -DAY_S)
        stop_s = min(until_ms // 1000 + 1, _END_S)
        total = 0
        while from_s < stop_s:
            _, fresh_s, end_s, offset_s = self.zone.stretch_at(from_s)
            total += self._count_readings(
                max(from_s, fresh_s) + offset_s, min(end_s, stop_s) + offset_s
            )
            from_s = end_s
        return total

    def _first_reading(self, from_s: int) -> int | None:
        today, now = divmod((from_s + 59) // 60, DAY_MINUTES)
        day = self._calendar.first_from(today if self._minutes >> now else today + 1)
        if day is None:
            return None
        minute = _first_bit(self._minutes, now if day == today else 0)
        assert minute is not None
        return day * DAY_S + minute * 60

    def _last_reading(self, until_s: int) -> int | None:
        today, now = divmod(until_s // 60, DAY_MINUTES)
        so_far = _below(self._minutes, now + 1)
        day = self._calendar.last_until(today if so_far else today - 1)
        if day is None:
            return None
        return day * DAY_S + ((so_far if day == today else self._minutes).bit_length() - 1) * 60

    def _count_readings(self, from_s: int, end_s: int) -> int:
        if from_s >= end_s:
            return 0
        first_day, first_minute = divmod((from_s + 59) // 60, DAY_MINUTES)
        last_day, end_minute = divmod((end_s + 59) // 60, DAY_MINUTES)
        return (
            self._calendar.count(first_day, last_day) * self._minutes.bit_count()
            - self._count_before(first_day, first_minute)
            + self._count_before(last_day, end_minute)
        )

    def _count_before(self, day: int, minute: int) -> int:
        return self._calendar.count(day, day + 1) * _below(self._minutes, minute).bit_count()
