"""The values for taking and settling one target's deliveries.

A delivery is *fresh* until it is first settled, and is found by a cursor in order of acceptance.
One that has failed, been redriven or been given an order key is a *row*, found by its due time.
Among rows with one order key only the earliest has a due time; settling it unblocks the next.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from eventd.core.dead_letters import DeadLetter
from eventd.core.errors import WriteRefused
from eventd.core.model import AttemptRecord, Delivery, Position, Retry
from eventd.core.queue_messages import NewMessage
from eventd.core.retry import Pauses, with_pause

DELIVERY_BYTES = 256  # What a delivery takes in memory besides its event.
DROPPED_REASON = "dropped as the oldest past max_backlog"

Shard = tuple[str, int]
"""A target's name and a number. Only in a cluster has a target more shards than its 0."""


class LeaseLost(WriteRefused):
    """Someone else settles this target's deliveries now."""

    @classmethod
    def of(cls, lease: "Lease") -> "LeaseLost":
        return cls(f"the lease on {lease.target} has passed to another holder")


class TargetRecord(Struct, frozen=True, omit_defaults=True):
    """What must outlive a target's actor, besides the deliveries."""

    paused_ms: int | None = None
    disabled_reason: str | None = None  # Set, the pause is eventd's own doing.
    pauses: Pauses = ()
    catch_up_rate: float | None = None
    down_since_ms: int | None = None
    failing_since_ms: int | None = None
    last_error: str | None = None
    error_since_ms: int | None = None
    refusals: int = 0
    is_failing_announced: bool = False
    first_failure_ms: int | None = None
    last_failure_ms: int | None = None
    order_path: str | None = None  # What the rows' order keys were made from.


class Lease(NamedTuple):
    target: str
    number: int
    record: TargetRecord  # As it was when the lease was granted.
    shard: int = 0


class Lane(IntEnum):
    """Rows are read by lane, so that a heap of one kind never hides another."""

    UNTRIED = 0
    RETRY = 1
    OWN_POLICY = 2  # These get exactly their route's attempts, even while the target is down.


class Taken(NamedTuple):
    """What the holder has already, and `take` leaves out."""

    fresh_through: Position = (0, 0)
    others: Collection[Position] = ()


class PageLimit(NamedTuple):
    deliveries: int
    size_bytes: int  # Of events. A page has one delivery at least, however large.


class Fresh(Struct, frozen=True):
    pass


class AnyRows(Struct, frozen=True):
    """No deliveries, but only `has_more_rows`: whether any has a row, of whatever kind."""


class DueRows(Struct, frozen=True):
    lane: Lane
    now_ms: int
    busy_keys: Collection[bytes] = ()


class Unkeyed(Struct, frozen=True):
    """Rows that wait for an order key, or for word that they need none, in order of acceptance."""

    with_fresh: bool


class ForProbe(Struct, frozen=True):
    """One untried delivery. Unless the `newest` is asked for, a retry will do, due or not."""

    newest: bool
    with_fresh: bool
    now_ms: int


class Oldest(Struct, frozen=True):
    """Those whose age began by a time, leaving out routes with a policy of their own."""

    through_ms: int


class Excess(Struct, frozen=True):
    """The oldest, for as long as the backlog would be over `keep` without them."""

    keep: int


class Letters(Struct, frozen=True):
    """Other targets' dead letters that have yet to be offered to a dead-letter queue."""

    queue_arn: str
    after_number: int


FromBacklog = Fresh | AnyRows | DueRows | Unkeyed | ForProbe | Oldest | Excess
Want = FromBacklog | Letters


class Work(Struct, frozen=True):
    deliveries: list[Delivery] = []
    size_bytes: int = 0  # In memory.
    has_more: bool = False
    has_more_rows: bool = False  # For Unkeyed, where the rest may all be fresh.
    fresh_through: Position = (0, 0)  # For Fresh: the cursor after this page.
    next_ms: int | None = None  # The next due time, start of an age, or end of a Retry-After.
    letters: list[DeadLetter] = []


class LetterResult(NamedTuple):
    number: int
    was_moved: bool  # If not, the letter stays, and is not offered again.
    note: str


class Health(NamedTuple):
    down_since_ms: int | None = None
    failing_since_ms: int | None = None
    last_error: str | None = None
    error_since_ms: int | None = None
    refusals: int = 0
    is_failing_announced: bool = False
    first_failure_ms: int | None = None
    last_failure_ms: int | None = None


class Results(Struct, kw_only=True):
    now_ms: int = 0
    is_urgent: bool = False  # If not, it may wait a moment to share someone else's sync.
    delivered: list[Delivery] = []
    archive: str | None = None  # Keep the delivered events in this archive.
    messages: list[NewMessage] = []  # What the deliveries and letters become in queues.
    retries: list[Retry] = []
    dropped: list[Delivery] = []
    dropped_reason: str = DROPPED_REASON
    keyed: list[Delivery] = []  # Each becomes a row under its `order_key`.
    letters: list[LetterResult] = []
    health: Health | None = None
    attempts: list[tuple[AttemptRecord, Sequence[Delivery]]] = []  # For the attempt log.


class Pause(Struct, frozen=True):
    """It changes nothing if the target is paused already."""

    now_ms: int
    disabled_reason: str | None = None


class Resume(Struct, frozen=True):
    now_ms: int
    rate: float | None = None  # Holds until the target has `CaughtUp`.

    def applied_to(self, record: TargetRecord) -> TargetRecord:
        pauses = record.pauses
        if record.paused_ms is not None:
            pauses = with_pause(pauses, record.paused_ms, self.now_ms)
        return replace(
            record, paused_ms=None, disabled_reason=None, pauses=pauses, catch_up_rate=self.rate
        )


class CaughtUp(Struct, frozen=True):
    """Ends the rate of a `Resume`, unless another shard has a backlog."""

    shard: int = 0


class RetryNow(Struct, frozen=True):
    """Short of `everything`, Retry-After is respected and routes' own policies are left alone."""

    now_ms: int
    everything: bool = False


class Rekey(Struct, frozen=True):
    """The target's ordering has changed, so all its rows become unkeyed."""

    order_path: str | None
    shard: int = 0


class Removed(Struct, frozen=True):
    """Ends any pause or outage, and forgets the target if it has no backlog and no letters."""

    def applied_to(self, record: TargetRecord) -> TargetRecord:
        return TargetRecord(pauses=record.pauses, order_path=record.order_path)


class Unrouted(Struct, frozen=True):
    """Clears `was_leased`, and forgets the target unless it is paused, or has work or letters."""


TargetChange = Pause | Resume | CaughtUp | RetryNow | Rekey | Removed | Unrouted


class TargetCounts(Struct):
    delivered: int = 0
    retried: int = 0
    dead_lettered: int = 0
    dropped: int = 0
    backlog: int = 0
    dead: int = 0


class TargetStatus(Struct, frozen=True):
    counts: TargetCounts
    record: TargetRecord
    was_leased: bool = False  # Since the start.
    oldest_ms: int | None = None  # The earliest start of an age in the backlog.
    has_letters_to_take: bool = False  # The name is a dead-letter queue's ARN.
    shards: Sequence[int] = (0,)  # Those that have the backlog, if there is one.


UNUSED_TARGET = TargetStatus(TargetCounts(), TargetRecord())
"""The status of a target of which the store has nothing."""


class Weight(NamedTuple):
    """The bytes of a target's events. Each counts as the mean of those kept in its batch."""

    backlog_bytes: int
    dead_bytes: int


class LetterCursor(NamedTuple):
    after: int
    last: int
