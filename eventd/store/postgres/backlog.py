"""The queries on one shard's deliveries."""

from functools import partial

import msgspec

from eventd.store.arrivals import PendingRow
from eventd.store.deliveries import Lane, Shard
from eventd.store.pages import Row
from eventd.store.postgres.database import Database

_decode_items = msgspec.json.Decoder(list[int]).decode
_OF_SHARD = "WHERE target = $1 AND shard = $2"


class PostgresBacklog:
    """It sees new deliveries only up to `last_seq`, so no later commit can add one before them."""

    def __init__(self, database: Database, shard: Shard, last_seq: int) -> None:
        self._read = partial(database.read, is_backlog=True)
        self._shard = shard
        self._last_seq = last_seq

    async def pending(self, low: int, high: int, count: int, *, newest: bool) -> list[PendingRow]:
        rows = await self._read(
            f"SELECT pos, array_to_json(items)::text FROM pending {_OF_SHARD} "
            f"AND pos BETWEEN $3 AND $4 ORDER BY pos {'DESC' if newest else ''} LIMIT $5",
            *(*self._shard, low, min(high, self._last_seq), count),
        )
        return [(seq, _decode_items(items)) for seq, items in rows]

    async def has_rows(self) -> bool:
        """In the order of an index, or the planner may hope to find one sooner by a scan."""
        sql = f"SELECT 1 FROM retry {_OF_SHARD} ORDER BY own_policy, born_ms LIMIT 1"
        return bool(await self._read(sql, *self._shard))

    async def due(self, lane: Lane, now_ms: int, count: int) -> list[Row]:
        return await self._rows(
            "lane = $4 AND due_ms <= $5", "due_ms, pos, item", count, lane, now_ms
        )

    async def next_due_ms(self, lane: Lane, after_ms: int) -> int | None:
        rows = await self._read(
            f"SELECT due_ms FROM retry {_OF_SHARD} AND lane = $3 AND due_ms > $4 "
            "ORDER BY due_ms LIMIT 1",
            *(*self._shard, lane, after_ms),
        )
        return rows[0][0] if rows else None

    async def unkeyed(self, count: int) -> list[Row]:
        where = "order_key = '' AND pos + 0 <= $4"
        return await self._rows(where, "pos + 0, item", count, self._last_seq)

    async def unheld(self, lane: Lane, now_ms: int, count: int, *, newest: bool) -> list[Row]:
        where = "lane = $4 AND due_ms IS NOT NULL AND hold_ms <= $5"
        order = "due_ms DESC, pos DESC, item DESC" if newest else "due_ms, pos, item"
        return await self._rows(where, order, count, lane, now_ms)

    async def oldest(self, own_policy: bool, count: int) -> list[Row]:
        return await self._rows("own_policy = $4", "born_ms, pos, item", count, own_policy)

    async def accepted_ms(self, seq: int) -> int | None:
        rows = await self._read("SELECT at_ms FROM batch WHERE pos = $1", seq)
        return rows[0][0] if rows else None

    async def size(self) -> int:
        sql = "SELECT backlog FROM tallies(ARRAY[$1]) WHERE shard = $2"
        rows = await self._read(sql, *self._shard)
        return rows[0][0] if rows else 0

    async def _rows(self, where: str, order: str, count: int, *values: object) -> list[Row]:
        rows = await self._read(
            "SELECT pos, item, attempts, born_ms, decode(order_key, 'hex'), error "
            f"FROM retry {_OF_SHARD} AND {where} ORDER BY {order} LIMIT $3",
            *(*self._shard, count, *values),
        )
        return list(map(Row._make, rows))
