"""Reading events out of a stored batch, for a search or a trace."""

import struct
from collections.abc import Callable, Iterator

from eventd.core.batch import SLOT_MASK, Batch, id_hash
from eventd.core.model import Origin, Route, event_id
from eventd.core.timetable import StoredSchedule
from eventd.store.events import DeliveryTrace, EventPage, EventQuery, EventTrace, StoredEvent

PAGE_EVENTS = 250
PAGE_BYTES = 1024**2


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


def offsets_of(wanted_id: str, batch: Batch, hashes: bytes) -> Iterator[int]:
    """Newest first."""
    needle = needle_for(wanted_id)
    for offset in reversed(range(len(batch.bodies))):
        if hashes.startswith(needle, 4 * offset) and (body := batch.bodies[offset]):
            if event_id(body) == wanted_id:
                yield offset


def trace_delayed(row: StoredSchedule) -> EventTrace:
    body, bus = row.schedule.event, row.schedule.delayed_bus
    return EventTrace(body, bus, Origin.DELAYED, None, deliver_at_ms=row.timing.due_ms)


def trace_event(
    batch: Batch, offset: int, find: Callable[[int, Route], DeliveryTrace | None]
) -> EventTrace:
    """`find` gives an item's state. One that has left no row was delivered at its first attempt."""
    routes = {item: batch.routes[item & SLOT_MASK] for item in batch.items_of(offset)}
    rules = list(dict.fromkeys(route.rule for route in routes.values()))
    deliveries = [
        find(item, route) or DeliveryTrace(route.rule, route.target, "delivered", 1)
        for item, route in routes.items()
        if route.target
    ]
    body, bus, origin = batch.bodies[offset], batch.buses[offset], batch.origins[offset]
    return EventTrace(body, bus, origin, batch.at_ms, rules, deliveries)
