"""Archived events: kept apart from history, a row each, and selected by their own time."""

from collections.abc import Iterable

from eventd.core.batch import SLOT_BITS
from eventd.core.envelope import event_time_ms
from eventd.core.model import Delivery
from eventd.store.sqlite.database import Database, Transaction

_DELETE_ROWS = 200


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
    deleted = transaction.execute(
        "DELETE FROM archived WHERE rowid IN "
        "(SELECT rowid FROM archived WHERE archive = ? AND at_ms <= ? LIMIT ?)",
        (archive, until_ms, _DELETE_ROWS),
    )
    return deleted.rowcount == _DELETE_ROWS


def oldest_ms(database: Database, archive: str) -> int | None:
    sql = "SELECT min(at_ms) FROM archived WHERE archive = ?"
    at_ms: int | None = database.read(sql, (archive,))[0][0]
    return at_ms
