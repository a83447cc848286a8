"""Archived events: kept apart from history, a row each, and selected by their own time."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from eventd.core.batch import SLOT_BITS
from eventd.core.envelope import event_time_ms
from eventd.core.model import Delivery
from eventd.store.sqlite.database import Database, Transaction

_DELETE_ROWS = 200
_DELETE_BYTES = 8 * 1024**2


def append(transaction: Transaction, archive: str, deliveries: Iterable[Delivery]) -> None:
    """Archiving an event twice keeps it once."""
    transaction.executemany(
        "INSERT OR IGNORE INTO archived VALUES (?, ?, ?, ?, ?, ?)",
        [
            (
                *(archive, event_time_ms(d.event, d.accepted_ms), d.batch + (d.item >> SLOT_BITS)),
                *(d.accepted_ms, len(d.event), d.event),
            )
            for d in deliveries
        ],
    )


def expire(transaction: Transaction, archive: str, until_ms: int) -> bool:
    """Delete a chunk of what was archived up to a time, and say whether there may be more."""
    rows = transaction.execute(
        "SELECT rowid, bytes FROM archived WHERE archive = ? AND at_ms <= ? LIMIT ?",
        (archive, until_ms, _DELETE_ROWS),
    ).fetchall()
    count = 1 + bisect_left(list(accumulate([size for _, size in rows])), _DELETE_BYTES)
    transaction.executemany("DELETE FROM archived WHERE rowid = ?", [x[:1] for x in rows[:count]])
    return count < len(rows) or len(rows) == _DELETE_ROWS


def oldest_ms(database: Database, archive: str) -> int | None:
    sql = "SELECT min(at_ms) FROM archived WHERE archive = ?"
    at_ms: int | None = database.read(sql, (archive,))[0][0]
    return at_ms
