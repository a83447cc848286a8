"""Finding an event by its id, and where each of its deliveries stands."""

from functools import partial
from itertools import islice

import anyio.lowlevel

from eventd.core.model import Route
from eventd.store import history
from eventd.store.events import MAX_COPIES, DeliveryTrace, EventTrace
from eventd.store.sqlite import batches, schedules
from eventd.store.sqlite.database import Database

_STRIDE = 20_000  # Events looked through between yields to other work.


async def trace(database: Database, wanted_id: str) -> list[EventTrace]:
    delayed = await schedules.delayed_with_id(database, wanted_id, MAX_COPIES)
    found, needle = list(map(history.trace_delayed, delayed)), history.needle_for(wanted_id)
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
                offsets = history.offsets_of(wanted_id, batch, hashes)
                found += [
                    history.trace_event(batch, offset, partial(_find, database, before))
                    for offset in islice(offsets, MAX_COPIES - len(found))
                ]
        await anyio.lowlevel.checkpoint()
    return found


def _find(database: Database, seq: int, item: int, route: Route) -> DeliveryTrace | None:
    rows = database.read(
        "SELECT target, iif(attempts, 'retrying', 'pending'), attempts, error, tried_ms, "
        "due_ms FROM retry WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT target, 'dead', attempts, reason, dead_ms, NULL "
        "FROM dead WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT ?3, state, attempts, error, at_ms, NULL "
        "FROM outcome WHERE batch = ?1 AND item = ?2 UNION ALL "
        "SELECT NULL, NULL, NULL, items, NULL, NULL FROM pending WHERE target = ?3 AND batch = ?1",
        (seq, item, route.target),
    )
    if rows and rows[0][0] is not None:
        target, state, attempts, error, last_ms, next_ms = rows[0]
        return DeliveryTrace(route.rule, target, state, attempts, error or None, last_ms, next_ms)
    with database.decoding():
        is_fresh = bool(rows) and item in batches.decode_items(rows[0][3])
    return DeliveryTrace(route.rule, route.target, "pending", 0) if is_fresh else None
