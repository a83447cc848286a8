"""Finding an event by its id, and where each of its deliveries stands."""

import struct

import anyio.lowlevel

from eventd.core.batch import SLOT_MASK, Batch, id_hash
from eventd.core.model import Origin, event_id
from eventd.store.events import MAX_COPIES, DeliveryTrace, EventTrace
from eventd.store.sqlite import batches, schedules
from eventd.store.sqlite.database import Database

_STRIDE = 20_000  # Events looked through between yields to other work.


async def trace(database: Database, wanted_id: str) -> list[EventTrace]:
    found = []
    for row in await schedules.delayed_with_id(database, wanted_id, MAX_COPIES):
        body, bus = row.schedule.event, row.schedule.delayed_bus
        found.append(EventTrace(body, bus, Origin.DELAYED, None, deliver_at_ms=row.timing.due_ms))
    needle = struct.pack("<I", id_hash(wanted_id))
    before = database.counts.counters.next_seq
    while len(found) < MAX_COPIES and (
        top := database.read(
            "SELECT first_seq FROM batch WHERE first_seq < ? ORDER BY 1 DESC LIMIT 1", (before,)
        )
    ):
        before = top[0][0] - _STRIDE
        with database.snapshot():
            for before, hashes in database.read(
                "SELECT first_seq, id_hashes FROM batch WHERE first_seq BETWEEN ?1 - ?2 AND ?1 "
                "AND instr(id_hashes, ?3) ORDER BY 1 DESC LIMIT 1",
                (top[0][0], _STRIDE, needle),
            ):
                batch = batches.load(database, before)
                for offset in reversed(range(len(batch.bodies))):
                    body = batch.bodies[offset]
                    if hashes.startswith(needle, 4 * offset) and len(found) < MAX_COPIES:
                        if body and event_id(body) == wanted_id:
                            found.append(_trace_event(database, batch, offset))
        await anyio.lowlevel.checkpoint()
    return found


def _trace_event(database: Database, batch: Batch, offset: int) -> EventTrace:
    routes = {item: batch.routes[item & SLOT_MASK] for item in batch.items_of(offset)}
    rules = list(dict.fromkeys(route.rule for route in routes.values()))
    deliveries = [
        _trace_delivery(database, batch, item) for item, route in routes.items() if route.target
    ]
    body, bus, origin = batch.bodies[offset], batch.buses[offset], batch.origins[offset]
    return EventTrace(body, bus, origin, batch.at_ms, rules, deliveries)


def _trace_delivery(database: Database, batch: Batch, item: int) -> DeliveryTrace:
    route = batch.routes[item & SLOT_MASK]
    rows = database.read(
        "SELECT target, iif(attempts, 'retrying', 'pending'), attempts, error, tried_ms, "
        "due_ms FROM retry WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT target, 'dead', attempts, reason, dead_ms, NULL "
        "FROM dead WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT ?3, state, attempts, error, at_ms, NULL "
        "FROM outcome WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT NULL, NULL, NULL, items, NULL, NULL FROM pending WHERE target = ?3 AND batch = ?1",
        (batch.first_seq, item, route.target),
    )
    if rows and rows[0][0] is not None:
        target, state, attempts, error, last_ms, next_ms = rows[0]
        return DeliveryTrace(route.rule, target, state, attempts, error or None, last_ms, next_ms)
    with database.decoding():
        is_fresh = bool(rows) and item in batches.decode_items(rows[0][3])
    if is_fresh:
        return DeliveryTrace(route.rule, route.target, "pending", 0)
    return DeliveryTrace(route.rule, route.target, "delivered", 1)
