"""Counts that change with the tables, kept in memory so that asking for them costs nothing."""

import sqlite3
from collections import defaultdict

import msgspec

from eventd.store.deliveries import TargetCounts
from eventd.store.storage import RESERVED_BYTES


class Counters(msgspec.Struct):
    next_seq: int = 1
    accepted: int = 0
    unmatched: int = 0
    fired: int = 0
    skipped: int = 0
    history_from_seq: int = 0  # Earlier batches stay only while a delivery refers to them.
    history_bytes: int = 0
    manual_clock_ms: int | None = None
    catalog_version: int = 0
    # A dedup key's `expires_ms` is this long after its event, whatever the window is now.
    dedup_basis_ms: int | None = None
    # The least that has been used and reserved since max_storage was set to `floor_max_bytes`,
    # or since new deliveries last overshot it.
    floor_bytes: int = 0
    floor_max_bytes: int = 0
    next_message: int = 1


class Counts:
    """Backlogs and numbers of dead letters are counted afresh from the rows at each start."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        row = connection.execute("SELECT counters FROM meta").fetchone()
        self._saved: bytes | None = row and row[0]
        self.counters = msgspec.json.decode(self._saved or b"{}", type=Counters)
        self.targets: defaultdict[str, TargetCounts] = defaultdict(TargetCounts)
        self.reserved_bytes = 0
        self.has_loose = True  # Whether the `loose` table may have rows.
        self._changed: set[str] = set()
        for name, totals in connection.execute("SELECT name, totals FROM target"):
            counts = self.targets[name] = msgspec.json.decode(totals or b"{}", type=TargetCounts)
            counts.backlog = counts.dead = 0
        for name, count in connection.execute(
            "SELECT target, sum(count) FROM pending GROUP BY target UNION ALL "
            "SELECT target, count(*) FROM retry GROUP BY target"
        ):
            self.add_backlog(name, count)
        for name, count in connection.execute("SELECT target, count(*) FROM dead GROUP BY target"):
            self.targets[name].dead = count

    def backlog(self, target: str) -> int:
        return self.targets[target].backlog if target in self.targets else 0

    def add_backlog(self, target: str, change: int) -> int:
        counts = self.targets[target]
        counts.backlog += change
        self.reserved_bytes += change * (RESERVED_BYTES + 4 * len(target))
        return counts.backlog

    def totals(self, target: str) -> TargetCounts:
        """A target's counts, for a change that this transaction will store."""
        self._changed.add(target)
        return self.targets[target]

    def forget(self, target: str) -> None:
        self.targets.pop(target, None)
        self._changed.discard(target)

    def save(self, connection: sqlite3.Connection) -> None:
        counters = msgspec.json.encode(self.counters)
        if counters != self._saved:
            connection.execute("REPLACE INTO meta (rowid, counters) VALUES (1, ?)", (counters,))
            self._saved = counters
        if self._changed:
            connection.executemany(
                "INSERT INTO target (name, totals) VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET totals = excluded.totals",
                [(name, msgspec.json.encode(self.targets[name])) for name in self._changed],
            )
            self._changed.clear()
