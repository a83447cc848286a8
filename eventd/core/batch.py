"""Consecutive events and the routes they matched: the unit that is stored and handed over.

A batch numbers its events by *offset* and its routes by *slot*. An *item*, `offset << 24 | slot`,
names one delivery, and sorting items puts them in commit order. With events a and b, where rule r
sends both to `audit` and rule s sends b to `page`:

    routes  = [r→audit, s→page]      work() = {"audit": [0<<24|0, 1<<24|0], "page": [1<<24|1]}
    offsets = [[0, 1],  [1]]
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from eventd.core.model import Delivery, Route

SLOT_BITS = 24
SLOT_MASK = (1 << SLOT_BITS) - 1
_NO_ROUTE = Route(target="")


def id_hash(event_id: str) -> int:
    return zlib.crc32(event_id.encode())


class Batch(Struct):
    at_ms: int
    bodies: list[bytes]  # Empty where an event has been swept.
    buses: list[str]
    origins: bytes
    routes: list[Route]
    offsets: list[list[int]]  # For each route, the events that take it.
    size_bytes: int
    first_seq: int = 0  # Given at commit.

    def work(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Each target's items: those under its retry policy, and those under their route's own."""
        plain: defaultdict[str, list[int]] = defaultdict(list)
        own_policy: defaultdict[str, list[int]] = defaultdict(list)
        for slot, route in enumerate(self.routes):
            if route.target:
                is_own = route.arn and route.has_own_policy
                items = (own_policy if is_own else plain)[route.target]
                for offset in self.offsets[slot]:
                    items.append(offset << SLOT_BITS | slot)
        for items in plain.values():
            items.sort()
        return plain, own_policy

    def deliveries(self, items: Iterable[int]) -> list[Delivery]:
        seq, at_ms = self.first_seq, self.at_ms
        bodies, routes, origins = self.bodies, self.routes, self.origins
        return [
            Delivery(
                seq,
                item,
                bodies[offset := item >> SLOT_BITS],
                routes[item & SLOT_MASK],
                at_ms,
                at_ms,
                origins[offset],
            )
            for item in items
        ]

    def items_of(self, offset: int) -> list[int]:
        return [
            offset << SLOT_BITS | slot
            for slot, offsets in enumerate(self.offsets)
            if offset in offsets
        ]

    def routes_by_offset(self) -> list[list[Route]]:
        matched: list[list[Route]] = [[] for _ in self.bodies]
        for route, offsets in zip(self.routes, self.offsets, strict=True):
            for offset in offsets:
                matched[offset].append(route)
        return matched

    def only(self, kept: Sequence[int]) -> "Batch":
        """A batch of the events at these offsets, numbered afresh."""
        renumbered = {old: new for new, old in enumerate(kept)}
        offsets = [[renumbered[n] for n in taken if n in renumbered] for taken in self.offsets]
        bodies = [self.bodies[offset] for offset in kept]
        return Batch(
            self.at_ms,
            bodies,
            [self.buses[offset] for offset in kept],
            bytes([self.origins[offset] for offset in kept]),
            [route for route, taken in zip(self.routes, offsets, strict=True) if taken],
            [taken for taken in offsets if taken],
            sum(map(len, bodies)),
        )

    def keeping(self, kept: Collection[int]) -> "Batch":
        """A copy with every other event blanked. Offsets and slots stay as they were."""
        bodies = [body if offset in kept else b"" for offset, body in enumerate(self.bodies)]
        offsets = [[offset for offset in taken if offset in kept] for taken in self.offsets]
        return Batch(
            self.at_ms,
            bodies,
            [bus if offset in kept else "" for offset, bus in enumerate(self.buses)],
            self.origins,
            [route if offsets[slot] else _NO_ROUTE for slot, route in enumerate(self.routes)],
            offsets,
            sum(map(len, bodies)),
            self.first_seq,
        )
