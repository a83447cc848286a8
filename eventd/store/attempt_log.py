"""The attempt log, as every store keeps it.

Most deliveries succeed at their first attempt, so those of one batch and target share a *packed*
row. Every other attempt is a row of its own, numbered within its delivery across redrives.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from eventd.core.batch import SLOT_BITS
from eventd.core.model import AttemptRecord, Delivery, Position
from eventd.store.events import AttemptLog, Routed

LATEST_ATTEMPTS = 20  # Kept for each delivery, besides its first.

_Packed = list[tuple[AttemptRecord, list[int]]]  # Each attempt, with the items that it carried.
_encode = msgspec.msgpack.Encoder().encode
_decode_packed = msgspec.msgpack.Decoder(_Packed).decode
_decode_record = msgspec.msgpack.Decoder(AttemptRecord).decode


class Row(NamedTuple):
    batch: int
    item: int  # Of a packed row, one of those in it, which tells it from the batch's others.
    data: bytes


def rows_for(
    attempts: Iterable[tuple[AttemptRecord, Sequence[Delivery]]],
) -> tuple[list[Row], list[Row]]:
    """The packed rows, and the others. This runs for every delivery, so it makes few calls."""
    packed: defaultdict[int, _Packed] = defaultdict(list)
    single: list[Row] = []
    for record, deliveries in attempts:
        seq, was_delivered = None, record.was_delivered
        for d in deliveries:
            if d.last_error or not was_delivered:
                single.append(Row(d.batch, d.item, _encode(record)))
                continue
            if d.batch != seq:
                items: list[int] = []
                packed[seq := d.batch].append((record, items))
            items.append(d.item)
    return [Row(seq, each[0][1][0], _encode(each)) for seq, each in packed.items()], single


def keeping(data: bytes, offsets: Collection[int]) -> bytes | None:
    """A packed row without the events that have been swept, or None if that is all of them."""
    left = [
        (record, kept)
        for record, items in _decode_packed(data)
        if (kept := [item for item in items if item >> SLOT_BITS in offsets])
    ]
    return _encode(left) if left else None


def logs_of(
    wanted: Sequence[Routed], packed: Iterable[Sequence[Any]], single: Iterable[Sequence[Any]]
) -> list[AttemptLog]:
    """`packed` has a batch and data; `single` a batch, item, number and data."""
    logs: dict[Position, AttemptLog] = {(each.batch, each.item): {} for each in wanted}
    for seq, data in packed:
        for record, items in _decode_packed(data):
            for item in items:
                if (seq, item) in logs:
                    logs[seq, item][1] = record
    for seq, item, number, data in sorted(map(tuple, single)):
        logs[seq, item][number] = _decode_record(data)
    return [logs[each.batch, each.item] for each in wanted]
