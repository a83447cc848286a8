"""The cluster's totals, and whether a write may go ahead within the limits of `store/storage.py`.

PostgreSQL's files do not shrink when rows go, so what counts is the size of the live rows. Each
node judges by the journal as far as it has read, so the limits can be passed by what is in flight.
"""

from collections import Counter
from collections.abc import Mapping

from eventd.store.events import Admission
from eventd.store.refusals import Refusals
from eventd.store.storage import (
    NEW_SHARE,
    SHORT_ERROR,
    TIGHT_SHARE,
    Limits,
    in_words,
    is_new,
    room_to_move,
)

_SIZES = {
    "reserved_bytes": "waiting deliveries",
    "letter_bytes": "dead letters",
    "key_bytes": "dedup keys",
    "schedule_bytes": "schedules",
    "archive_bytes": "archived events",
    "message_bytes": "queued messages",
}


class Room:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # Besides those of `_SIZES`: batch_bytes and history_bytes, which is part of it; log_bytes;
        # accepted, unmatched, fired and skipped; and `added`, which rises with deliveries that are
        # not moves.
        self.totals: Counter[str] = Counter()
        self._floor_bytes = 0  # The least committed since it last rose other than by a move.
        self._refusals = Refusals()

    @property
    def used_bytes(self) -> int:
        t = self.totals
        rows_bytes = t["letter_bytes"] + t["key_bytes"] + t["schedule_bytes"] + t["archive_bytes"]
        return t["batch_bytes"] + t["log_bytes"] + t["message_bytes"] + rows_bytes

    @property
    def is_tight(self) -> bool:
        max_bytes = self.limits.max_bytes * TIGHT_SHARE
        return self.used_bytes >= max_bytes or self._committed_bytes >= max_bytes * NEW_SHARE

    @property
    def error_length(self) -> int | None:
        return SHORT_ERROR if self._committed_bytes >= self.limits.max_bytes * NEW_SHARE else None

    @property
    def may_log_attempts(self) -> bool:
        return not self.is_tight or self.totals["history_bytes"] > 0

    def start(self, totals: Mapping[str, int]) -> None:
        self.totals = Counter(totals)
        self._floor_bytes = self._committed_bytes

    def configure(self, limits: Limits) -> None:
        if limits.max_bytes != self.limits.max_bytes:
            self._floor_bytes = self._committed_bytes
        self.limits = limits

    def add(self, changes: list[dict[str, int]]) -> None:
        totals, added = self.totals, self.totals["added"]
        for change in changes:
            for name, amount in change.items():
                totals[name] += amount
        committed_bytes = self._committed_bytes
        if committed_bytes < self._floor_bytes or totals["added"] > added:
            self._floor_bytes = committed_bytes

    def has_room(self, admission: Admission) -> bool:
        max_bytes, committed_bytes = self.limits.max_bytes, self._committed_bytes
        if is_new(admission):
            return self.used_bytes < max_bytes and committed_bytes < max_bytes * NEW_SHARE
        return committed_bytes < room_to_move(admission, max_bytes, self._floor_bytes)

    def admit(self, admission: Admission) -> None:
        """Raises StorageFull, but only once there is no history left to give up."""
        if not (self.has_room(admission) or self.totals["history_bytes"]):
            raise self._refusals.refuse(admission, self._reason())
        self._refusals.note_admitted(admission)

    def why_full(self) -> str | None:
        has_room = self.has_room(Admission.NEW) or self.totals["history_bytes"]
        return None if has_room else self._reason()

    def review(self) -> bool:
        """Says whether something that was refused would now be let in."""
        return self._refusals.review(self.has_room)

    @property
    def _committed_bytes(self) -> int:
        return self.used_bytes + self.totals["reserved_bytes"]

    def _reason(self) -> str:
        totals = self.totals
        sizes = {name: float(totals[total]) for total, name in _SIZES.items()}
        # Events past history are kept for the deliveries and letters that refer to them.
        kept_bytes = totals["batch_bytes"] - totals["history_bytes"]
        referring_bytes = totals["reserved_bytes"] + totals["letter_bytes"]
        for total in ("reserved_bytes", "letter_bytes"):
            sizes[_SIZES[total]] += kept_bytes * totals[total] / max(1, referring_bytes)
        return f"max_storage is used up by {in_words(sizes, self.limits.max_bytes)}"
