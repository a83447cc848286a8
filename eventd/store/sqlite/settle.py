"""The steps that change one target's deliveries.

Fresh deliveries share a `pending` row with the rest of their batch; rows are in `retry`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from eventd.core.model import Delivery, Position, Retry
from eventd.store.deliveries import Results
from eventd.store.sqlite.batches import decode_items, encode
from eventd.store.sqlite.database import Transaction
from eventd.store.sqlite.schema import LANE
from eventd.store.sqlite.sweep import mark_for_pruning

UNKEYED = b""
"""The order key of a row that was put here by someone other than the target's actor, which alone
knows its ordering. It has no due time until the actor has given it its real key, or none."""

CHUNK_ROWS = 500
AgeCursor = tuple[int, int, int, int]
BEFORE_ALL_ROWS: AgeCursor = (-1, 0, 0, 0)


def settle(
    transaction: Transaction, target: str, results: Results, error_length: int | None
) -> None:
    now_ms, totals = results.now_ms, transaction.counts.totals(target)
    # Only a row can have failed before. If it has gone, this success was already settled.
    if failed_before := [d for d in results.delivered if d.has_own_row and d.last_error]:
        transaction.executemany(
            "REPLACE INTO outcome SELECT batch, item, 'delivered', ?, error, ? FROM retry "
            "WHERE batch = ? AND item = ?",
            [(d.attempts + 1, now_ms, d.batch, d.item) for d in failed_before],
        )
    totals.delivered += remove(transaction, target, results.delivered, now_ms)
    if dropped := results.dropped:
        totals.dropped += remove(transaction, target, dropped, now_ms)
        reason = results.dropped_reason
        record_outcomes(
            transaction,
            [(d.batch, d.item, "dropped", d.attempts, reason, now_ms) for d in dropped],
        )
    if results.retries:
        deliveries = [retry.delivery for retry in results.retries]
        waiting = _prepare_rows(transaction, target, deliveries)
        retries = [retry for retry in results.retries if retry.delivery.position in waiting]
        totals.retried += sum([retry.was_attempted for retry in retries])
        _save_retries(transaction, target, retries, now_ms, error_length)
        _unblock_next(transaction, target, deliveries, now_ms)
    if results.keyed:
        waiting = _prepare_rows(transaction, target, results.keyed)
        keyed = [delivery for delivery in results.keyed if delivery.position in waiting]
        _assign_order_keys(transaction, target, keyed, now_ms)


def record_outcomes(
    transaction: Transaction, outcomes: Iterable[tuple[int, int, str, int, str, int]]
) -> None:
    transaction.executemany("REPLACE INTO outcome VALUES (?, ?, ?, ?, ?, ?)", outcomes)


def remove(
    transaction: Transaction, target: str, deliveries: Sequence[Delivery], now_ms: int
) -> int:
    """Take deliveries out of the backlog, and say how many were still in it."""
    removed = sum(map(len, _remove_fresh(transaction, target, deliveries).values()))
    if rows := [d for d in deliveries if d.has_own_row]:
        removed += transaction.executemany(
            "DELETE FROM retry WHERE batch = ? AND item = ?", [(d.batch, d.item) for d in rows]
        ).rowcount
        _unblock_next(transaction, target, rows, now_ms)
        mark_for_pruning(transaction, (d.batch for d in rows))
    transaction.counts.add_backlog(target, -removed)
    return removed


def forget_order_keys(transaction: Transaction, target: str, after: AgeCursor) -> AgeCursor | None:
    """Make a chunk of rows unkeyed. Returns where to go on from, or None at the end."""
    rows: list[AgeCursor] = transaction.execute(
        "SELECT own_policy, born_ms, batch, item FROM retry INDEXED BY retry_by_age "
        "WHERE target = ? AND (own_policy, born_ms, batch, item) > (?, ?, ?, ?) "
        "ORDER BY 1, 2, 3, 4 LIMIT ?",
        (target, *after, CHUNK_ROWS),
    ).fetchall()
    transaction.executemany(  # Editing a target cancels Retry-After waits.
        "UPDATE retry SET order_key = ?, due_ms = NULL, hold_ms = 0 WHERE batch = ? AND item = ?",
        [(UNKEYED, batch, item) for _, _, batch, item in rows],
    )
    return rows[-1] if len(rows) == CHUNK_ROWS else None


def make_retries_due(
    transaction: Transaction, target: str, now_ms: int, *, everything: bool
) -> bool:
    """Bring a chunk of rows forward to now, and say whether there may be more."""
    changed = transaction.execute(
        "UPDATE retry SET due_ms = max(?2, hold_ms * ?3), hold_ms = hold_ms * ?3 "
        "WHERE (batch, item) IN (SELECT batch, item FROM retry INDEXED BY retry_by_due "
        f"WHERE target = ?1 AND {LANE} IN (0, 1, 2 - ?3) AND due_ms > ?2 "
        "AND due_ms > hold_ms * ?3 LIMIT ?4)",
        (target, now_ms, not everything, CHUNK_ROWS),
    )
    return changed.rowcount == CHUNK_ROWS


def _assign_order_keys(
    transaction: Transaction, target: str, deliveries: Sequence[Delivery], now_ms: int
) -> None:
    """Make each a row under its `order_key`, behind any earlier one with that key."""
    transaction.executemany(
        "INSERT INTO retry VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6, 0, ?7, '', NULL) "
        "ON CONFLICT (batch, item) DO UPDATE SET due_ms = max(?6, hold_ms), order_key = ?7",
        [
            (
                *(d.batch, d.item, target, d.route.has_own_policy, d.age_start_ms),
                *(now_ms if d.order_key is None else None, d.order_key),
            )
            for d in deliveries
        ],
    )
    # A redriven event may be older than the row that was due, which must then wait again.
    transaction.executemany(
        "UPDATE retry SET due_ms = NULL WHERE (batch, item) = (SELECT batch, item FROM retry "
        "WHERE target = ? AND order_key = ? AND (batch, item) > (?, ?) ORDER BY 1, 2 LIMIT 1)",
        [(target, d.order_key, *d.position) for d in deliveries if d.has_own_row and d.order_key],
    )
    _unblock_next(transaction, target, deliveries, now_ms)


def _prepare_rows(
    transaction: Transaction, target: str, deliveries: Sequence[Delivery]
) -> set[Position]:
    """Remove the fresh ones, which the caller must then store as rows. Returns all still waiting.

    A row for one that has already ended would be in no count, and might outlive its event's body.
    """
    fresh = _remove_fresh(transaction, target, deliveries)
    waiting = {(seq, item) for seq, items in fresh.items() for item in items}
    sql = "SELECT batch, item FROM retry WHERE batch = ? AND item = ? AND target = ?"
    for position in {delivery.position for delivery in deliveries} - waiting:
        waiting.update(transaction.execute(sql, (*position, target)))
    return waiting


def _remove_fresh(
    transaction: Transaction, target: str, deliveries: Iterable[Delivery]
) -> dict[int, list[int]]:
    """Returns the items that were still there, by batch."""
    by_batch: defaultdict[int, list[int]] = defaultdict(list)
    for delivery in deliveries:
        if not delivery.has_own_row:
            by_batch[delivery.batch].append(delivery.item)
    mark_for_pruning(transaction, by_batch)
    return {seq: _remove_items(transaction, (target, seq), by_batch[seq]) for seq in by_batch}


def _remove_items(transaction: Transaction, key: tuple[str, int], items: list[int]) -> list[int]:
    where = "WHERE target = ? AND batch = ?"
    items.sort()
    whole = transaction.execute(f"DELETE FROM pending {where} AND items = ?", (*key, encode(items)))
    if whole.rowcount:
        return items
    row = transaction.execute(f"SELECT items FROM pending {where}", key).fetchone()
    before = decode_items(row[0]) if row else []
    ended = set(items)
    left = [item for item in before if item not in ended]
    if left:
        transaction.execute(
            f"UPDATE pending SET count = ?, items = ? {where}", (len(left), encode(left), *key)
        )
    else:
        transaction.execute(f"DELETE FROM pending {where}", key)
    return list(ended.intersection(before))


def _save_retries(
    transaction: Transaction,
    target: str,
    retries: Sequence[Retry],
    now_ms: int,
    error_length: int | None,
) -> None:
    # A row that was blocked or made unkeyed while it was in flight stays so.
    transaction.executemany(
        "INSERT INTO retry VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?) "
        "ON CONFLICT (batch, item) DO UPDATE "
        "SET due_ms = iif(due_ms IS NULL, NULL, excluded.due_ms), hold_ms = excluded.hold_ms, "
        "own_policy = excluded.own_policy, attempts = excluded.attempts, error = excluded.error, "
        "tried_ms = coalesce(excluded.tried_ms, tried_ms)",
        [
            (
                *(d.batch, d.item, target, d.route.has_own_policy, attempts, d.age_start_ms),
                *(due_ms, hold_ms, error[:error_length], now_ms if was_attempted else None),
            )
            for d, attempts, error, due_ms, hold_ms, was_attempted in retries
        ],
    )


def _unblock_next(
    transaction: Transaction, target: str, rows: Iterable[Delivery], now_ms: int
) -> None:
    if keys := {delivery.order_key for delivery in rows if delivery.order_key}:
        transaction.executemany(
            "UPDATE retry SET due_ms = max(?, hold_ms) WHERE due_ms IS NULL "
            "AND (batch, item) = (SELECT batch, item FROM retry WHERE target = ? "
            "AND order_key = ? ORDER BY 1, 2 LIMIT 1)",
            [(now_ms, target, key) for key in keys],
        )
