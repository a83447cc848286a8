"""The values that pass between actors: events, routes, deliveries and their outcomes."""

import re
from enum import Enum, IntEnum
from typing import Any, NamedTuple, final

import msgspec
from msgspec import Struct

DEFAULT_BUS = "default"
TO_BUS = "bus:"  # Starts the name of a target that holds events whose bus has gone.
NO_ROOM = "STORAGE_FULL"  # The code of an outcome that eventd's own storage postponed.
ANSWER_CHARS = 200  # Of a target's answer, in the attempt log.


class Origin(IntEnum):
    """How an event entered. The numbers are stored."""

    PUBLISHED = 0
    FORWARDED = 1  # By a bus target: it has used its one hop.
    REPLAYED = 2
    OWN = 3  # eventd's announcement about itself.
    DELAYED = 4  # Accepted earlier with `deliver-at`, and now due.
    DIRECT = 5  # A schedule's event for its own targets: it never passed through rules.
    RESENT = 6  # A copy of a past event, for one target.


class Route(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One rule's (or schedule's) link to one target. Stored with every batch that uses it."""

    target: str  # A configured name or an ARN. Empty records a match by a rule with no targets.
    rule: str = ""
    bus: str = DEFAULT_BUS
    id: str = ""  # Tells apart a rule's routes to one target.
    rule_arn: str = ""  # For a schedule, the schedule's ARN.
    input: str | None = None
    input_path: str | None = None
    input_paths: dict[str, str] | None = None
    input_template: str | None = None
    # The rest is set only through the AWS API.
    arn: str = ""  # The target as it was named, before a configured target claimed it.
    max_retries: int | None = None  # None, here and below, means the target's own setting.
    max_age_ms: int | None = None
    dead_letter_arn: str = ""
    parameters: dict[str, Any] = {}  # HttpParameters, SqsParameters and so on, as AWS spells them.
    from_scheduler: bool = False  # `input` is bare text holding Scheduler's placeholders.

    @property
    def has_own_policy(self) -> bool:
        return self.max_retries is not None or self.max_age_ms is not None


class Event(Struct, gc=False):
    """A valid envelope on its way to the matcher."""

    id: str
    body: bytes  # One line of JSON, as targets receive it.
    bus: str = DEFAULT_BUS
    dedup_key: str | None = None
    deliver_at_ms: int | None = None
    origin: Origin = Origin.PUBLISHED
    routes: tuple[Route, ...] | None = None  # Given, these are used instead of matching.
    key_kept_ms: int = 0  # How much longer than `dedup_window` its key lasts.


class Accepted(Struct, omit_defaults=True, gc=False):
    id: str
    duplicate: bool = False


@final
class Refused(Struct, gc=False):
    error: str  # MalformedJson, InvalidEvent, EventTooLarge, UnknownBus, or a `TryLater`.
    message: str


Reply = Accepted | Refused


# Every completed envelope starts this way, so its id is found without reading `detail`.
_find_plain_id = re.compile(rb'\{"version":"0","id":"([^"\\]*+)"').match
_find_id = re.compile(rb'\{"version":"(?:[^"\\]|\\.)*+","id":("(?:[^"\\]++|\\.)*+")').match


class _Identified(Struct, gc=False):
    id: str


def event_id(body: bytes) -> str:
    if found := _find_plain_id(body):
        return found[1].decode()
    if found := _find_id(body):
        return msgspec.json.decode(found[1], type=str)
    return msgspec.json.decode(body, type=_Identified).id


Position = tuple[int, int]
"""A delivery's batch and item. It names the delivery, and sorts in order of acceptance."""


class Delivery(Struct, gc=False):
    """One event on one route."""

    batch: int  # The sequence number of its batch's first event.
    item: int  # Its place in the batch: see `core.batch`.
    event: bytes  # The original envelope.
    route: Route
    accepted_ms: int
    age_start_ms: int  # At acceptance, or at its last redrive.
    origin: int = Origin.PUBLISHED
    attempts: int = 0  # Those already failed.
    has_own_row: bool = False  # Until it fails or needs an order key, it shares its batch's row.
    order_key: bytes | None = None
    last_error: str = ""
    payload: bytes = b""  # What the target gets; rendered just before each attempt.
    letter: int = 0  # Set, it is a copy of that dead letter for a dead-letter queue.
    failed_at: str = ""  # For such a copy, the target that gave up on it.

    @property
    def position(self) -> Position:
        return self.batch, self.item

    @property
    def id(self) -> str:
        return event_id(self.event)

    @property
    def was_redriven(self) -> bool:
        """A redrive starts the age again, and keeps the last error while clearing the attempts."""
        restarted = self.age_start_ms != self.accepted_ms
        return restarted or (not self.attempts and bool(self.last_error))


class Verdict(Enum):
    DELIVERED = "delivered"
    RETRY = "retry"  # The target's fault: counts towards its breaker.
    REFUSED = "refused"  # The event's fault, or a final answer: straight to the DLQ.
    POSTPONED = "postponed"  # eventd itself was short of something, so this was no attempt.


class Outcome(Struct, frozen=True):
    """What one attempt came to."""

    verdict: Verdict
    error: str = ""  # Short, free of secrets, cause first: "503: upstream is busy".
    code: str = ""  # AWS's dead-letter code, such as TIMEOUT or INVALID_PARAMETER.
    retry_after_ms: int = 0  # The target asked for at least this long a wait.
    status: int | None = None  # The HTTP or exit status, if there was one.
    answer: str = ""  # The start of what the target said, free of secrets.


DELIVERED = Outcome(Verdict.DELIVERED)


class AttemptRecord(Struct, frozen=True, array_like=True, gc=False):
    """An entry of the attempt log. Its fields are stored in this order."""

    time_ms: int
    duration_us: int
    was_delivered: bool
    status: int | None
    answer: str  # Or, without a status, why the attempt failed.

    @classmethod
    def of(cls, outcome: Outcome, time_ms: int, duration_s: float) -> "AttemptRecord":
        status, was_delivered = outcome.status, outcome.verdict is Verdict.DELIVERED
        answer = outcome.answer or (outcome.error[:ANSWER_CHARS] if status is None else "")
        return cls(time_ms, int(duration_s * 1e6), was_delivered, status, answer)


class Retry(NamedTuple):
    """A delivery to be attempted again."""

    delivery: Delivery
    attempts: int
    error: str
    due_ms: int
    hold_ms: int = 0  # Retry-After: not even a recovery brings it before this.
    was_attempted: bool = True


class Failure(NamedTuple):
    """A delivery that has been given up on."""

    delivery: Delivery
    attempts: int
    code: str
    reason: str
    exhausted: str = ""  # MaximumRetryAttempts or MaximumEventAgeInSeconds, as AWS says it.
