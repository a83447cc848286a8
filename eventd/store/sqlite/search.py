"""Reading history and archives by time."""

from eventd.store.events import Cursor, EventPage, EventQuery, Extent, StoredEvent
from eventd.store.history import PAGE_BYTES, PAGE_EVENTS, events_in
from eventd.store.sqlite import batches
from eventd.store.sqlite.database import Database


def search(database: Database, query: EventQuery, after: Cursor) -> EventPage:
    with database.snapshot():
        if query.archive is None:
            return _history_page(database, query, after[1])
        return _archive_page(database, query, max(after, (query.since_ms, 0)))


async def extent(database: Database, query: EventQuery) -> Extent:
    counters, times = database.counts.counters, (query.since_ms, query.until_ms)
    if query.archive is None:
        rows = await database.read_slowly(
            "SELECT min(first_seq), max(first_seq + count - 1), sum(count), sum(bytes) FROM batch "
            "WHERE first_seq >= ? AND at_ms BETWEEN ? AND ?",
            (counters.history_from_seq, *times),
        )
        first_seq, last_seq, events, size_bytes = rows[0]
        return Extent((0, (first_seq or 1) - 1), last_seq or 0, events or 0, size_bytes or 0)
    sql = "SELECT count(*), coalesce(sum(bytes), 0) FROM archived WHERE archive = ?"
    if query == EventQuery(archive=query.archive):  # One index has all that this needs.
        rows = await database.read_slowly(sql, (query.archive,))
    else:
        sql += " AND time_ms BETWEEN ? AND ?"
        rows = await database.read_slowly(sql, (query.archive, *times))
    return Extent((query.since_ms, 0), database.counts.counters.next_seq - 1, *rows[0])


def _history_page(database: Database, query: EventQuery, after_seq: int) -> EventPage:
    page: EventPage = []
    size_bytes = 0
    for (first_seq,) in database.read(
        "SELECT first_seq FROM batch WHERE first_seq + count > ?1 + 1 AND first_seq BETWEEN "
        "max(?2, coalesce((SELECT max(first_seq) FROM batch WHERE first_seq <= ?1), 0)) AND ?3 "
        "ORDER BY first_seq LIMIT ?4",
        (after_seq, database.counts.counters.history_from_seq, query.last_seq, PAGE_EVENTS),
    ):
        batch = batches.load(database, first_seq)
        page += events_in(batch, query, after_seq)
        size_bytes += batch.size_bytes
        if len(page) >= PAGE_EVENTS or size_bytes > PAGE_BYTES:
            break
    return page


def _archive_page(database: Database, query: EventQuery, after: Cursor) -> EventPage:
    page: EventPage = []
    size_bytes = 0
    for rowid, time_ms, seq in database.read(
        "SELECT rowid, time_ms, seq FROM archived WHERE archive = ? "
        "AND (time_ms, seq) > (?, ?) AND time_ms <= ? ORDER BY time_ms, seq LIMIT ?",
        (query.archive, *after, query.until_ms, PAGE_EVENTS),
    ):
        body = None
        if seq <= query.last_seq:
            body = database.read("SELECT event FROM archived WHERE rowid = ?", (rowid,))[0][0]
            size_bytes += len(body)
        page.append(StoredEvent((time_ms, seq), body))
        if size_bytes > PAGE_BYTES:
            break
    return page
