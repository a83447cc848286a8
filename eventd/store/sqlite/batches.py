"""Events on disk: appending batches, and finding them again by number, time or id."""

import struct
import zlib
from collections.abc import AsyncIterator, Sequence
from functools import lru_cache
from typing import Any

import anyio.lowlevel
import msgspec

from eventd.core.batch import Batch, id_hash
from eventd.core.model import Route, event_id
from eventd.core.packing import NewBatch
from eventd.store.sqlite.database import Database, Transaction

CACHED_BATCHES = 32
_SEARCH_STRIDE = 20_000  # Events looked through between yields to other work.

encode = msgspec.msgpack.Encoder().encode
decode_items = msgspec.msgpack.Decoder(list[int]).decode
_decode_routing = msgspec.msgpack.Decoder(
    tuple[list[str], bytes, list[Route], list[list[int]]]
).decode

LOAD_SQL = (
    "SELECT at_ms, checksum, routing, events FROM batch JOIN body USING (first_seq) "
    "WHERE first_seq = ?"
)


def append(transaction: Transaction, new: NewBatch) -> None:
    batch, counters = new.batch, transaction.tally.counters
    seq = batch.first_seq = counters.next_seq
    count = len(batch.bodies)
    counters.next_seq += count
    size_bytes = write_body(transaction, batch)
    counters.history_bytes += size_bytes
    hashes = struct.pack(f"<{count}I", *map(zlib.crc32, map(str.encode, new.ids)))
    transaction.execute(
        "INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?)",
        (seq, count, count, batch.at_ms, size_bytes, hashes),
    )
    if new.work:
        transaction.executemany(
            "INSERT INTO pending VALUES (?, ?, ?, ?)",
            [(target, seq, len(items), encode(items)) for target, items in new.work.items()],
        )
    for target, items in new.own_policy_work.items():
        transaction.executemany(
            "INSERT INTO retry VALUES (?1, ?2, ?3, 1, 0, ?4, NULL, 0, x'', '', NULL)",
            [(seq, item, target, batch.at_ms) for item in items],
        )
    tallies = transaction.tally.targets
    for work in (new.work, new.own_policy_work):
        for target, items in work.items():
            tallies[target].backlog += len(items)


def write_body(transaction: Transaction, batch: Batch) -> int:
    routing = encode((batch.buses, batch.origins, batch.routes, batch.offsets))
    events = b"\n".join(batch.bodies)
    checksum = zlib.crc32(events, zlib.crc32(routing))
    transaction.execute(
        "REPLACE INTO body VALUES (?, ?, ?, ?)", (batch.first_seq, checksum, routing, events)
    )
    return len(routing) + len(events)


def remember_keys(transaction: Transaction, ids: dict[str, str], expires_ms: int) -> None:
    transaction.executemany(
        "REPLACE INTO dedup VALUES (?, ?, ?)", [(*pair, expires_ms) for pair in ids.items()]
    )


def decode_batch(database: Database, seq: int, rows: Sequence[Any]) -> Batch:
    """Something refers to this batch, so one that is absent or altered means corruption."""
    at_ms, checksum, routing, events = rows[0] if rows else (0, None, b"", b"")
    is_blob = isinstance(routing, bytes) and isinstance(events, bytes)
    if not is_blob or checksum != zlib.crc32(events, zlib.crc32(routing)):
        database.fail(ValueError(f"batch {seq} is missing or fails its checksum"))
    return Batch(at_ms, events.split(b"\n"), *_decode_routing(routing), len(events), seq)


class Batches:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Targets that catch up together read the same batches.
        self.load = lru_cache(CACHED_BATCHES)(self.load_afresh)

    def load_afresh(self, seq: int) -> Batch:
        return decode_batch(self._database, seq, self._database.read(LOAD_SQL, (seq,)))

    def first_id_for(self, dedup_key: str, now_ms: int) -> str | None:
        rows = self._database.read(
            "SELECT event_id FROM dedup WHERE key = ? AND expires_ms > ?", (dedup_key, now_ms)
        )
        return rows[0][0] if rows else None

    async def find(self, wanted_id: str) -> AsyncIterator[tuple[Batch, int]]:
        """Each stored event with this id, as its batch and offset, newest first."""
        needle = struct.pack("<I", id_hash(wanted_id))
        before = self._database.tally.counters.next_seq
        while top := self._database.read(
            "SELECT first_seq FROM batch WHERE first_seq < ? ORDER BY 1 DESC LIMIT 1", (before,)
        ):
            found = self._database.read(
                "SELECT first_seq, id_hashes FROM batch WHERE first_seq BETWEEN ?1 - ?2 AND ?1 "
                "AND instr(id_hashes, ?3) ORDER BY 1 DESC LIMIT 1",
                (top[0][0], _SEARCH_STRIDE, needle),
            )
            before = top[0][0] - _SEARCH_STRIDE
            if found:
                before, hashes = found[0]
                if not (rows := self._database.read(LOAD_SQL, (before,))):
                    continue  # A commit that swept it has landed since the last read.
                batch = decode_batch(self._database, before, rows)
                for offset in reversed(range(len(batch.bodies))):
                    body = batch.bodies[offset]
                    if hashes.startswith(needle, 4 * offset) and body:
                        if event_id(body) == wanted_id:
                            yield batch, offset
            await anyio.lowlevel.checkpoint()

    async def extent(self, since_ms: int, until_ms: int) -> tuple[int, int, int]:
        """The first and last sequence numbers of history in a time range, and its event count."""
        rows = await self._database.read_slowly(
            "SELECT min(first_seq), max(first_seq + count - 1), sum(count) FROM batch "
            "WHERE first_seq >= ? AND at_ms BETWEEN ? AND ?",
            (self._database.tally.counters.history_from_seq, since_ms, until_ms),
        )
        first_seq, last_seq, count = rows[0]
        return first_seq or 1, last_seq or 0, count or 0

    def history_after(self, seq: int) -> Batch | None:
        """The batch of history that holds the next event after `seq`."""
        rows = self._database.read(
            "SELECT first_seq FROM batch WHERE first_seq + count > ?1 + 1 AND first_seq >= "
            "max(?2, coalesce((SELECT max(first_seq) FROM batch WHERE first_seq <= ?1), 0)) "
            "ORDER BY first_seq LIMIT 1",
            (seq, self._database.tally.counters.history_from_seq),
        )
        return self.load_afresh(rows[0][0]) if rows else None

    def history_start_ms(self) -> int | None:
        rows = self._database.read(
            "SELECT at_ms FROM batch WHERE first_seq >= ? ORDER BY first_seq LIMIT 1",
            (self._database.tally.counters.history_from_seq,),
        )
        return rows[0][0] if rows else None
