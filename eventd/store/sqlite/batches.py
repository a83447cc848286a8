"""Batches on disk: writing one, and loading it again by its sequence number."""

import struct
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from eventd.core.batch import Batch
from eventd.core.model import Delivery, Event, Route
from eventd.store.notices import EventsAdded, WorkAdded
from eventd.store.sqlite.database import Database, Transaction

CACHE_BYTES = 16 * 1024**2
READ_BYTES = 2 * 1024**2  # A page of deliveries ends once it has taken this much reading.

encode = msgspec.msgpack.Encoder().encode
decode_items = msgspec.msgpack.Decoder(list[int]).decode
_decode_routing = msgspec.msgpack.Decoder(
    tuple[list[str], bytes, list[Route], list[list[int]]]
).decode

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
    hashes = struct.pack(f"<{count}I", *[zlib.crc32(event.id.encode()) for event in events])
    transaction.execute(
        "INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?)",
        (seq, count, count, batch.at_ms, size_bytes, hashes),
    )
    transaction.notices.append(EventsAdded(batch))
    fresh, own_policy = batch.work()
    if fresh:
        rows = [(target, seq, len(items), encode(items)) for target, items in fresh.items()]
        transaction.executemany("INSERT INTO pending VALUES (?, ?, ?, ?)", rows)
        transaction.new_pending += rows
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
    routing = encode((batch.buses, batch.origins, batch.routes, batch.offsets))
    events = b"\n".join(batch.bodies)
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
    return Batch(at_ms, events.split(b"\n"), *_decode_routing(routing), len(events), seq)


@dataclass(slots=True)
class _Cached:
    batch: Batch
    size_bytes: int
    untaken: int = 0  # Known only for a batch that has been here since its commit.


class BatchCache:
    """Targets that keep up, or catch up together, share one copy and never read the disk."""

    def __init__(self, database: Database) -> None:
        self.read_bytes = 0  # Of batches that were not here, as they take in memory.
        self._database = database
        self._batches: OrderedDict[int, _Cached] = OrderedDict()
        self._size_bytes = 0

    def add_new(self, batch: Batch) -> None:
        """For one just committed, which shares its routes with the rules."""
        if batch.first_seq not in self._batches:
            pairs = zip(batch.routes, batch.offsets, strict=True)
            if count := sum([len(offsets) for route, offsets in pairs if route.target]):
                self._add(_Cached(batch, _size_without_routes(batch), count))

    def note_taken(self, seq: int, count: int) -> None:
        """Drop a batch that every target has had, so that new events reuse warm memory."""
        if (cached := self._batches.get(seq)) and cached.untaken > 0:
            cached.untaken -= count
            if cached.untaken <= 0:
                self._size_bytes -= self._batches.pop(seq).size_bytes

    def get(self, seq: int) -> Batch:
        if cached := self._batches.get(seq):
            self._batches.move_to_end(seq)
            return cached.batch
        batch = load(self._database, seq)
        size_bytes = _size_without_routes(batch)
        size_bytes += sum([400 + len(r.input_template or r.input or "") for r in batch.routes])
        self.read_bytes += size_bytes
        self._add(_Cached(batch, size_bytes))
        return batch

    def deliveries(self, seq: int, items: Sequence[int]) -> list[Delivery]:
        batch = self.get(seq)
        try:
            return batch.deliveries(items)
        except (IndexError, TypeError) as error:
            self._database.fail(error)

    def _add(self, cached: _Cached) -> None:
        self._batches[cached.batch.first_seq] = cached
        self._size_bytes += cached.size_bytes
        while self._size_bytes > CACHE_BYTES and len(self._batches) > 1:
            self._size_bytes -= self._batches.popitem(last=False)[1].size_bytes


def _size_without_routes(batch: Batch) -> int:
    lists_bytes = 100 * (len(batch.bodies) + len(batch.routes)) + 16 * sum(map(len, batch.offsets))
    return 500 + batch.size_bytes + lists_bytes
