"""One target's deliveries on disk: what its actor takes, and how it settles them.

Taking changes nothing; a delivery stays where it is until a transaction settles it. Among rows
with the same order key only the earliest has a due time, and settling it passes the turn on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from eventd.core.model import Delivery
from eventd.core.retry import Pauses
from eventd.store.sqlite.batches import Batches, decode_items, encode
from eventd.store.sqlite.database import Database, Transaction

UNKEYED = b""
"""The order key of a row that was put here by someone other than the target's actor, which alone
knows its ordering. It has no due time until the actor has given it its real key, or none."""

_ROW = "batch, item, attempts, born_ms, order_key, error"
_CHUNK_ROWS = 500


class TargetState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What must outlive a restart, besides the deliveries."""

    paused_ms: int | None = None
    pauses: Pauses = ()
    catch_up_rate: float | None = None
    down_since_ms: int | None = None
    last_error: str | None = None
    order_path: str | None = None  # What the rows' order keys were made from.


class Row(NamedTuple):
    batch: int
    item: int
    attempts: int
    born_ms: int
    order_key: bytes | None
    error: str


class Retry(NamedTuple):
    delivery: Delivery
    due_ms: int
    hold_ms: int


@dataclass(slots=True)
class Settlement:
    delivered: list[Delivery] = field(default_factory=list)
    retries: list[Retry] = field(default_factory=list)
    dropped: list[Delivery] = field(default_factory=list)
    size_bytes: int = 0  # Of their events, which stay in memory until it commits.


def states_of_targets(database: Database) -> dict[str, TargetState]:
    rows = database.read("SELECT name, state FROM target WHERE state IS NOT NULL")
    with database.decoding():
        return {name: msgspec.json.decode(state, type=TargetState) for name, state in rows}


def record_outcomes(
    transaction: Transaction, outcomes: Iterable[tuple[int, int, str, int, str, int]]
) -> None:
    transaction.executemany("REPLACE INTO outcome VALUES (?, ?, ?, ?, ?, ?)", outcomes)


def loosen(transaction: Transaction, batches: Iterable[int]) -> None:
    """Have the sweep look again at old batches that just lost a reference."""
    history_from_seq = transaction.tally.counters.history_from_seq
    if old := {(seq,) for seq in batches if seq < history_from_seq}:
        transaction.executemany("INSERT OR IGNORE INTO loose VALUES (?)", old)
        transaction.tally.has_loose = True


class TargetQueue:
    def __init__(self, database: Database, batches: Batches, target: str) -> None:
        self.target = target
        self._database = database
        self._batches = batches

    @property
    def backlog(self) -> int:
        return self._database.tally.targets[self.target].backlog

    def state(self) -> TargetState:
        rows = self._database.read("SELECT state FROM target WHERE name = ?", (self.target,))
        with self._database.decoding():
            return msgspec.json.decode((rows and rows[0][0]) or b"{}", type=TargetState)

    def save_state(self, transaction: Transaction, state: TargetState) -> None:
        transaction.execute(
            "INSERT INTO target (name, state) VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET state = excluded.state",
            (self.target, msgspec.json.encode(state)),
        )

    def take_pending(self, after_batch: int) -> list[Delivery]:
        """The next batch's worth, in commit order."""
        for seq, items in self._database.read(
            "SELECT batch, items FROM pending WHERE target = ? AND batch > ? ORDER BY 1 LIMIT 1",
            (self.target, after_batch),
        ):
            with self._database.decoding():
                return self._batches.load(seq).deliveries(decode_items(items))
        return []

    def due_rows(self, own_policy: bool, now_ms: int, limit: int) -> list[Row]:
        return self._rows(
            "retry_by_due", "own_policy = ? AND due_ms <= ?", "due_ms", limit, own_policy, now_ms
        )

    def probe_rows(self, now_ms: int, limit: int) -> list[Row]:
        """Those next in turn, due or not."""
        where = "own_policy = 0 AND due_ms IS NOT NULL AND hold_ms <= ?"
        return self._rows("retry_by_due", where, "due_ms", limit, now_ms)

    def oldest_rows(self, own_policy: bool, limit: int) -> list[Row]:
        return self._rows("retry_by_age", "own_policy = ?", "born_ms", limit, own_policy)

    def unkeyed_rows(self, limit: int) -> list[Row]:
        return self._rows("retry_by_key", "order_key = ?", "batch, item", limit, UNKEYED)

    def load(self, row: Row) -> Delivery:
        with self._database.decoding():
            (delivery,) = self._batches.load(row.batch).deliveries((row.item,))
        delivery.attempts, delivery.born_ms = row.attempts, row.born_ms
        delivery.order_key, delivery.last_error = row.order_key, row.error
        delivery.in_retry_table = True
        return delivery

    def next_due_ms(self, own_policy: bool, after_ms: int) -> int | None:
        due_ms: int | None = self._database.read(
            "SELECT min(due_ms) FROM retry WHERE target = ? AND own_policy = ? AND due_ms > ?",
            (self.target, own_policy, after_ms),
        )[0][0]
        return due_ms

    def oldest_born_ms(self) -> int | None:
        times = [row.born_ms for own in (False, True) for row in self.oldest_rows(own, 1)]
        times += [
            at_ms
            for (at_ms,) in self._database.read(
                "SELECT at_ms FROM batch WHERE first_seq = "
                "(SELECT min(batch) FROM pending WHERE target = ?)",
                (self.target,),
            )
        ]
        return min(times, default=None)

    def settle(self, transaction: Transaction, settlement: Settlement, now_ms: int) -> None:
        totals = transaction.tally.totals(self.target)
        totals.delivered += self.remove(transaction, settlement.delivered, now_ms)
        # Only a row can have failed before, or been redriven.
        if outcomes := [
            (d.batch, d.item, "delivered", d.attempts + 1, d.last_error, now_ms)
            for d in settlement.delivered
            if d.in_retry_table and d.last_error
        ]:
            record_outcomes(transaction, outcomes)
        if dropped := settlement.dropped:
            totals.dropped += self.remove(transaction, dropped, now_ms)
            reason = "dropped as the oldest past max_backlog"
            record_outcomes(
                transaction,
                [(d.batch, d.item, "dropped", d.attempts, reason, now_ms) for d in dropped],
            )
        if retries := settlement.retries:
            totals.retried += len(retries)
            self._remove_pending(transaction, [retry.delivery for retry in retries])
            self._put_rows(transaction, retries, now_ms)
            self._pass_turns(transaction, [retry.delivery for retry in retries], now_ms)

    def remove(self, transaction: Transaction, deliveries: Sequence[Delivery], now_ms: int) -> int:
        """Take deliveries out of the backlog, and say how many were still in it."""
        removed = self._remove_pending(transaction, deliveries)
        if rows := [d for d in deliveries if d.in_retry_table]:
            removed += transaction.executemany(
                "DELETE FROM retry WHERE batch = ? AND item = ?", [(d.batch, d.item) for d in rows]
            ).rowcount
            self._pass_turns(transaction, rows, now_ms)
            loosen(transaction, (d.batch for d in rows))
        transaction.tally.targets[self.target].backlog -= removed
        return removed

    def line_up(
        self, transaction: Transaction, deliveries: Sequence[Delivery], now_ms: int
    ) -> None:
        """Make each a row under its `order_key`, behind any earlier one with that key."""
        self._remove_pending(transaction, deliveries)
        transaction.executemany(
            "INSERT INTO retry VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6, 0, ?7, '', NULL) "
            "ON CONFLICT DO UPDATE SET due_ms = max(?6, hold_ms), order_key = ?7",
            [
                (
                    *(d.batch, d.item, self.target, d.route.has_own_policy, d.born_ms),
                    *(now_ms if d.order_key is None else None, d.order_key),
                )
                for d in deliveries
            ],
        )
        # A redriven event may be older than the one whose turn it was.
        transaction.executemany(
            "UPDATE retry SET due_ms = NULL WHERE (batch, item) = (SELECT batch, item FROM retry "
            "WHERE target = ? AND order_key = ? AND (batch, item) > (?, ?) ORDER BY 1, 2 LIMIT 1)",
            [
                (self.target, d.order_key, d.batch, d.item)
                for d in deliveries
                if d.in_retry_table and d.order_key
            ],
        )
        self._pass_turns(transaction, deliveries, now_ms)

    def forget_keys(
        self, transaction: Transaction, after: tuple[int, int]
    ) -> tuple[int, int] | None:
        """Mark a chunk of rows as unkeyed. Returns where to go on from, or None at the end."""
        rows = transaction.execute(
            "SELECT batch, item, target FROM retry WHERE (batch, item) > (?, ?) "
            "ORDER BY 1, 2 LIMIT ?",
            (*after, _CHUNK_ROWS),
        ).fetchall()
        transaction.executemany(
            "UPDATE retry SET order_key = ?, due_ms = NULL, hold_ms = 0 "  # As at any edit.
            "WHERE batch = ? AND item = ?",
            [(UNKEYED, batch, item) for batch, item, target in rows if target == self.target],
        )
        return rows[-1][:2] if rows else None

    def hasten(self, transaction: Transaction, now_ms: int, *, everything: bool) -> bool:
        """Bring a chunk of retries forward to now, and say whether there may be more.

        Short of `everything`, Retry-After is respected and routes' own policies are left alone.
        """
        hurried = transaction.execute(
            "UPDATE retry SET due_ms = max(?2, hold_ms * ?3), hold_ms = hold_ms * ?3 "
            "WHERE (batch, item) IN (SELECT batch, item FROM retry INDEXED BY retry_by_due "
            "WHERE target = ?1 AND own_policy IN (0, NOT ?3) AND due_ms > ?2 "
            "AND due_ms > hold_ms * ?3 LIMIT ?4)",
            (self.target, now_ms, not everything, _CHUNK_ROWS),
        )
        return hurried.rowcount == _CHUNK_ROWS

    def _rows(self, index: str, where: str, order: str, limit: int, *values: object) -> list[Row]:
        sql = (
            f"SELECT {_ROW} FROM retry INDEXED BY {index} "
            f"WHERE target = ? AND {where} ORDER BY {order} LIMIT ?"
        )
        return list(map(Row._make, self._database.read(sql, (self.target, *values, limit))))

    def _remove_pending(self, transaction: Transaction, deliveries: Iterable[Delivery]) -> int:
        by_batch: defaultdict[int, set[int]] = defaultdict(set)
        for delivery in deliveries:
            if not delivery.in_retry_table:
                by_batch[delivery.batch].add(delivery.item)
        loosen(transaction, by_batch)
        return sum(self._remove_items(transaction, *pair) for pair in by_batch.items())

    def _remove_items(self, transaction: Transaction, seq: int, items: Collection[int]) -> int:
        where, key = "WHERE target = ? AND batch = ?", (self.target, seq)
        whole = transaction.execute(
            f"DELETE FROM pending {where} AND items = ?", (*key, encode(sorted(items)))
        )
        if whole.rowcount:
            return len(items)
        row = transaction.execute(f"SELECT items FROM pending {where}", key).fetchone()
        before = decode_items(row[0]) if row else []
        left = [item for item in before if item not in items]
        if left:
            transaction.execute(
                f"UPDATE pending SET count = ?, items = ? {where}", (len(left), encode(left), *key)
            )
        else:
            transaction.execute(f"DELETE FROM pending {where}", key)
        return len(before) - len(left)

    def _put_rows(self, transaction: Transaction, retries: Sequence[Retry], now_ms: int) -> None:
        # A row that lost its turn or its key while it was in flight does not get them back.
        transaction.executemany(
            "INSERT INTO retry VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?) ON CONFLICT DO UPDATE "
            "SET due_ms = iif(due_ms IS NULL, NULL, excluded.due_ms), hold_ms = excluded.hold_ms, "
            "attempts = excluded.attempts, error = excluded.error, tried_ms = excluded.tried_ms",
            [
                (
                    *(d.batch, d.item, self.target, d.route.has_own_policy, d.attempts, d.born_ms),
                    *(due_ms, hold_ms, d.last_error, now_ms),
                )
                for d, due_ms, hold_ms in retries
            ],
        )

    def _pass_turns(self, transaction: Transaction, rows: Iterable[Delivery], now_ms: int) -> None:
        if keys := {delivery.order_key for delivery in rows if delivery.order_key}:
            transaction.executemany(
                "UPDATE retry SET due_ms = max(?, hold_ms) WHERE due_ms IS NULL "
                "AND (batch, item) = (SELECT batch, item FROM retry WHERE target = ? "
                "AND order_key = ? ORDER BY 1, 2 LIMIT 1)",
                [(now_ms, self.target, key) for key in keys],
            )
