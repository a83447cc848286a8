"""What can be said to each actor. The store's notices, which are hints, also arrive as messages."""

from asyncio import Future
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from eventd.core.dead_letters import DeadLetter
from eventd.core.errors import WriteRefused
from eventd.core.model import Event, Failure, Refused, Reply, Route
from eventd.core.patterns import Pattern
from eventd.core.resources import Resource
from eventd.runtime.mailbox import Mailbox
from eventd.store import notices
from eventd.store.deliveries import Lease, Shard
from eventd.store.events import Admission, Progress

# To any actor


class Wakeup(Struct, frozen=True):
    """Nothing but a reason to look around."""


class TimerFired(Struct, frozen=True):
    pass


class ClockWentBack(Struct, frozen=True):
    """Sent to all who have a timer, which is now later than they meant it to be."""


# To ingest


class Submit(Struct):
    """Events to publish. Nothing cancels it: it is answered once, after its sender's earlier ones.

    A sender's entries each get a reply. Of eventd's own events, as many as fit one batch are stored
    with their `progress` and get a reply; if none is, the answer says why.
    """

    answer: Callable[[list[Reply] | WriteRefused], None]
    sender: Hashable
    lines: Sequence[bytes | Refused] = ()  # Still to be read, in place of `entries`.
    entries: Sequence[Event | Refused] = ()
    admission: Admission = Admission.SENDER
    progress: Progress | None = None
    is_whole: bool = False  # A sender's entries are all accepted, or all get the same refusal.


# To the matcher


class Match(Struct, frozen=True):
    submit: Submit
    entries: Sequence[Event | Refused]


class FindRoutes(Struct, frozen=True):
    """Where events would go, without publishing them."""

    events: Sequence[Event]
    answer: Future[list[list[Route]]]


class StageChanges(Struct, frozen=True):
    """Index a change to the rules without putting it into effect."""

    saved: Sequence[Resource]
    deleted: Sequence[Resource]
    answer: Future[None]
    parsed: dict[str, Pattern] | None = None  # Patterns that need no parsing, by their text.


class ApplyChanges(Struct, frozen=True):
    """Put the staged change into effect, as this version of the catalog."""

    version: int
    answer: Future[None]


class Committed(Struct, frozen=True):
    """A publication has been stored or refused."""


ToMatcher = (
    Match | FindRoutes | StageChanges | ApplyChanges | Committed | notices.GaveUp | notices.Missed
)

# To the delivery supervisor. `delivery/messages.py` has what it says to each target's actor.


class TargetsEdited(Struct, frozen=True):
    """Any target's settings may have changed."""


class EndpointEdited(Struct, frozen=True):
    name: str


class ActorEnded(Struct, frozen=True):
    shard: Shard
    has_retired: bool


class StopDelivering(Struct, frozen=True):
    answer: Future[None]


ToSupervisor = (
    TargetsEdited
    | ActorEnded
    | EndpointEdited
    | Wakeup
    | TimerFired
    | ClockWentBack
    | StopDelivering
    | notices.WorkAdded
    | notices.LettersAdded
    | notices.TargetChanged
    | notices.Rebalanced
    | notices.Missed
)

# To the DLQ


class AddDead(Struct, frozen=True):
    lease: Lease
    failures: Sequence[Failure]
    answer: Future[int]


class Redrive(Struct, frozen=True):
    letters: Sequence[DeadLetter]
    answer: Future[int]


class Purge(Struct, frozen=True):
    letters: Sequence[DeadLetter]
    answer: Future[int]


ToDlq = AddDead | Redrive | Purge

# To tick, and from it


class SetTimer(Struct, frozen=True):
    """Each inbox has one timer. A time of None cancels it."""

    inbox: Mailbox[Any]
    due_ms: int | None


class FireDue(Struct, frozen=True):
    """Answered with a number that rises whenever anything comes due."""

    answer: Future[int]


class AdvanceClock(Struct, frozen=True):
    """Move the manual clock to the next due time, or to `until_ms` if that is sooner."""

    until_ms: int
    answer: Future[None]


class PageFired(Struct, frozen=True):
    stored: Future[int]


ToTick = (
    SetTimer
    | FireDue
    | AdvanceClock
    | Wakeup
    | PageFired
    | notices.SchedulesChanged
    | notices.RoomFreed
    | notices.Rebalanced
    | notices.Missed
)


# To the jobs

ToRetention = (
    Wakeup | TimerFired | ClockWentBack | notices.PruneDue | notices.Rebalanced | notices.Missed
)


class Announce(Struct, frozen=True):
    detail_type: str
    detail: Mapping[str, Any]
