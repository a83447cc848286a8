"""Reading history and archives by time."""

from collections.abc import Sequence

from eventd.core.batch import Batch
from eventd.store.events import (
    BatchList,
    BatchQuery,
    Cursor,
    EventPage,
    EventQuery,
    Extent,
    StoredEvent,
)
from eventd.store.history import PAGE_BYTES, PAGE_EVENTS, events_in, has_state_sql
from eventd.store.sqlite import batches
from eventd.store.sqlite.database import Database

# A step of a walk back runs on the event loop, between acknowledgements, so it is kept very short.
_STEP_EVENTS = 1_000
_STEP_BATCHES = 16
_STEP_BYTES = 32 * 1024
_IS_OF_BATCH = dict.fromkeys(("pending", "retry", "dead", "outcome"), "batch = first_seq")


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


def list_batches(database: Database, query: BatchQuery, before_seq: int) -> BatchList:
    top = database.read("SELECT max(first_seq) FROM batch WHERE first_seq < ?", (before_seq,))[0][0]
    if top is None:
        return BatchList([], None)
    rows = database.read(
        "SELECT first_seq FROM batch WHERE first_seq BETWEEN ? AND ? AND at_ms BETWEEN ? AND ? "
        f"AND {has_state_sql(query.state, _IS_OF_BATCH)} ORDER BY 1 DESC LIMIT ?",
        (top - _STEP_EVENTS, top, query.since_ms, query.until_ms, _STEP_BATCHES),
    )
    seqs = [seq for (seq,) in rows]
    return BatchList(seqs, seqs[-1] if len(seqs) == _STEP_BATCHES else top - _STEP_EVENTS)


def read_batches(database: Database, seqs: Sequence[int]) -> list[Batch]:
    found, left_bytes = [], _STEP_BYTES
    for seq in seqs:
        if rows := database.read(batches.LOAD_SQL, (seq,)):
            found.append(batch := batches.decode_batch(database, seq, rows))
            if (left_bytes := left_bytes - batch.size_bytes) <= 0:
                break
    return found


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
