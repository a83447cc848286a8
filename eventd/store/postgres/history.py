"""Reading history and archives by time, and finding an event by its id."""

from collections.abc import Sequence
from itertools import islice

import msgspec

from eventd.store import history
from eventd.store.events import (
    MAX_COPIES,
    BatchList,
    BatchQuery,
    Cursor,
    DeliveryTrace,
    EventPage,
    EventQuery,
    EventTrace,
    Extent,
    Routed,
    StoredEvent,
)
from eventd.store.history import PAGE_BYTES, PAGE_EVENTS
from eventd.store.postgres import bodies, schedules
from eventd.store.postgres.database import Database

_SCANNED_BATCHES = 20_000  # By one query of a trace or a search.
_LISTED_BATCHES = 256
_EARLIER = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
_IS_OF_BATCH = {
    table: f"{table}.pos = newest.pos OFFSET 0" for table in ("retry", "dead", "outcome")
} | {"pending": "pending.pos + 0 = newest.pos OFFSET 0"}
# One statement, so that a delivery that is moving between tables is seen in one of them.
# A pending row's items are sorted, so `width_bucket` finds the wanted ones by bisection.
_STATES = """
    SELECT found.* FROM unnest(numbers($1), numbers($2)) AS wanted (seq, place), LATERAL (
        SELECT pos, item, target, CASE WHEN attempts > 0 THEN 'retrying' ELSE 'pending' END,
            attempts, error, tried_ms, due_ms
        FROM retry WHERE pos = seq AND item = place
        UNION ALL SELECT pos, item, target, 'dead', attempts, reason, dead_ms, NULL
        FROM dead WHERE pos = seq AND item = place
        UNION ALL SELECT pos, item, NULL, state, attempts, error, at_ms, NULL
        FROM outcome WHERE pos = seq AND item = place
        OFFSET 0
    ) AS found
    UNION ALL SELECT found.* FROM (
        SELECT name COLLATE "C", seq, min(place), max(place)
        FROM unnest(texts($3), numbers($1), numbers($2)) AS wanted (name, seq, place) GROUP BY 1, 2
    ) AS wanted (name, seq, low, high), generate_series(0, (
        SELECT shard FROM pending WHERE target = name ORDER BY shard DESC LIMIT 1
    )) AS number, LATERAL (
        SELECT pos, item, NULL, 'pending', 0, NULL::text, NULL::bigint, NULL::bigint FROM pending,
            unnest(items[width_bucket(low - 1, items) + 1:width_bucket(high, items)]) AS item
        WHERE target = name AND shard = number AND pos = seq
        OFFSET 0
    ) AS found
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


async def list_batches(database: Database, query: BatchQuery, before_seq: int) -> BatchList:
    newest = "(SELECT pos, at_ms FROM batch WHERE pos < $1 ORDER BY pos DESC LIMIT $2) AS newest"
    ((found, lowest_seq),) = await database.read(
        "SELECT to_jsonb(seqs), CASE WHEN cardinality(seqs) = $3 THEN seqs[$3]"
        f"  ELSE (SELECT min(pos) FROM {newest}) END FROM (SELECT ARRAY("
        f"    SELECT pos FROM {newest} WHERE at_ms BETWEEN $4 AND $5"
        f"    AND {history.has_state_sql(query.state, _IS_OF_BATCH)}"
        "    ORDER BY pos DESC LIMIT $3::int) AS seqs OFFSET 0) AS listed",
        *(before_seq, _SCANNED_BATCHES, _LISTED_BATCHES, query.since_ms, query.until_ms),
        is_slow=True,
    )
    return BatchList(msgspec.json.decode(found), lowest_seq)


async def states(database: Database, wanted: Sequence[Routed]) -> list[DeliveryTrace]:
    seqs, items = [each.batch for each in wanted], [each.item for each in wanted]
    targets = [each.route.target for each in wanted]
    rows = await database.read(_STATES, *map(msgspec.json.encode, (seqs, items, targets)))
    return history.states_of(wanted, rows, ())


async def start_ms(database: Database) -> int | None:
    sql = "SELECT at_ms FROM batch WHERE pos >= (SELECT mark('history_from')) ORDER BY pos LIMIT 1"
    rows = await database.read(sql)
    return rows[0][0] if rows else None


async def trace(database: Database, wanted_id: str) -> list[EventTrace]:
    delayed = await schedules.delayed_with_id(database, wanted_id, MAX_COPIES)
    found, before = list(map(history.trace_delayed, delayed)), 2**63 - 1
    room = history.TraceRoom(wanted_id, len(found))
    while before is not None and not room.is_full:
        ((before, seqs),) = await database.read(
            "SELECT min(pos), jsonb_agg(pos) FILTER (WHERE position($2 IN id_hashes) > 0) FROM ("
            "SELECT pos, id_hashes FROM batch WHERE pos < $1 ORDER BY pos DESC LIMIT $3) AS newest",
            *(before, history.needle_for(wanted_id), _SCANNED_BATCHES),
            is_slow=True,
        )
        for seq in msgspec.json.decode(seqs or b"[]"):
            if not room.is_full:
                found += await _trace_in(database, seq, room)
    return found


async def _trace_in(database: Database, seq: int, room: history.TraceRoom) -> list[EventTrace]:
    sql = f"SELECT {bodies.COLUMNS}, id_hashes FROM batch WHERE pos = $1"
    for row in await database.read(sql, seq):
        batch = bodies.decode(database, row)
        routed = room.take(batch, row[3])
        found = iter(await states(database, [one for each in routed.values() for one in each]))
        return [
            history.trace_event(batch, offset, each, list(islice(found, len(each))))
            for offset, each in routed.items()
        ]
    return []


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
