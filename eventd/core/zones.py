"""IANA time zones, as stretches of constant offset, so that schedules need only integers."""

import re
import reprlib
import zoneinfo
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import tzdata  # type: ignore[import-untyped]

DAY_S = 86_400  # No offset from UTC is as large.
LAST_S = 253_402_300_799  # 9999-12-31T23:59:59Z

_ERA_BITS = 25  # Changes of offset are found 388 days at a time,
_PROBE_S = 1 << 18  # by looking every three days: no zone has changed twice within that.
_MAX_ERAS = 256  # Kept for each zone; every year a cron can name fits.
_SECOND = timedelta(seconds=1)
_VERSION_FILES = ("tzdata.zi", "+VERSION")  # On Linux, and on a Mac.
_VERSION = re.compile(rb"(?:# version )?([0-9]{4}[a-z]+)")


class ZoneError(ValueError):
    """There is no time zone of that name."""


class Stretch(NamedTuple):
    """From `start_s` up to `end_s`, in UTC, clocks read `offset_s` ahead of UTC.

    Clocks that went back repeat earlier readings until `fresh_s`; otherwise that is `start_s`.
    """

    start_s: int
    fresh_s: int
    end_s: int
    offset_s: int


class Rules(NamedTuple):
    """A release of the IANA database. Later ones sort later."""

    version: str
    directory: Path | None  # None is the tzdata package.

    def __str__(self) -> str:
        return f"{self.version} from {self.directory or 'the tzdata package'}"


class Zone:
    __slots__ = ("_eras", "_info", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._info = _read_zone(name)
        self._eras: dict[int, list[Stretch]] = {}

    def __repr__(self) -> str:
        return f"Zone({self.name!r})"

    def stretch_at(self, utc_s: int) -> Stretch:
        """The stretch that holds `utc_s`. The next one may have the same offset."""
        era = utc_s >> _ERA_BITS
        for stretch in self._eras.get(era) or self._survey(era):
            if utc_s < stretch.end_s:
                break
        return stretch

    def first_reaching(self, local_s: int) -> tuple[int, bool]:
        """When clocks first reach the reading `local_s`, and whether they do so by jumping it."""
        stretch = self.stretch_at(local_s - DAY_S)
        while (utc_s := local_s - stretch.offset_s) >= stretch.end_s:
            stretch = self.stretch_at(stretch.end_s)
        return max(utc_s, stretch.start_s), utc_s < stretch.start_s

    def _survey(self, era: int) -> list[Stretch]:
        # zoneinfo does not list its transitions, so they are found by bisection.
        first_s, end_s = era << _ERA_BITS, era + 1 << _ERA_BITS
        start_s = fresh_s = first_s - _PROBE_S  # A repeated hour may straddle two eras.
        offset_s = self._offset_s(start_s)
        stretches = []
        for probe_s in range(first_s, end_s + 1, _PROBE_S):
            new_offset_s = self._offset_s(probe_s)
            if new_offset_s != offset_s:
                change_s = self._change_between(probe_s - _PROBE_S, probe_s)
                stretches.append(Stretch(start_s, fresh_s, change_s, offset_s))
                start_s, fresh_s = change_s, change_s + max(0, offset_s - new_offset_s)
                offset_s = new_offset_s
        stretches.append(Stretch(start_s, fresh_s, end_s, offset_s))
        if len(self._eras) >= _MAX_ERAS:
            self._eras.clear()
        self._eras[era] = stretches
        return stretches

    def _change_between(self, before_s: int, after_s: int) -> int:
        offset_s = self._offset_s(before_s)
        while after_s - before_s > 1:
            middle_s = (before_s + after_s) // 2
            if self._offset_s(middle_s) == offset_s:
                before_s = middle_s
            else:
                after_s = middle_s
        return after_s

    def _offset_s(self, utc_s: int) -> int:
        offset = datetime.fromtimestamp(min(utc_s, LAST_S - DAY_S), self._info).utcoffset()
        assert offset is not None
        return offset // _SECOND


@cache
def zone_named(name: str) -> Zone:
    # zoneinfo takes a name for a file path, and hosts differ in the files they have.
    if name in _zone_names():
        return Zone(name)
    raise ZoneError(f"timezone: {reprlib.repr(name)} is not an IANA time zone; {_advice(name)}")


@cache
def zone_rules() -> Rules:
    """The newer of the package's and the host's. zoneinfo would take the host's, however old."""
    found = [Rules(tzdata.IANA_VERSION, None)]
    for directory in map(Path, zoneinfo.TZPATH):
        for name in _VERSION_FILES:
            with suppress(OSError), (directory / name).open("rb") as file:
                if version := _VERSION.match(file.readline(100)):
                    found.append(Rules(version[1].decode(), directory))
    return max(found, key=lambda rules: rules.version)


def local_time(ms: int, zone: str) -> str:
    """RFC 3339, as that zone's clocks read."""
    offset = timedelta(seconds=zone_named(zone).stretch_at(ms // 1000).offset_s)
    return datetime.fromtimestamp(ms // 1000, timezone(offset)).isoformat()


def _read_zone(name: str) -> zoneinfo.ZoneInfo:
    if directory := zone_rules().directory:
        # A host may leave out the older names, such as US/Eastern.
        with suppress(OSError), (directory / name).open("rb") as file:
            return zoneinfo.ZoneInfo.from_file(file, name)
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return zoneinfo.ZoneInfo.from_file(file, name)


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text("ascii").split()) - {"Factory"}


def _advice(name: str) -> str:
    names = sorted(_zone_names())
    spellings = {known.rpartition("/")[2].lower(): known for known in names}
    spellings |= {known.lower(): known for known in names}
    wanted = name[:64].strip().lower().replace(" ", "_")
    # Etc/GMT+9 is nine hours behind UTC, so the nearest name to an offset would mislead.
    if not any(map(str.isdigit, wanted)) and (
        close := get_close_matches(wanted, spellings, n=1, cutoff=0.8)
    ):
        return f"did you mean {spellings[close[0]]}?"
    return "write a name like Europe/Paris or UTC"
