"""Giving disk back: old history, expired keys, and whatever no delivery refers to any more."""

from collections.abc import Iterable
from dataclasses import dataclass

from eventd.core.batch import SLOT_BITS
from eventd.store.sqlite import attempts, batches
from eventd.store.sqlite.database import Database, Transaction

# A chunk stops at whichever comes first, which keeps it to a few milliseconds.
CHUNK_BATCHES = 128
CHUNK_BYTES = 2 * 1024**2
CHUNK_KEYS = 500
VACUUM_PAGES = 256


@dataclass(frozen=True)
class HistoryLimits:
    until_ms: int  # History up to this time has expired.
    max_bytes: int


def mark_for_pruning(transaction: Transaction, seqs: Iterable[int]) -> None:
    """Have the sweep look again at batches older than history that just lost a reference."""
    history_from_seq = transaction.counts.counters.history_from_seq
    if old := {(seq,) for seq in seqs if seq < history_from_seq}:
        transaction.executemany("INSERT OR IGNORE INTO loose VALUES (?)", old)
        transaction.counts.has_loose = True


def sweep_chunk(transaction: Transaction, database: Database, limits: HistoryLimits) -> bool:
    """Release loose batches, then history past its limits. Says whether any batch was looked at."""
    counters = transaction.counts.counters
    budget_bytes = CHUNK_BYTES
    loose = transaction.execute("SELECT batch FROM loose LIMIT ?", (CHUNK_BATCHES,)).fetchall()
    transaction.counts.has_loose = bool(loose)
    for (seq,) in loose:
        transaction.execute("DELETE FROM loose WHERE batch = ?", (seq,))
        budget_bytes -= _release(transaction, database, seq)
        if budget_bytes <= 0:
            return True
    history = transaction.execute(
        "SELECT first_seq, count, at_ms, bytes FROM batch WHERE first_seq >= ? ORDER BY 1 LIMIT ?",
        (counters.history_from_seq, CHUNK_BATCHES),
    ).fetchall()
    worked = bool(loose)
    for seq, count, at_ms, size_bytes in history:
        within_limits = at_ms > limits.until_ms and counters.history_bytes <= limits.max_bytes
        if within_limits or budget_bytes <= 0:
            break
        counters.history_from_seq = seq + count
        counters.history_bytes -= size_bytes
        budget_bytes -= _release(transaction, database, seq)
        worked = True
    return worked


def expire_keys(transaction: Transaction, through_ms: int) -> bool:
    """Delete a chunk of expired dedup keys, and say whether there may be more."""
    deleted = transaction.execute(
        "DELETE FROM dedup WHERE key IN (SELECT key FROM dedup WHERE expires_ms <= ? LIMIT ?)",
        (through_ms, CHUNK_KEYS),
    )
    return deleted.rowcount == CHUNK_KEYS


def shrink_file(transaction: Transaction) -> None:
    for _ in range(VACUUM_PAGES):  # Python's driver steps this pragma once, which frees one page.
        transaction.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _release(transaction: Transaction, database: Database, seq: int) -> int:
    """Delete a batch that nothing refers to, or rewrite a sparse one. Returns the bytes touched."""
    row = transaction.execute(
        "SELECT kept, bytes FROM batch WHERE first_seq = ?", (seq,)
    ).fetchone()
    if row is None:  # A forward's attempt is logged after its commit, and may outlive its batch.
        attempts.delete(transaction, seq)
        return 0
    kept, size_bytes = row
    items = [
        item
        for (item,) in transaction.execute(
            "SELECT item FROM retry WHERE batch = ?1 UNION ALL "
            "SELECT item FROM dead WHERE batch = ?1",
            (seq,),
        )
    ]
    for (packed,) in transaction.execute("SELECT items FROM pending WHERE batch = ?", (seq,)):
        items += batches.decode_items(packed)
    needed = {item >> SLOT_BITS for item in items}
    if len(needed) > kept // 2:  # Halving each time keeps all the rewriting linear.
        return 64 * len(items)
    if not needed:
        transaction.execute("DELETE FROM batch WHERE first_seq = ?", (seq,))
        transaction.execute("DELETE FROM body WHERE first_seq = ?", (seq,))
        transaction.execute("DELETE FROM outcome WHERE batch = ?", (seq,))
        attempts.delete(transaction, seq)
    else:
        rows = transaction.execute(batches.LOAD_SQL, (seq,)).fetchall()
        sparse = batches.decode_batch(database, seq, rows).keeping(needed)
        # SQLite merges pages only on a delete: overwritten, each remnant would keep a whole page.
        transaction.execute("DELETE FROM body WHERE first_seq = ?", (seq,))
        transaction.execute(
            "UPDATE batch SET kept = ?, bytes = ? WHERE first_seq = ?",
            (len(needed), batches.write_body(transaction, sparse), seq),
        )
        attempts.trim(transaction, seq, needed)
    return int(size_bytes)
