"""The values for a store's limits, and for how much of them is used.

A waiting delivery takes a few bytes, but hundreds once it fails, and a forward copies its event.
So each delivery has room *reserved* for it, and there are limits, as shares of max_storage:

    used              1.0    new events are refused
    used + reserved   1.6    new events are refused, and errors are stored short
    used + reserved   1.72   delayed events wait as well
    used + reserved   1.85   so do forwards
    used + reserved   1.98   so does archiving

Each step may add work for the later ones, so it stops over one batch's worth short of them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

NEW_SHARE = 1.6
FIRING_SHARE = 1.72
MOVE_SHARE = 1.85
ARCHIVE_SHARE = 1.98
ALERT_SHARE = 2.1
RESERVED_BYTES = 360  # For each waiting delivery, besides four copies of its target's name.


class Limits(Struct, frozen=True, kw_only=True):
    max_bytes: int
    history_ms: int
    history_bytes: int
    dedup_window_ms: int  # Applies to the keys already stored, too.
    max_backlogs: Mapping[str, int] = {}  # Of targets that refuse events when full.


class Usage(Struct, frozen=True, kw_only=True):
    accepted: int
    unmatched: int
    fired: int
    skipped: int
    manual_clock_ms: int | None
    used_bytes: int
    max_bytes: int
    disk_free_bytes: int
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
