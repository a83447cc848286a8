"""What a delivery actor hears. Each kind is merged with its like, or answers the actor's call."""

from asyncio import Future
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from eventd.actors.messages import ClockWentBack, TimerFired, Wakeup
from eventd.core.errors import WriteRefused
from eventd.core.model import Delivery, Outcome, Retry
from eventd.store.notices import Missed, RoomFreed


class WorkReady(Struct, frozen=True):
    backlog: int


class RowsAdded(Struct, frozen=True):
    were_redriven: bool


class LettersWaiting(Struct, frozen=True):
    queue_arn: str


class RecordChanged(Struct, frozen=True):
    try_now: bool


class Stop(Struct, frozen=True):
    is_shutdown: bool


class Attempt(Struct, gc=False):
    deliveries: list[Delivery]
    rendered_bytes: int = 0
    is_probe: bool = False
    is_retry: bool = False
    successes_before: int = 0
    started_ms: int = 0
    duration_s: float = 0.0


class AttemptEnded(Struct, frozen=True, gc=False):
    attempt: Attempt
    outcomes: Sequence[Outcome] | WriteRefused


class Settled(Struct, frozen=True):
    stored: Future[Any]
    deliveries: list[Delivery]
    retries: Sequence[Retry] = ()
    were_keyed: bool = False
    dropped: int = 0
    are_dead: bool = False


class Updated(Struct, frozen=True):
    stored: Future[None]


ToDelivery = (
    WorkReady
    | RowsAdded
    | LettersWaiting
    | RecordChanged
    | Stop
    | AttemptEnded
    | Settled
    | Updated
    | TimerFired
    | ClockWentBack
    | Wakeup
    | RoomFreed
    | Missed
)
