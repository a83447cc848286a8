"""Reading history and archives by time, and finding an event by its id."""

from itertools import islice

import msgspec

from eventd.core.batch import SLOT_BITS, Batch
from eventd.core.model import Route
from eventd.store import history
from eventd.store.events import (
    MAX_COPIES,
    Cursor,
    DeliveryTrace,
    EventPage,
    EventQuery,
    EventTrace,
    Extent,
    StoredEvent,
)
from eventd.store.history import PAGE_BYTES, PAGE_EVENTS
from eventd.store.postgres import bodies, schedules
from eventd.store.postgres.database import Database

_SCANNED_BATCHES = 20_000  # By one query of a trace.
_EARLIER = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
_STATES = """
    SELECT item, target, CASE WHEN attempts > 0 THEN 'retrying' ELSE 'pending' END, attempts, error,
        tried_ms, due_ms
    FROM retry WHERE pos = $1 AND item BETWEEN $2 AND $3
    UNION ALL SELECT item, target, 'dead', attempts, reason, dead_ms, NULL
    FROM dead WHERE pos = $1 AND item BETWEEN $2 AND $3
    UNION ALL SELECT item, NULL, state, attempts, error, at_ms, NULL
    FROM outcome WHERE pos = $1 AND item BETWEEN $2 AND $3
    UNION ALL SELECT item, target, 'pending', 0, NULL, NULL, NULL
    FROM pending, unnest(items) AS item WHERE pos + 0 = $1 AND item BETWEEN $2 AND $3
"""


async def search(database: Database, query: EventQuery, after: Cursor, last_seq: int) -> EventPage:
    """`last_seq` is the horizon's, past which a cursor might skip a commit."""
    if query.archive is not None:
        return await _archive_page(database, query, max(after, (query.since_ms, 0)))
    rows = await database.read(
        f"SELECT {bodies.COLUMNS} FROM ("
        f"  SELECT *, sum(bytes) {_EARLIER} AS earlier_bytes, sum(count) {_EARLIER} AS earlier"
        "  FROM ("
        "    SELECT * FROM batch WHERE pos + count > $1::bigint + 1 AND pos <= $2 AND pos >= ("
        "      SELECT greatest(mark('history_from'), max(pos)) FROM batch WHERE pos <= $1"
        "    ) ORDER BY pos LIMIT $3"
        "  ) AS following"
        ") AS sized WHERE earlier IS NULL OR earlier < $3 AND earlier_bytes <= $4",
        *(after[1], min(query.last_seq, last_seq), PAGE_EVENTS, PAGE_BYTES),
    )
    batches = [bodies.decode(database, row) for row in rows]
    return [event for batch in batches for event in history.events_in(batch, query, after[1])]


async def extent(database: Database, query: EventQuery, last_seq: int) -> Extent:
    times = (query.since_ms, query.until_ms)
    if query.archive is None:
        rows = await database.read(
            "SELECT min(pos), max(pos + count - 1), sum(count), sum(bytes) FROM batch WHERE "
            "pos >= (SELECT mark('history_from')) AND pos <= $3 AND at_ms BETWEEN $1 AND $2",
            *(*times, last_seq),
            is_slow=True,
        )
        first_seq, last, events, size_bytes = rows[0]
        return Extent((0, (first_seq or 1) - 1), last or 0, events or 0, size_bytes or 0)
    sql = "SELECT count(*), coalesce(sum(bytes), 0) FROM archived WHERE archive = $1"
    if query == EventQuery(archive=query.archive):  # One index has all that this needs.
        rows = await database.read(sql, query.archive, is_slow=True)
    else:
        sql += " AND time_ms BETWEEN $2 AND $3"
        rows = await database.read(sql, query.archive, *times, is_slow=True)
    return Extent((query.since_ms, 0), last_seq, *rows[0])


async def start_ms(database: Database) -> int | None:
    sql = "SELECT at_ms FROM batch WHERE pos >= (SELECT mark('history_from')) ORDER BY pos LIMIT 1"
    rows = await database.read(sql)
    return rows[0][0] if rows else None


async def trace(database: Database, wanted_id: str) -> list[EventTrace]:
    delayed = await schedules.delayed_with_id(database, wanted_id, MAX_COPIES)
    found, before = list(map(history.trace_delayed, delayed)), 2**63 - 1
    while before is not None and len(found) < MAX_COPIES:
        ((before, seqs),) = await database.read(
            "SELECT min(pos), jsonb_agg(pos) FILTER (WHERE position($2 IN id_hashes) > 0) FROM ("
            "SELECT pos, id_hashes FROM batch WHERE pos < $1 ORDER BY pos DESC LIMIT $3) AS newest",
            *(before, history.needle_for(wanted_id), _SCANNED_BATCHES),
            is_slow=True,
        )
        for seq in msgspec.json.decode(seqs or b"[]"):
            if len(found) < MAX_COPIES:
                found += await _trace_in(database, seq, wanted_id, MAX_COPIES - len(found))
    return found


async def _trace_in(database: Database, seq: int, wanted_id: str, most: int) -> list[EventTrace]:
    sql = f"SELECT {bodies.COLUMNS}, id_hashes FROM batch WHERE pos = $1"
    for row in await database.read(sql, seq):
        batch = bodies.decode(database, row)
        if offsets := list(islice(history.offsets_of(wanted_id, batch, row[3]), most)):
            return await _trace_events(database, batch, offsets)
    return []


async def _trace_events(database: Database, batch: Batch, offsets: list[int]) -> list[EventTrace]:
    items = (min(offsets) << SLOT_BITS, (max(offsets) + 1 << SLOT_BITS) - 1)
    states = {}
    for item, *state in await database.read(_STATES, batch.first_seq, *items):
        states[item] = state

    def find(item: int, route: Route) -> DeliveryTrace | None:
        if item not in states:
            return None
        target, state, attempts, error, *times = states[item]
        return DeliveryTrace(
            route.rule, target or route.target, state, attempts, error or None, *times
        )

    return [history.trace_event(batch, offset, find) for offset in offsets]


async def _archive_page(database: Database, query: EventQuery, after: Cursor) -> EventPage:
    rows = await database.read(
        "SELECT time_ms, seq, CASE WHEN seq <= $5 THEN event END FROM ("
        f"  SELECT *, sum(bytes) FILTER (WHERE seq <= $5) {_EARLIER} AS earlier_bytes FROM ("
        "    SELECT * FROM archived WHERE archive = $1 AND (time_ms, seq) > ($2, $3)"
        "    AND time_ms <= $4 ORDER BY time_ms, seq LIMIT $6"
        "  ) AS following"
        ") AS sized WHERE coalesce(earlier_bytes, 0) <= $7",
        *(query.archive, *after, query.until_ms, query.last_seq, PAGE_EVENTS, PAGE_BYTES),
    )
    return [StoredEvent((time_ms, seq), body) for time_ms, seq, body in rows]
