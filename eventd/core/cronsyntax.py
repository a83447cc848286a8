"""Read AWS's six cron fields, and respell a Unix cron as them."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from eventd.core.cron import FIRST_YEAR, LAST_YEAR, Calendar

# Given the weekday a month starts on (Monday is 0) and its length, the days that match.
# Days outside the month are harmless: the calendar drops them.
_Days: TypeAlias = Callable[[int, int], Collection[int]]

_RANGE = re.compile(r"(?:\*|(?=/)|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_FROM_LAST_DAY = re.compile(r"L(?:-(\d+))?(W?)", re.ASCII)
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


class FieldError(ValueError):
    """One of a cron's fields is wrong; the message starts with its name."""


@dataclass(frozen=True, slots=True)
class _Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    wraps: bool = True

    def error(self, problem: str) -> FieldError:
        return FieldError(f"{self.name}: {problem}")

    def value(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        names = f" or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise self.error(f"{text!r} is not {self.low} to {self.high}{names}")

    def values(self, text: str) -> set[int]:
        return {value for term in text.split(",") for value in self._term(term)}

    def _term(self, term: str) -> list[int]:
        match = _RANGE.fullmatch(term)
        if match is None:
            raise self.error(
                f"cannot read {term!r}; write *, a value, a range (A-B), a step (A/N) "
                "or a list of those"
            )
        first_text, last_text, step_text = match.groups()
        first = self.value(first_text) if first_text else self.low
        last = first if first_text and not step_text else self.high
        if last_text:
            last = self.value(last_text)
        size = self.high - self.low + 1
        step = int(step_text or 1)
        if not 1 <= step <= size:
            raise self.error(
                f"the step in {term!r} is not 1 to {size}; for a longer period use rate()"
            )
        if last < first and not self.wraps:
            raise self.error(f"{term!r} runs backwards; write {last}-{first}")
        distances = range(0, (last - first) % size + 1, step)
        return [self.low + (first - self.low + distance) % size for distance in distances]


_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day-of-month", 1, 31)
_MONTH = _Field("month", 1, 12, _MONTHS)
_WEEKDAY = _Field("day-of-week", 1, 7, _WEEKDAYS)
_YEAR = _Field("year", FIRST_YEAR, LAST_YEAR, wraps=False)
_UNIX_WEEKDAY = _Field("day-of-week", 0, 7, _WEEKDAYS)  # Sunday is both ends.


def read_fields(fields: list[str]) -> tuple[int, Calendar]:
    """The minutes of the day, as bits, and the days that six ASCII fields name."""
    minute, hour, day, month, weekday, year = map(str.upper, fields)
    if hour == "?":  # AWS takes this, and then asks for no ? in a day field.
        hour = "*"
        if weekday == "*" and day != "?":
            weekday = "?"
        elif day == "*" and weekday != "?":
            day = "?"
    return _minutes_of_day(minute, hour), _calendar(day, month, weekday, year)


# Schedules that differ mostly share one half or the other, so each half is kept.
@lru_cache(maxsize=4096)
def _minutes_of_day(minute: str, hour: str) -> int:
    of_an_hour = sum(1 << value for value in _MINUTE.values(minute))
    return sum(of_an_hour << 60 * value for value in _HOUR.values(hour))


@lru_cache(maxsize=4096)
def _calendar(day: str, month: str, weekday: str, year: str) -> Calendar:
    terms = [] if day == "?" else [_day_term(term) for term in day.split(",")]
    months = _MONTH.values(month)
    terms += [] if weekday == "?" else [_weekday_term(term) for term in weekday.split(",")]
    if day == weekday == "?":
        raise _DAY.error("only one of the two day fields may be ?; write * for every day")
    if "?" not in (day, weekday):
        field = _DAY if day == "*" and weekday != "*" else _WEEKDAY
        raise field.error("one of the two day fields must be ?; write ? here")
    if "#" in weekday and len(terms) > 1:
        raise _WEEKDAY.error("a term with # must stand alone; use one schedule for each")
    return Calendar(
        _YEAR.values(year), months, lambda *shape: [day for term in terms for day in term(*shape)]
    )


def _day_term(term: str) -> _Days:
    if match := _FROM_LAST_DAY.fullmatch(term):
        back = int(match[1] or 0)
        if back > 30:
            raise _DAY.error(f"{term!r} is before every month's first day; L-30 is the furthest")
        if match[2]:
            return lambda first, length: _nearest_workday(length - back, first, length)
        return lambda _, length: [length - back]
    if term.endswith("W"):
        day = _DAY.value(term[:-1] or term)
        return lambda first, length: _nearest_workday(day, first, length)
    days = _DAY.values(term)
    return lambda *_: days


def _nearest_workday(day: int, first_weekday: int, length: int) -> list[int]:
    """The Monday to Friday nearest `day` within the month, if the month has such a day."""
    if not 1 <= day <= length:
        return []
    match (first_weekday + day - 1) % 7:
        case 5:
            return [day - 1 if day > 1 else day + 2]
        case 6:
            return [day + 1 if day < length else day - 2]
    return [day]


def _weekday_term(term: str) -> _Days:
    if "#" in term:
        name, _, nth = term.partition("#")
        weekday = _WEEKDAY.value(name)
        if nth not in ("1", "2", "3", "4", "5"):
            raise _WEEKDAY.error(f"the week after # in {term!r} is not 1 to 5")
        return lambda *shape: _every(weekday, *shape)[int(nth) - 1 : int(nth)]
    if term.endswith("L") and term != "L":
        weekday = _WEEKDAY.value(term[:-1])
        return lambda *shape: _every(weekday, *shape)[-1:]
    weekdays = _WEEKDAY.values("SAT" if term == "L" else term)
    return lambda *shape: [day for weekday in weekdays for day in _every(weekday, *shape)]


def _every(weekday: int, first_weekday: int, length: int) -> range:
    """The days of a month that fall on `weekday`, in AWS's numbering, where Monday is 2."""
    return range(1 + (weekday - 2 - first_weekday) % 7, length + 1, 7)


def respell_unix(fields: list[str]) -> list[str]:
    """The AWS expressions that together fire when five Unix fields do; none if there are none."""
    minute, hour, day, month, weekday = map(str.upper, fields)
    try:
        if "?" in (day, weekday):  # Already AWS's spelling, short of a year.
            pairs = [(day, weekday)]
        elif weekday == "*":
            pairs = [(day, "?")]
        elif day == "*":
            pairs = [("?", _name_weekdays(weekday))]
        elif "*" in (day[0], weekday[0]):  # Unix then wants both to match; AWS cannot say that.
            pairs = []
        else:  # Unix fires when either matches.
            pairs = [(day, "?"), ("?", _name_weekdays(weekday))]
        spellings = [[minute, hour, days, month, weekdays, "*"] for days, weekdays in pairs]
        for spelling in spellings:
            read_fields(spelling)
    except FieldError:
        return []
    return [f"cron({' '.join(spelling)})" for spelling in spellings]


def _name_weekdays(unix: str) -> str:
    """Unix counts Sunday as 0 and AWS as 1, so names are the safe spelling."""
    terms = []
    for term in unix.split(","):
        if match := re.fullmatch(r"(\w+?)(L|#\d)", term):
            terms.append(_WEEKDAYS[_UNIX_WEEKDAY.value(match[1]) % 7] + match[2])
            continue
        numbers = sorted(_UNIX_WEEKDAY.values(term))
        names = list(dict.fromkeys(_WEEKDAYS[number % 7] for number in numbers))
        is_run = len(names) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
        terms += [f"{names[0]}-{names[-1]}"] if is_run else names
    return ",".join(terms)
