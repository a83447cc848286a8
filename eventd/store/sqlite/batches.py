"""Batches on disk: writing one, and loading it again by its sequence number."""

import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from eventd.core.batch import Batch
from eventd.core.model import Event
from eventd.store.batches import BatchCache, id_hashes, pack, unpack
from eventd.store.notices import EventsAdded, WorkAdded
from eventd.store.sqlite.database import Database, Transaction

encode = msgspec.msgpack.Encoder().encode
decode_items = msgspec.msgpack.Decoder(list[int]).decode

LOAD_SQL = (
    "SELECT at_ms, checksum, routing, events FROM batch JOIN body USING (first_seq) "
    "WHERE first_seq = ?"
)


def append(transaction: Transaction, batch: Batch, events: Sequence[Event]) -> int:
    """Store a batch and its deliveries. Returns its size on disk."""
    counts, counters = transaction.counts, transaction.counts.counters
    seq = batch.first_seq = counters.next_seq
    count = len(events)
    counters.next_seq += count
    size_bytes = write_body(transaction, batch)
    counters.history_bytes += size_bytes
    transaction.execute(
        "INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?)",
        (seq, count, count, batch.at_ms, size_bytes, id_hashes(events)),
    )
    transaction.notices.append(EventsAdded(batch))
    fresh, own_policy = batch.work()
    if fresh:
        rows = [(target, seq, len(items), encode(items)) for target, items in fresh.items()]
        transaction.executemany("INSERT INTO pending VALUES (?, ?, ?, ?)", rows)
        transaction.new_pending += [((target, 0), seq, items) for target, items in fresh.items()]
    for target, items in own_policy.items():  # As unkeyed rows, to be read in a lane of their own.
        transaction.executemany(
            "INSERT INTO retry VALUES (?1, ?2, ?3, 1, 0, ?4, NULL, 0, x'', '', NULL)",
            [(seq, item, target, batch.at_ms) for item in items],
        )
    for work in (fresh, own_policy):
        if work:
            backlogs = {name: counts.add_backlog(name, len(items)) for name, items in work.items()}
            transaction.notices.append(WorkAdded(backlogs, are_rows=work is own_policy))
    return size_bytes


def write_body(transaction: Transaction, batch: Batch) -> int:
    routing, events = pack(batch)
    checksum = zlib.crc32(events, zlib.crc32(routing))
    transaction.execute(
        "REPLACE INTO body VALUES (?, ?, ?, ?)", (batch.first_seq, checksum, routing, events)
    )
    return len(routing) + len(events)


def load(database: Database, seq: int) -> Batch:
    return decode_batch(database, seq, database.read(LOAD_SQL, (seq,)))


def decode_batch(database: Database, seq: int, rows: Sequence[Any]) -> Batch:
    """Something refers to this batch, so one that is absent or altered means corruption."""
    at_ms, checksum, routing, events = rows[0] if rows else (0, None, b"", b"")
    is_blob = isinstance(routing, bytes) and isinstance(events, bytes)
    if not is_blob or checksum != zlib.crc32(events, zlib.crc32(routing)):
        database.fail(ValueError(f"batch {seq} is missing or fails its checksum"))
    return unpack(seq, at_ms, routing, events)


def cache_over(database: Database) -> BatchCache:
    """It never yields to other work, so it may be used within a snapshot."""

    async def load_one(seq: int, _following: object) -> list[Batch]:
        return [load(database, seq)]

    return BatchCache(load_one, database.fail)
