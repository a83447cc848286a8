"""The values for storing what is defined: the API's resources, and schedules."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from eventd.core import resources
from eventd.core.errors import WriteRefused
from eventd.core.resources import Resource, Schedule
from eventd.core.timetable import Timing

ScheduleKey = tuple[str, str]
"""A group and a name."""

Due = tuple[int, int]
"""A schedule's due time and its id."""

BEFORE_ALL: Due = (-(2**63), 0)
AFTER_ALL_NAMES = "\U0010ffff"

KINDS: dict[type[Resource], str] = {
    resources.Bus: "bus",
    resources.Rule: "rule",
    resources.Endpoint: "endpoint",
    resources.Connection: "connection",
    resources.Destination: "destination",
    resources.Archive: "archive",
    resources.Queue: "queue",
    resources.Pipe: "pipe",
    resources.ScheduleGroup: "schedule-group",
    resources.Replay: "replay",
    resources.SharedFile: "file",
}
"""What each kind of resource is stored as."""

_DECODERS = {name: msgspec.json.Decoder(kind).decode for kind, name in KINDS.items()}


def decode_resources(rows: Iterable[Sequence[Any]]) -> list[Resource]:
    """From each one's kind and JSON."""
    return [_DECODERS[kind](text) for kind, text in rows if kind in _DECODERS]


class CatalogChanged(WriteRefused):
    """The call was worked out from an older version of the catalog."""

    def __init__(self, version: int) -> None:
        super().__init__(f"the catalog is at version {version}")
        self.version = version


class OwnerDiffers(WriteRefused):
    """The file and the API may not replace one another's schedules."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(f"{schedule.key} has another owner")
        self.schedule = schedule


class PresenceDiffers(WriteRefused):
    """Someone else has created or deleted the schedule since the caller looked."""


class NotDrained(WriteRefused):
    def __init__(self, target: str) -> None:
        super().__init__(f"{target} has a backlog")
        self.target = target


class Snapshot(NamedTuple):
    version: int
    resources: list[Resource]


class Changes(NamedTuple):
    version: int
    saved: list[Resource]
    deleted: list[tuple[type[Resource], str]]  # Each is a kind and a key.


class ScheduleEdit(Struct, frozen=True, kw_only=True):
    """A schedule that is saved again keeps its phase: see `timing_on_save`."""

    now_ms: int
    save: Sequence[Schedule] = ()
    timings: dict[ScheduleKey, Timing] = {}  # For new ones, if known: a copy's is its original's.
    delete: Sequence[ScheduleKey] = ()
    must_exist: bool | None = None  # Whether those saved must all be there already, or all new.
    needs_room: bool = False  # Refuse it past max_storage, and not only on a full disk.
    hold_file: bool | None = None  # A held schedule keeps its next occurrence, but is never due.


class Edit(Struct, frozen=True, kw_only=True):
    save: Sequence[Resource] = ()
    delete: Sequence[Resource] = ()
    schedules: ScheduleEdit | None = None
    if_drained: Sequence[str] = ()  # Targets whose events are to be sharded in another way.


class Named(Struct, frozen=True):
    keys: Sequence[ScheduleKey]


class Numbered(Struct, frozen=True):
    """In the order given, and only as many as fit: one delayed event may be a megabyte."""

    ids: Sequence[int]
    max_bytes: int


class FromFile(Struct, frozen=True):
    after_id: int
    limit: int


class InGroup(Struct, frozen=True):
    """In order of name."""

    group: str
    prefix: str
    after_name: str
    limit: int


class NextGroup(Struct, frozen=True):
    """The first schedule of the next group that is not eventd's own."""

    after_group: str


class DueBefore(Struct, frozen=True):
    """Of all groups, in order of due time."""

    before_ms: int
    after: Due
    limit: int


ScheduleQuery = Named | Numbered | FromFile | InGroup | NextGroup | DueBefore
