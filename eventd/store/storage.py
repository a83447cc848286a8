"""The values for a store's limits, and for how much of them is used.

A waiting delivery takes a few bytes, but hundreds once it fails, and a forward copies its event.
So each delivery has room *reserved* for it, and there are limits, as shares of max_storage:

    used              1.0    new events are refused
    used + reserved   1.6    new events are refused, and errors are stored short
    used + reserved   1.72   delayed events wait as well
    used + reserved   1.85   so do forwards
    used + reserved   1.98   so do deliveries into archives and queues

Each step may add work for the later ones, so it stops over one batch's worth short of them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from eventd.store.events import Admission

TIGHT_SHARE = 0.9  # Of a limit for new events. Past it, history is given up.
NEW_SHARE = 1.6
_SHARES = {
    Admission.FIRING: 1.72,
    Admission.MOVE: 1.85,
    Admission.ARCHIVE: 1.98,
    Admission.ALERT: 2.1,
}
SHORT_ERROR = 120  # Characters: what `RESERVED_BYTES` allows for.
RESERVED_BYTES = 360  # For each waiting delivery, besides four copies of its target's name.


def is_new(admission: Admission) -> bool:
    return admission is Admission.SENDER or admission is Admission.NEW


def room_to_move(admission: Admission, max_bytes: int, floor_bytes: int) -> int:
    """The limit on used and reserved, for what is not new.

    A store that began over its limit, at `floor_bytes`, can drain only if its forwards can move.
    """
    base_bytes = max(max_bytes * NEW_SHARE, floor_bytes)
    return int(base_bytes + max_bytes * (_SHARES[admission] - NEW_SHARE))


def in_words(sizes: Mapping[str, float], max_bytes: int) -> str:
    """Those of the named contents that are worth a mention."""
    least_bytes = min(max_bytes / 20, max(sizes.values()))
    large = [name for name, size in sizes.items() if size and size >= least_bytes]
    *others, last = large or ["the database's own tables"]
    return f"{', '.join(others)} and {last}" if others else last


class Spread(NamedTuple):
    shards: int
    order_by: str | None


class Limits(Struct, frozen=True, kw_only=True):
    max_bytes: int
    history_ms: int
    history_bytes: int
    dedup_window_ms: int  # Applies to the keys already stored, too.
    max_backlogs: Mapping[str, int] = {}  # Of targets that refuse events when full.
    spreads: Mapping[str, Spread] = {}  # Of a cluster's targets that have several shards.


class Usage(Struct, frozen=True, kw_only=True):
    accepted: int
    unmatched: int
    fired: int
    skipped: int
    manual_clock_ms: int | None
    used_bytes: int
    reserved_bytes: int
    max_bytes: int
    disk_free_bytes: int | None  # A cluster cannot tell.
    history_bytes: int
    history_start_ms: int | None
    is_tight: bool  # History is being given up.
    why_full: str | None  # Set while new events are refused.


class Expired(Struct, frozen=True):
    """History and dedup keys past their limits, and archived events past their retention."""

    now_ms: int
    retentions_ms: Mapping[str, int] = {}  # By archive.


class WholeArchive(Struct, frozen=True):
    name: str


class Pruned(NamedTuple):
    has_more: bool
    next_ms: int | None = None  # When more expires. A `PruneDue` notice may come sooner.
