"""Batches as every store keeps them, and the cache through which their deliveries are read."""

import struct
import zlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import msgspec

from eventd.core.batch import Batch
from eventd.core.model import Delivery, Event, Position, Route

CACHE_BYTES = 16 * 1024**2
# The most that one batch counts for. One event to every endpoint is larger than the whole cache, so
# each new batch would push it out, and each of its retries would decode all its routes again.
LARGEST_BYTES = CACHE_BYTES * 2 // 5
READ_BYTES = 2 * 1024**2  # A page of deliveries ends once it has taken this much reading.

_encode = msgspec.msgpack.Encoder().encode
_decode_routing = msgspec.msgpack.Decoder(
    tuple[list[str], bytes, list[Route], list[list[int]]]
).decode

Load = Callable[[int, Sequence[tuple[int, object]]], Awaitable[list[Batch]]]
"""Reads a batch. It may add others, named first in each of the rows that will be wanted next."""


def pack(batch: Batch) -> tuple[bytes, bytes]:
    """Its routing, and its events."""
    routing = _encode((batch.buses, batch.origins, batch.routes, batch.offsets))
    return routing, b"\n".join(batch.bodies)


def unpack(seq: int, at_ms: int, routing: bytes, events: bytes) -> Batch:
    return Batch(at_ms, events.split(b"\n"), *_decode_routing(routing), len(events), seq)


def id_hashes(events: Sequence[Event]) -> bytes:
    """Each event's `id_hash`, little-endian."""
    return struct.pack(f"<{len(events)}I", *[zlib.crc32(event.id.encode()) for event in events])


@dataclass(slots=True)
class _Cached:
    batch: Batch
    size_bytes: int
    untaken: int = 0  # Known only for a batch that has been here since its commit.


class BatchCache:
    """Targets that keep up, or catch up together, share one copy and never read the disk."""

    def __init__(self, load: Load, fail: Callable[[Exception], NoReturn]) -> None:
        self.read_bytes = 0  # Of batches that were not here, as they take in memory.
        self._load = load
        self._fail = fail
        self._batches: OrderedDict[int, _Cached] = OrderedDict()
        self._size_bytes = 0

    def __contains__(self, seq: int) -> bool:
        return seq in self._batches

    def add_new(self, batch: Batch) -> None:
        """For one just committed, which shares its routes with the rules."""
        pairs = zip(batch.routes, batch.offsets, strict=True)
        if count := sum([len(offsets) for route, offsets in pairs if route.target]):
            self._add(_Cached(batch, _size_without_routes(batch), count))

    def note_taken(self, seq: int, count: int) -> None:
        """Drop a batch that every target has had, so that new events reuse warm memory."""
        if (cached := self._batches.get(seq)) and cached.untaken > 0:
            cached.untaken -= count
            if cached.untaken <= 0:
                self._size_bytes -= self._batches.pop(seq).size_bytes

    async def deliveries(
        self, seq: int, items: Sequence[int], following: Sequence[tuple[int, object]] = ()
    ) -> list[Delivery]:
        if cached := self._batches.get(seq):
            self._batches.move_to_end(seq)
            batch = cached.batch
        else:
            batch = await self._read(seq, following)
        try:
            return batch.deliveries(items)
        except (IndexError, TypeError) as error:
            self._fail(error)

    async def scattered(self, positions: Sequence[Position], left_bytes: int) -> list[Delivery]:
        """The first of them, as many as fit. Each batch that they are in must be read whole."""
        page: list[Delivery] = []
        last_read_bytes = self.read_bytes + READ_BYTES
        for place, (seq, item) in enumerate(positions):
            following = () if seq in self._batches else positions[place:]
            (delivery,) = await self.deliveries(seq, (item,), following)
            left_bytes -= len(delivery.event)
            if left_bytes < 0 and page:
                break
            page.append(delivery)
            if self.read_bytes > last_read_bytes:
                break
        return page

    async def _read(self, seq: int, following: Sequence[tuple[int, object]]) -> Batch:
        batches = await self._load(seq, following)
        for batch in batches:
            size_bytes = _size_without_routes(batch)
            size_bytes += sum([400 + len(r.input_template or r.input or "") for r in batch.routes])
            self.read_bytes += size_bytes
            self._add(_Cached(batch, size_bytes))
        return batches[0]

    def _add(self, cached: _Cached) -> None:
        if self._batches.setdefault(cached.batch.first_seq, cached) is cached:
            cached.size_bytes = min(cached.size_bytes, LARGEST_BYTES)
            self._size_bytes += cached.size_bytes
        while self._size_bytes > CACHE_BYTES and len(self._batches) > 1:
            self._size_bytes -= self._batches.popitem(last=False)[1].size_bytes


def _size_without_routes(batch: Batch) -> int:
    lists_bytes = 100 * (len(batch.bodies) + len(batch.routes)) + 16 * sum(map(len, batch.offsets))
    return 500 + batch.size_bytes + lists_bytes
