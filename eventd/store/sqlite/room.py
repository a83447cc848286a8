"""Whether a write may go ahead within the limits that `store/storage.py` sets out.

Room is *tight* before it is *full*: history goes first, and only then is anything refused.
"""

import sqlite3
import time

from eventd.store.events import Admission
from eventd.store.refusals import Refusals
from eventd.store.sqlite import sweep
from eventd.store.sqlite.counts import Counts
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.space import Space
from eventd.store.storage import (
    NEW_SHARE,
    SHORT_ERROR,
    TIGHT_SHARE,
    Limits,
    in_words,
    is_new,
    room_to_move,
)

_CHUNKS_BEFORE_REFUSING = 4
_SAMPLE_ROWS = 2_000
_SAMPLE_LASTS_S = 1.0
_BATCH_BYTES = "(SELECT bytes / kept FROM batch WHERE first_seq = batch)"
_SIZES = (  # For each row of a table, about how many bytes it keeps.
    ("waiting deliveries", f"count * (400 + {_BATCH_BYTES}) FROM pending"),
    ("waiting deliveries", f"400 + {_BATCH_BYTES} FROM retry"),
    ("dead letters", f"200 + length(reason) + {_BATCH_BYTES} FROM dead"),
    ("dedup keys", "30 + 2 * length(key) + length(event_id) FROM dedup"),
    ("schedules", "100 + length(document) FROM schedule"),
    ("archived events", "100 + bytes FROM archived"),
    ("queued messages", "300 + bytes FROM message"),
)


class Room:
    def __init__(self, database: Database, space: Space, limits: Limits) -> None:
        self.limits = limits
        self._database = database
        self._space = space
        self._refusals = Refusals()
        self._contents, self._sampled_s = "", -_SAMPLE_LASTS_S

    @property
    def is_tight(self) -> bool:
        max_bytes = self.limits.max_bytes * TIGHT_SHARE
        return (
            self._space.used_bytes >= max_bytes
            or self._committed_bytes >= max_bytes * NEW_SHARE
            or self._space.is_disk_tight
        )

    @property
    def error_length(self) -> int | None:
        """How much of an error may be stored with a delivery."""
        return SHORT_ERROR if self._committed_bytes >= self.limits.max_bytes * NEW_SHARE else None

    @property
    def may_log_attempts(self) -> bool:
        return not self.is_tight or self._database.counts.counters.history_bytes > 0

    def apply_limits(self, transaction: Transaction) -> None:
        counters = transaction.counts.counters
        self.dedup_basis_ms(transaction.counts)
        self._space.measure(transaction.connection)
        if counters.floor_max_bytes != self.limits.max_bytes:
            counters.floor_max_bytes = self.limits.max_bytes
            counters.floor_bytes = self._committed_bytes

    def dedup_basis_ms(self, counts: Counts) -> int:
        if counts.counters.dedup_basis_ms is None:
            counts.counters.dedup_basis_ms = self.limits.dedup_window_ms
        return counts.counters.dedup_basis_ms

    def keys_expired_through_ms(self, counts: Counts, now_ms: int) -> int:
        """The highest `expires_ms` of a dedup key that is older than today's window."""
        return now_ms - self.limits.dedup_window_ms + self.dedup_basis_ms(counts)

    def history_limits(self, now_ms: int) -> sweep.HistoryLimits:
        history_bytes = self._database.counts.counters.history_bytes
        max_bytes = self.limits.history_bytes
        if self.is_tight or history_bytes > max_bytes:
            # Going a little further saves sweeping again at the very next commit.
            extra_bytes = min(sweep.CHUNK_BYTES, self.limits.max_bytes // 50, max_bytes // 50)
            max_bytes = max(0, min(max_bytes, history_bytes) - extra_bytes - 1)
        return sweep.HistoryLimits(now_ms - self.limits.history_ms, max_bytes)

    def count_written(self, size_bytes: int) -> None:
        self._space.new_event_bytes += size_bytes

    def admit(self, transaction: Transaction, admission: Admission, now_ms: int) -> None:
        """Raises StorageFull, but only once there is no history left to give up."""
        self._space.measure_if_stale(transaction.connection, self._left_bytes(admission))
        for _ in range(_CHUNKS_BEFORE_REFUSING):
            if self._left_bytes(admission) > 0:
                break
            if not self._sweep(transaction, now_ms):
                raise self._refusals.refuse(admission, self._reason(admission))
            self._space.measure(transaction.connection)
        self._refusals.note_admitted(admission)

    def leave_room_to_move(self, transaction: Transaction) -> None:
        """Call after adding deliveries other than by a move.

        One wide batch, or a redrive, can reserve its way past the limit for moves. If those very
        deliveries are forwards, they could then never leave.
        """
        if self._committed_bytes + self._space.new_event_bytes > self.limits.max_bytes * NEW_SHARE:
            self._space.measure(transaction.connection)
            counters = transaction.counts.counters
            counters.floor_bytes = max(counters.floor_bytes, self._committed_bytes)

    def why_full(self) -> str | None:
        if self._left_bytes(Admission.NEW) > 0:
            return None
        if self._database.counts.counters.history_bytes and not self._refusals.is_refusing_events:
            return None  # The next event would be let in, at the cost of some history.
        return self._reason(Admission.NEW)

    def review(self, writer: sqlite3.Connection) -> bool:
        """After a commit: says whether something that was refused would now be let in."""
        counters = self._database.counts.counters
        self._space.measure_if_stale(writer, self._left_bytes(Admission.NEW))
        if counters.floor_bytes > self.limits.max_bytes:
            counters.floor_bytes = min(counters.floor_bytes, self._committed_bytes)
        return self._refusals.review(lambda admission: self._left_bytes(admission) > 0)

    @property
    def _committed_bytes(self) -> int:
        return self._space.used_bytes + self._database.counts.reserved_bytes

    def _left_bytes(self, admission: Admission) -> int:
        max_bytes, space = self.limits.max_bytes, self._space
        if is_new(admission):
            reserved_room_bytes = int(max_bytes * NEW_SHARE) - self._committed_bytes
            return min(max_bytes - space.used_bytes, reserved_room_bytes, space.disk_room_bytes)
        floor_bytes = self._database.counts.counters.floor_bytes
        return room_to_move(admission, max_bytes, floor_bytes) - self._committed_bytes

    def _sweep(self, transaction: Transaction, now_ms: int) -> bool:
        counts, limits = transaction.counts, self.history_limits(now_ms)
        has_history = counts.has_loose or counts.counters.history_bytes > 0
        swept = has_history and sweep.sweep_chunk(transaction, self._database, limits)
        changes = transaction.connection.total_changes
        sweep.expire_keys(transaction, self.keys_expired_through_ms(counts, now_ms))
        return swept or transaction.connection.total_changes > changes

    def _reason(self, admission: Admission) -> str:
        if self._left_bytes(admission) == self._space.disk_room_bytes:
            return "the disk is nearly full"
        if time.monotonic() - self._sampled_s > _SAMPLE_LASTS_S:
            self._contents, self._sampled_s = self._sample_contents(), time.monotonic()
        return f"max_storage is used up by {self._contents}"

    def _sample_contents(self) -> str:
        """Counting every row could take seconds, so a table with a full sample counts as large."""
        sizes: dict[str, float] = {}
        for name, size_of_rows in _SIZES:
            rows, size_bytes = self._database.read(
                f"WITH sample (size) AS (SELECT {size_of_rows} LIMIT {_SAMPLE_ROWS}) "
                "SELECT count(*), total(size) FROM sample"
            )[0]
            size_bytes = self.limits.max_bytes if rows == _SAMPLE_ROWS else size_bytes
            sizes[name] = sizes.get(name, 0) + size_bytes
        return in_words(sizes, self.limits.max_bytes)
