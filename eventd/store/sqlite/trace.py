"""Where each of an event's deliveries stands."""

from typing import NamedTuple

from eventd.core.batch import SLOT_MASK, Batch
from eventd.store.sqlite.batches import decode_items
from eventd.store.sqlite.database import Database


class DeliveryState(NamedTuple):
    rule: str
    target: str
    state: str  # pending, retrying, delivered, dead or dropped.
    attempts: int
    last_error: str | None = None
    last_ms: int | None = None  # Not recorded for a delivery that succeeded at once.
    next_ms: int | None = None


def delivery_states(database: Database, batch: Batch, offset: int) -> list[DeliveryState]:
    states = []
    for item in batch.items_of(offset):
        route = batch.routes[item & SLOT_MASK]
        if not route.target:
            continue
        # One statement reads one snapshot, so a delivery that is moving is seen in one place.
        rows = database.read(
            "SELECT target, iif(attempts, 'retrying', 'pending'), attempts, error, tried_ms, "
            "due_ms FROM retry WHERE batch = ?1 AND item = ?2 UNION ALL "
            "SELECT target, 'dead', attempts, reason, dead_ms, NULL "
            "FROM dead WHERE batch = ?1 AND item = ?2 UNION ALL "
            "SELECT ?3, state, attempts, error, at_ms, NULL "
            "FROM outcome WHERE batch = ?1 AND item = ?2 UNION ALL "
            "SELECT NULL, NULL, NULL, items, NULL, NULL "
            "FROM pending WHERE target = ?3 AND batch = ?1",
            (batch.first_seq, item, route.target),
        )
        if rows and rows[0][0] is not None:
            target, state, attempts, error, last_ms, next_ms = rows[0]
            found = DeliveryState(
                route.rule, target, state, attempts, error or None, last_ms, next_ms
            )
        elif rows and item in decode_items(rows[0][3]):
            found = DeliveryState(route.rule, route.target, "pending", 0)
        else:
            found = DeliveryState(route.rule, route.target, "delivered", 1)
        states.append(found)
    return states
