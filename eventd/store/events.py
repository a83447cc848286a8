"""The values for publishing events and finding them again."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from eventd.core.batch import Batch
from eventd.core.errors import WriteRefused
from eventd.core.model import AttemptRecord, Delivery, Event, Reply, Route
from eventd.core.resources import Replay
from eventd.core.timetable import Timing
from eventd.store.deliveries import Lease

MAX_COPIES = 1000  # Of one id, in a trace.
MAX_TRACE_BYTES = 32 * 1024**2  # Of its accepted copies, and again of its delayed ones.
_NO_BOUND = 2**62


class ScheduleChanged(WriteRefused):
    """A schedule was edited or fired after it was read."""


class Admission(Enum):
    """Which storage limit applies. `store/storage.py` has the figures."""

    SENDER = "from outside: dedup keys, deliver-at and max_backlog apply too"
    NEW = "made by eventd, as by a schedule or a replay"
    FIRING = "a delayed event or one-time schedule, which is deleted as it fires"
    MOVE = "a forward: already stored, and moving on is how it leaves"
    ARCHIVE = "likewise, but into an archive or a queue, so it leads to no further delivery"
    ALERT = "an announcement, which may be about the storage itself"


class Fired(Struct, frozen=True):
    id: int
    version: int
    following: Timing | None  # None deletes the schedule.
    has_event: bool
    skipped: int = 0


class SchedulesFired(Struct, frozen=True):
    """With no schedules it only counts the events, as for a firing by hand."""

    schedules: Sequence[Fired] = ()

    def first(self, events: int) -> "SchedulesFired":
        places = [place for place, fired in enumerate(self.schedules) if fired.has_event]
        return SchedulesFired(self.schedules[: places[events]])


class Forwarded(Struct, frozen=True):
    lease: Lease
    deliveries: Sequence[Delivery]  # One for each event.

    def first(self, events: int) -> "Forwarded":
        return Forwarded(self.lease, self.deliveries[:events])


class ReplayAdvanced(Struct, frozen=True):
    replay: Replay  # As it stands after all the events.
    before_each: Sequence[Replay] = ()
    previous: Replay | None = None  # In a cluster, it is refused unless this is what is stored.

    def first(self, events: int) -> "ReplayAdvanced":
        return ReplayAdvanced(self.before_each[events], (), self.previous)


Progress = SchedulesFired | Forwarded | ReplayAdvanced
"""What commits with eventd's own events. `first(n)` is the part for only the first n of them."""


class Publication(Struct, frozen=True):
    events: Sequence[Event]
    batch: Batch  # The same events, with their routes.
    unmatched: Sequence[int]  # Offsets.
    catalog_version: int  # Of the rules that they were matched against.
    admission: Admission = Admission.SENDER
    progress: Progress | None = None
    is_whole: bool = False  # Refusing one event refuses all. Several may share one dedup key.


class Published(NamedTuple):
    replies: dict[int, Reply]  # By offset, for each duplicate and each refusal.
    delayed: list[int]  # The offsets of those kept until their `deliver-at`.

    def left_out(self) -> set[int]:
        """The offsets of the events that are not routed now."""
        return {*self.replies, *self.delayed}


class EventQuery(NamedTuple):
    """In history the times are those of acceptance; in an archive, the events' own."""

    since_ms: int = -_NO_BOUND
    until_ms: int = _NO_BOUND
    archive: str | None = None
    last_seq: int = _NO_BOUND


Cursor = tuple[int, int]
"""An event's time and sequence number."""


class StoredEvent(NamedTuple):
    cursor: Cursor
    body: bytes | None  # None if it lies in the search's way but outside the query.
    bus: str = ""  # An archive keeps neither this nor the origin.
    origin: int = 0


EventPage = list[StoredEvent]


class Extent(NamedTuple):
    start: Cursor  # Just before the first.
    last_seq: int
    events: int
    size_bytes: int


class BatchQuery(NamedTuple):
    """Any stored batch may be found: also one past history, which keeps only waiting events."""

    since_ms: int = -_NO_BOUND
    until_ms: int = _NO_BOUND
    state: str | None = None  # A hint: batches with no delivery in this state may be left out.


class BatchList(NamedTuple):
    seqs: list[int]  # Newest first.
    reached_seq: int | None  # Every batch from here on has been looked at. None is all there are.


class Routed(NamedTuple):
    """A delivery, as its batch has it."""

    batch: int
    item: int
    route: Route


AttemptLog = dict[int, AttemptRecord]
"""A delivery's attempts by their numbers, oldest first."""


class DeliveryTrace(NamedTuple):
    rule: str
    target: str
    state: str  # pending, retrying, delivered, dead or dropped.
    attempts: int
    last_error: str | None = None
    last_ms: int | None = None  # Not recorded for a delivery that succeeded at once.
    next_ms: int | None = None


class EventTrace(NamedTuple):
    body: bytes
    bus: str
    origin: int
    accepted_ms: int | None  # None while it waits for `deliver_at_ms`.
    rules: Sequence[str] = ()
    deliveries: Sequence[DeliveryTrace] = ()
    deliver_at_ms: int | None = None
    routed: Sequence[Routed] = ()  # One for each of `deliveries`.
