"""Reading events out of a stored batch, for a search or a trace."""

import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from eventd.core.batch import SLOT_MASK, Batch, id_hash
from eventd.core.model import Origin, Position, event_id
from eventd.core.timetable import StoredSchedule
from eventd.store.events import (
    MAX_COPIES,
    MAX_TRACE_BYTES,
    DeliveryTrace,
    EventPage,
    EventQuery,
    EventTrace,
    Routed,
    StoredEvent,
)

PAGE_EVENTS = 250
PAGE_BYTES = 1024**2
_TRACED_DELIVERY_BYTES = 1024  # Besides its input settings.
_TABLES: dict[str | None, tuple[str, ...]] = {  # Where a delivery in each state has a row.
    "pending": ("pending", "retry"),
    "retrying": ("retry",),
    "dead": ("dead", "outcome"),
    "dropped": ("outcome",),
}


class TraceRoom:
    """Chooses the copies that fit in one trace. The newest always does."""

    def __init__(self, wanted_id: str, delayed: int) -> None:
        self.is_full = delayed >= MAX_COPIES
        self._wanted_id = wanted_id
        self._left_copies = MAX_COPIES - delayed
        self._used_bytes = 0

    def take(self, batch: Batch, hashes: bytes) -> dict[int, list[Routed]]:
        """Each one's deliveries by its offset, newest first."""
        taken = {}
        for offset in _offsets_of(self._wanted_id, batch, hashes):
            routed, is_first = _routed_at(batch, offset), not self._used_bytes
            self._used_bytes += len(batch.bodies[offset]) + sum(map(_traced_bytes, routed))
            if is_first or self._used_bytes <= MAX_TRACE_BYTES:
                taken[offset] = routed
            self._left_copies -= 1
            if not self._left_copies or self._used_bytes > MAX_TRACE_BYTES:
                self.is_full = True
                break
        return taken


def events_in(batch: Batch, query: EventQuery, after_seq: int) -> EventPage:
    is_wanted = query.since_ms <= batch.at_ms <= query.until_ms
    events = zip(batch.bodies, batch.buses, batch.origins, strict=True)
    return [
        StoredEvent((batch.at_ms, seq), body if is_wanted and body else None, bus, origin)
        for seq, (body, bus, origin) in enumerate(events, start=batch.first_seq)
        if after_seq < seq <= query.last_seq
    ]


def needle_for(wanted_id: str) -> bytes:
    """What a batch's id hashes hold if it may have this event."""
    return struct.pack("<I", id_hash(wanted_id))


def _offsets_of(wanted_id: str, batch: Batch, hashes: bytes) -> Iterator[int]:
    """Newest first."""
    needle = needle_for(wanted_id)
    for offset in reversed(range(len(batch.bodies))):
        if hashes.startswith(needle, 4 * offset) and (body := batch.bodies[offset]):
            if event_id(body) == wanted_id:
                yield offset


def trace_delayed(row: StoredSchedule) -> EventTrace:
    body, bus = row.schedule.event, row.schedule.delayed_bus
    return EventTrace(body, bus, Origin.DELAYED, None, deliver_at_ms=row.timing.due_ms)


def _routed_at(batch: Batch, offset: int) -> list[Routed]:
    routes = {item: batch.routes[item & SLOT_MASK] for item in batch.items_of(offset)}
    return [Routed(batch.first_seq, item, route) for item, route in routes.items() if route.target]


def _traced_bytes(routed: Routed) -> int:
    return _TRACED_DELIVERY_BYTES + len(routed.route.input_template or routed.route.input or "")


def states_of(
    wanted: Sequence[Routed], rows: Iterable[Sequence[Any]], fresh: Collection[Position]
) -> list[DeliveryTrace]:
    """A row has a batch, an item, and the rest of a `DeliveryTrace` from its target on.

    A delivery that is not fresh, and has left no row, was delivered at its first attempt.
    """
    found = {(seq, item): rest for seq, item, *rest in rows}
    traces = []
    for seq, item, route in wanted:
        usual = ("pending", 0) if (seq, item) in fresh else ("delivered", 1)
        target, state, attempts, error, *times = found.get((seq, item)) or (None, *usual, None)
        target = target or route.target
        traces.append(DeliveryTrace(route.rule, target, state, attempts, error or None, *times))
    return traces


def trace_event(
    batch: Batch, offset: int, routed: list[Routed], states: list[DeliveryTrace]
) -> EventTrace:
    rules = dict.fromkeys(batch.routes[item & SLOT_MASK].rule for item in batch.items_of(offset))
    body, bus, origin = batch.bodies[offset], batch.buses[offset], batch.origins[offset]
    return EventTrace(body, bus, origin, batch.at_ms, list(rules), states, routed=routed)


def has_state_sql(state: str | None, is_of_batch: Mapping[str, str]) -> str:
    """A condition for `BatchQuery.state`, given each table's for being about the batch."""
    tests = [f"EXISTS (SELECT 1 FROM {t} WHERE {is_of_batch[t]})" for t in _TABLES.get(state, ())]
    return f"({' OR '.join(tests) or 'true'})"
