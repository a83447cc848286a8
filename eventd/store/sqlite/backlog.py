"""The queries on one target's deliveries. None of them yields to other work."""

from eventd.store.arrivals import PendingRow
from eventd.store.deliveries import Lane
from eventd.store.pages import Row
from eventd.store.sqlite.batches import decode_items
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.schema import LANE
from eventd.store.sqlite.settle import UNKEYED


class SqliteBacklog:
    def __init__(self, database: Database, target: str, last_seq: int = 2**62) -> None:
        self._database = database
        self._target = target
        self._last_seq = last_seq

    async def pending(self, low: int, high: int, count: int, *, newest: bool) -> list[PendingRow]:
        sql = "SELECT batch, items FROM pending WHERE target = ? AND batch BETWEEN ? AND ? "
        sql += "ORDER BY batch DESC LIMIT ?" if newest else "ORDER BY batch LIMIT ?"
        rows = self._database.read(sql, (self._target, low, min(high, self._last_seq), count))
        try:
            return [(seq, decode_items(packed)) for seq, packed in rows]
        except (ValueError, TypeError) as error:
            self._database.fail(error)

    async def has_rows(self) -> bool:
        sql = "SELECT 1 FROM retry INDEXED BY retry_by_age WHERE target = ? LIMIT 1"
        return bool(self._database.read(sql, (self._target,)))

    async def due(self, lane: Lane, now_ms: int, count: int) -> list[Row]:
        where = f"{LANE} = ? AND due_ms <= ?"
        return self._rows("retry_by_due", where, "due_ms", int(lane), now_ms, count)

    async def next_due_ms(self, lane: Lane, after_ms: int) -> int | None:
        due_ms: int | None = self._database.read(
            "SELECT min(due_ms) FROM retry INDEXED BY retry_by_due "
            f"WHERE target = ? AND {LANE} = ? AND due_ms > ?",
            (self._target, int(lane), after_ms),
        )[0][0]
        return due_ms

    async def unkeyed(self, count: int) -> list[Row]:
        return self._rows("retry_by_key", "order_key = ?", "batch, item", UNKEYED, count)

    async def unheld(self, lane: Lane, now_ms: int, count: int, *, newest: bool) -> list[Row]:
        where = f"{LANE} = ? AND due_ms IS NOT NULL AND hold_ms <= ?"
        order = "due_ms DESC, batch DESC, item DESC" if newest else "due_ms"
        return self._rows("retry_by_due", where, order, int(lane), now_ms, count)

    async def oldest(self, own_policy: bool, count: int) -> list[Row]:
        return self._rows("retry_by_age", "own_policy = ?", "born_ms", own_policy, count)

    async def accepted_ms(self, seq: int) -> int | None:
        rows = self._database.read("SELECT at_ms FROM batch WHERE first_seq = ?", (seq,))
        return rows[0][0] if rows else None

    async def size(self) -> int:
        return self._database.counts.backlog(self._target)

    def _rows(self, index: str, where: str, order: str, *values: object) -> list[Row]:
        rows = self._database.read(
            "SELECT batch, item, attempts, born_ms, order_key, error "
            f"FROM retry INDEXED BY {index} WHERE target = ? AND {where} ORDER BY {order} LIMIT ?",
            (self._target, *values),
        )
        return list(map(Row._make, rows))
