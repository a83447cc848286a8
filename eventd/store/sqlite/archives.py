"""Archived events: kept apart from history, a row each, and selected by their own time."""

from collections.abc import Iterable

from eventd.core.batch import SLOT_BITS
from eventd.core.envelope import event_time_ms
from eventd.core.model import Delivery
from eventd.store.sqlite.database import Database, Transaction

_DELETE_ROWS = 200
_PAGE_BYTES = 1024**2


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


class Archives:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def size(self, archive: str) -> tuple[int, int]:
        """Its events and their bytes."""
        sql = "SELECT count(*), coalesce(sum(bytes), 0) FROM archived WHERE archive = ?"
        count, size_bytes = (await self._database.read_slowly(sql, (archive,)))[0]
        return count, size_bytes

    async def count(self, archive: str, since_ms: int, until_ms: int) -> int:
        sql = "SELECT count(*) FROM archived WHERE archive = ? AND time_ms BETWEEN ? AND ?"
        return int((await self._database.read_slowly(sql, (archive, since_ms, until_ms)))[0][0])

    def oldest_ms(self, archive: str) -> int | None:
        sql = "SELECT min(at_ms) FROM archived WHERE archive = ?"
        at_ms: int | None = self._database.read(sql, (archive,))[0][0]
        return at_ms

    def page(
        self, archive: str, after: tuple[int, int], until_ms: int, limit: int
    ) -> list[tuple[int, int, bytes]]:
        """Time, sequence number and body of the events after a time and sequence number."""
        page, size_bytes = [], 0
        for rowid, time_ms, seq in self._database.read(
            "SELECT rowid, time_ms, seq FROM archived WHERE archive = ? "
            "AND (time_ms, seq) > (?, ?) AND time_ms <= ? ORDER BY time_ms, seq LIMIT ?",
            (archive, *after, until_ms, limit),
        ):
            for (body,) in self._database.read(
                "SELECT event FROM archived WHERE rowid = ?", (rowid,)
            ):
                page.append((time_ms, seq, body))
                size_bytes += len(body)
            if size_bytes > _PAGE_BYTES:
                break
        return page
