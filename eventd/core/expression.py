"""Schedule expressions: `cron()`, `rate()` and `at()`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import TypeAlias

from eventd.core.cron import FIRST_YEAR, Cron
from eventd.core.cronsyntax import FieldError, read_fields, respell_unix
from eventd.core.units import LAST_MS
from eventd.core.zones import LAST_S, Zone, ZoneError, zone_named

__all__ = ["At", "Cron", "Dialect", "Expression", "ExpressionError", "Rate", "parse_expression"]

MAX_EXPRESSION_CHARS = 256
MAX_RATE_DAYS = 365_000

_UNITS_MS = {"second": 1000, "minute": 60_000, "hour": 3_600_000, "day": 86_400_000}
_FORMS = "cron(0 9 * * ? *), rate(5 minutes) or at(2030-01-31T09:00:00)"
_ANY_HOUR = "? in the hour field is read as every hour, which AWS does not document; write *"
_CALL = re.compile(r"(cron|rate|at)\((.*)\)")
_ODD_CHARACTER = re.compile(r"[^ -~]")
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


class ExpressionError(ValueError):
    """The expression or its time zone cannot be used."""


class Dialect(StrEnum):
    EVENTD = "eventd"  # Scheduler's syntax, and rates in seconds.
    SCHEDULER = "scheduler"
    RULE = "rule"  # A scheduled rule: UTC, no at(), single spaces, plurals that agree.


@dataclass(frozen=True, slots=True)
class Rate:
    period_ms: int


@dataclass(frozen=True, slots=True)
class At:
    at_ms: int
    warning: str | None = None


Expression: TypeAlias = Cron | Rate | At


@lru_cache(maxsize=16_384)
def parse_expression(
    text: str, timezone: str = "UTC", dialect: Dialect = Dialect.EVENTD
) -> Expression:
    """Raises ExpressionError. A cron that never fires is valid: its `next_after` is None."""
    _check_characters(text)
    call = _CALL.fullmatch(text)
    if call is None:
        raise ExpressionError(f"{text!r} is not a schedule expression; {_advice(text)}")
    kind, body = call.groups()
    if body != body.strip():
        raise ExpressionError(f"{kind}: remove the spaces just inside the brackets")
    if dialect is Dialect.RULE:
        _check_rule(kind, body, timezone)
    try:
        zone = zone_named(timezone)
        if kind == "cron":
            fields = _six_fields(body)
            return Cron(text, zone, *read_fields(fields), _ANY_HOUR if fields[1] == "?" else None)
    except (FieldError, ZoneError) as error:
        raise ExpressionError(str(error)) from None
    return _parse_rate(body, dialect) if kind == "rate" else _parse_at(body, zone)


def times_after(expression: Expression, after_ms: int) -> Iterator[int]:
    if isinstance(expression, At):
        yield from [expression.at_ms] if expression.at_ms > after_ms else []
    elif isinstance(expression, Cron):
        while (next_ms := expression.next_after(after_ms)) is not None:
            yield (after_ms := next_ms)
    else:
        yield from range(after_ms + expression.period_ms, LAST_MS, expression.period_ms)


def _check_characters(text: str) -> None:
    if len(text) > MAX_EXPRESSION_CHARS:
        raise ExpressionError(
            f"the expression has {len(text):,} characters; the limit is {MAX_EXPRESSION_CHARS}"
        )
    if odd := _ODD_CHARACTER.search(text):
        raise ExpressionError(
            f"character {odd.start() + 1} of the expression is {odd[0]!a}; "
            "use only ASCII letters, digits, punctuation and spaces"
        )


def _check_rule(kind: str, body: str, timezone: str) -> None:
    if kind == "at":
        raise ExpressionError("at: a rule takes only cron() or rate(); use a schedule")
    if timezone != "UTC":
        raise ExpressionError("timezone: a rule runs in UTC; use a schedule for another zone")
    if "  " in body:
        raise ExpressionError(f"{kind}: a rule takes single spaces; write {' '.join(body.split())}")


def _advice(text: str) -> str:
    """What to write in place of text that is not of the form `kind(...)`."""
    if call := re.fullmatch(r" *(cron|rate|at) *\((.*)\) *", text, re.IGNORECASE):
        return f"write {call[1].lower()}({call[2].strip()})"
    fields = text.split()
    if len(fields) == 6 and "?" in fields:
        return f"write cron({' '.join(fields)})"
    return _unix_advice(fields) or f"write one like {_FORMS}"


def _unix_advice(fields: list[str]) -> str | None:
    spellings = respell_unix(fields) if len(fields) == 5 else []
    if len(spellings) > 1:
        return f"Unix fires on either day field, so use two schedules: {' and '.join(spellings)}"
    return f"write {spellings[0]}" if spellings else None


def _six_fields(body: str) -> list[str]:
    fields = [field.removesuffix(",") for field in body.split()]  # AWS takes `0, 9, ?, …`.
    if len(fields) != 6:
        raise ExpressionError(
            "cron: needs six fields (minute hour day-of-month month day-of-week year), "
            f"not {len(fields)}; {_unix_advice(fields) or 'write one like cron(0 9 * * ? *)'}"
        )
    return fields


def _parse_rate(body: str, dialect: Dialect) -> Rate:
    words = body.split()
    if len(words) != 2:
        raise ExpressionError("rate: needs a number and a unit; write one like rate(5 minutes)")
    number, word = words
    if not number.isdigit() or not (count := int(number)):
        raise ExpressionError(f"rate: the value {number!r} is not a whole number above 0")
    unit = word.removesuffix("s")
    units = [name for name in _UNITS_MS if name != "second" or dialect is Dialect.EVENTD]
    if unit not in units:
        raise ExpressionError(f"rate: the unit {word!r} is not one of {'s, '.join(units)}s")
    agreeing = unit if count == 1 else unit + "s"
    if dialect is Dialect.RULE and word != agreeing:
        raise ExpressionError(f"rate: the unit must agree; write rate({count} {agreeing})")
    period_ms = count * _UNITS_MS[unit]
    if period_ms > MAX_RATE_DAYS * _UNITS_MS["day"]:
        raise ExpressionError(f"rate: the period is past the limit of {MAX_RATE_DAYS:,} days")
    return Rate(period_ms)


def _parse_at(body: str, zone: Zone) -> At:
    if not _LOCAL_TIME.fullmatch(body):
        raise ExpressionError(
            f"at: {body!r} is not a date and time like 2030-01-31T09:00:00; "
            "give whole seconds, and set the timezone in place of Z or an offset"
        )
    try:
        reading = datetime.fromisoformat(body + "Z")
    except ValueError as error:
        raise ExpressionError(f"at: {body} does not exist: {error}") from None
    if reading.year < FIRST_YEAR:
        raise ExpressionError(f"at: the year {reading.year} is before {FIRST_YEAR}")
    at_s, jumped = zone.first_reaching(int(reading.timestamp()))
    if at_s > LAST_S:
        raise ExpressionError(f"at: {body} in {zone.name} is after the year 9999 in UTC")
    if not jumped:
        return At(at_s * 1000)
    gap_end = datetime.fromtimestamp(at_s + zone.stretch_at(at_s).offset_s, UTC)
    return At(
        at_s * 1000,
        f"{body} does not exist in {zone.name}, where the clocks go forward over it; "
        f"the schedule fires at {gap_end:%Y-%m-%dT%H:%M:%S} instead",
    )
