"""Durations, sizes and times as people write them. Each parser raises ValueError with the fix."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_DURATION_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION_PART = r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(ms|[smhdw]) ?"
_SIZE_BYTES = {"b": 1} | {
    f"{prefix}{infix}b": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for infix, base in (("", 1000), ("i", 1024))
}
MAX_DURATION_MS = 100 * 366 * _DURATION_MS["d"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# `fromisoformat` skips characters that it does not know, and reads 05:30.5 as half a second past.
_iso_parts = re.compile(
    r"\d{4}(?:-\d\d-\d\d|\d{4}|-W\d\d-\d|W\d{3})"
    r"(?:[T _]\d\d(?::?\d\d(?::?\d\d[.,:]?(\d*+))?)?"
    r" ?(?:Z|[+-]\d\d(?::?[0-5]\d){0,2})?)?",
    re.ASCII,
).fullmatch
LAST_MS = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND
END_OF_TIME_MS = 2**62  # A bound past every time, which still fits a database's integer.


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def parse_duration_ms(text: str) -> int:
    if text.strip() == "0":
        return 0
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,6}}", text.strip()):
        raise ValueError(f'{shorten(text)!r} is not a duration; write "50ms", "5s" or "1h30m"')
    parts = re.findall(_DURATION_PART, text)
    total_ms = round(sum(float(number) * _DURATION_MS[unit] for number, unit in parts))
    if total_ms > MAX_DURATION_MS:
        raise ValueError(f"{text!r} is longer than the limit of 100 years")
    return total_ms


def format_duration(ms: int, *, exact: bool = False) -> str:
    """The two largest units, as in "1h30m", or all that it takes to read the same value back."""
    parts: list[str] = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, ms = divmod(ms, _DURATION_MS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts if exact else parts[:2]) or "0s"


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?([a-z]+)", text.strip().lower())
    if not found or found[2] not in _SIZE_BYTES:
        raise ValueError(f'{shorten(text)!r} is not a size; write "256KiB", "500MB" or "1GiB"')
    return round(float(found[1]) * _SIZE_BYTES[found[2]])


def format_size(size_bytes: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, 4)
    return f"{round(size_bytes / 1024**power, 1):g}{('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def parse_time_ms(text: str) -> int:
    """An ISO 8601 time with its zone: a time without one would have to be guessed at."""
    moment, _ = _parse_iso(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone; for UTC, write {moment.isoformat()}Z")
    since = moment - _EPOCH  # Dividing a timedelta is slow.
    ms = since.days * 86_400_000 + since.seconds * 1000 + since.microseconds // 1000
    if not 0 <= ms <= LAST_MS:
        raise ValueError(f"{text!r} is outside the years 1970 to 9998")
    return ms


def parse_moment_ms(text: str, now_ms: Callable[[], int], *, ahead: bool = False) -> int:
    """A time, or a duration that counts back from now, or `ahead` of it."""
    try:
        distance_ms = 0 if text == "now" else parse_duration_ms(text)
    except ValueError:
        try:
            return parse_time_ms(text)
        except ValueError as error:
            raise ValueError(f"{error}, or a duration such as 2h") from None
    return min(max(0, now_ms() + (distance_ms if ahead else -distance_ms)), LAST_MS)


def as_rfc3339(text: str) -> str:
    """An event's ISO 8601 time or date, in UTC. With no zone it is UTC, as AWS's SDKs read it."""
    moment, fraction = _parse_iso(text)
    try:
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except OverflowError:
        raise ValueError(f"{shorten(text)!r} is outside the years 1 to 9999") from None
    return moment.isoformat()[:19] + (f".{fraction}Z" if fraction else "Z")


def _parse_iso(text: str) -> tuple[datetime, str | None]:
    """The moment, and all the digits of its fraction of a second."""
    spelling = text.strip().upper()
    if parts := _iso_parts(spelling):
        if (fraction := parts[1]) and spelling[(start := parts.start(1)) - 1] == ":":
            spelling = f"{spelling[: start - 1]}.{spelling[start:]}"  # Newer Pythons need a dot.
        try:
            return datetime.fromisoformat(spelling), fraction
        except ValueError:
            pass
    raise ValueError(f"{shorten(text)!r} is not an RFC 3339 time; write it as 2027-01-05T09:05:00Z")


@lru_cache(maxsize=16)  # The items of a batch mostly share their times.
def format_time(ms: int, *, milliseconds: bool = False) -> str:
    moment = _EPOCH + ms * _MILLISECOND
    return moment.isoformat(timespec="milliseconds" if milliseconds else "seconds")[:-6] + "Z"


def ms_or_none(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def time_or_none(ms: int | None) -> str | None:
    return None if ms is None else format_time(min(ms, LAST_MS), milliseconds=True)
