"""Counts that change with the tables, kept in memory so that asking for them costs nothing."""

import sqlite3
from collections import defaultdict

import msgspec


class Counters(msgspec.Struct):
    next_seq: int = 1
    accepted: int = 0
    unmatched: int = 0
    fired: int = 0
    skipped: int = 0
    history_from_seq: int = 0  # Earlier batches stay only while a delivery refers to them.
    history_bytes: int = 0
    manual_clock_ms: int | None = None


class TargetTally(msgspec.Struct):
    delivered: int = 0
    retried: int = 0
    dead_lettered: int = 0
    dropped: int = 0
    backlog: int = 0  # This and `dead` are counted afresh from the rows at each start.
    dead: int = 0


class Tally:
    def __init__(self, connection: sqlite3.Connection) -> None:
        row = connection.execute("SELECT counters FROM meta").fetchone()
        self._saved: bytes | None = row and row[0]
        self.counters = msgspec.json.decode(self._saved or b"{}", type=Counters)
        self.targets: defaultdict[str, TargetTally] = defaultdict(TargetTally)
        self._changed: set[str] = set()
        self.has_loose = True  # Whether the `loose` table may have rows.
        for name, totals in connection.execute("SELECT name, totals FROM target"):
            tally = self.targets[name] = msgspec.json.decode(totals or b"{}", type=TargetTally)
            tally.backlog = tally.dead = 0
        for name, count in connection.execute(
            "SELECT target, sum(count) FROM pending GROUP BY target UNION ALL "
            "SELECT target, count(*) FROM retry GROUP BY target"
        ):
            self.targets[name].backlog += count
        for name, count in connection.execute("SELECT target, count(*) FROM dead GROUP BY target"):
            self.targets[name].dead = count

    def totals(self, target: str) -> TargetTally:
        """A target's tally, for a change that this transaction will store."""
        self._changed.add(target)
        return self.targets[target]

    def save(self, connection: sqlite3.Connection) -> None:
        counters = msgspec.json.encode(self.counters)
        if counters != self._saved:
            connection.execute("REPLACE INTO meta (rowid, counters) VALUES (1, ?)", (counters,))
            self._saved = counters
        if self._changed:
            connection.executemany(
                "INSERT INTO target (name, totals) VALUES (?, ?) "
                "ON CONFLICT DO UPDATE SET totals = excluded.totals",
                [(name, msgspec.json.encode(self.targets[name])) for name in self._changed],
            )
            self._changed.clear()
