"""Batches in the database. Compressing on the node spares the one server most of its work."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec
import zstandard

from eventd.core.batch import Batch
from eventd.store import batches
from eventd.store.postgres.database import Database

READ_AHEAD_BATCHES = 256
READ_AHEAD_BYTES = 512 * 1024
COLUMNS = "pos, at_ms, body"

_compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
_decompress = zstandard.ZstdDecompressor().decompress


class BatchGone(Exception):
    """It was swept, since the row that led to it had ended after it was read."""


def compress(routing: bytes, events: bytes) -> bytes:
    return _compress(b"".join([len(routing).to_bytes(4), routing, events]))


def body_of(batch: Batch) -> tuple[bytes, int]:
    """With its size before compression."""
    routing, events = batches.pack(batch)
    return compress(routing, events), len(routing) + len(events)


def decode(database: Database, row: Sequence[Any]) -> Batch:
    """From its `COLUMNS`."""
    try:
        data = _decompress(row[2])
        end = 4 + int.from_bytes(data[:4])
        return batches.unpack(row[0], row[1], data[4:end], data[end:])
    except (zstandard.ZstdError, ValueError) as error:
        database.fail(ValueError(f"batch {row[0]}: {error}"))


async def read(database: Database, seqs: Sequence[int]) -> list[Batch]:
    """Those that exist, in the order given, until there are enough bytes."""
    rows = await database.read(
        f"SELECT {COLUMNS} FROM ("
        "  SELECT found.*, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS earlier"
        "  FROM unnest(numbers($1)) AS seq,"
        "    LATERAL (SELECT * FROM batch WHERE pos = seq LIMIT 1) AS found"
        ") AS sized WHERE earlier < $2",
        msgspec.json.encode(seqs),
        READ_AHEAD_BYTES,
    )
    return [decode(database, row) for row in rows]


class Loader:
    """For the cache. Many targets may want a batch at once, and it is read for the first."""

    def __init__(self, database: Database) -> None:
        self.cache = batches.BatchCache(self._load, database.fail)
        self._database = database
        self._reading: dict[int, asyncio.Task[list[Batch]]] = {}

    async def _load(self, seq: int, following: Sequence[tuple[int, object]]) -> list[Batch]:
        if (reading := self._reading.get(seq)) is None:
            ahead = [row[0] for row in following[:READ_AHEAD_BATCHES] if row[0] not in self.cache]
            seqs = list(dict.fromkeys([seq, *ahead]))
            reading = self._reading[seq] = asyncio.create_task(read(self._database, seqs))
            reading.add_done_callback(lambda _: self._reading.pop(seq))
        found = await asyncio.shield(reading)
        if not found or found[0].first_seq != seq:
            raise BatchGone(f"batch {seq} is missing")
        return found

    def close(self) -> None:
        for reading in self._reading.values():
            reading.cancel()
