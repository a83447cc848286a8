"""Finding an event by its id, and where deliveries stand."""

from collections import defaultdict
from collections.abc import Sequence

import anyio.lowlevel

from eventd.store import history
from eventd.store.events import MAX_COPIES, DeliveryTrace, EventTrace, Routed
from eventd.store.sqlite import batches, schedules
from eventd.store.sqlite.database import Database

_STRIDE = 20_000  # Events looked through between yields to other work.
_WANTED = "batch = ?1 AND item IN (SELECT value FROM json_each(?2))"
_STATES = f"""
    SELECT batch, item, target, iif(attempts, 'retrying', 'pending'), attempts, error, tried_ms,
        due_ms
    FROM retry WHERE {_WANTED}
    UNION ALL SELECT batch, item, target, 'dead', attempts, reason, dead_ms, NULL
    FROM dead WHERE {_WANTED}
    UNION ALL SELECT batch, item, NULL, state, attempts, error, at_ms, NULL
    FROM outcome WHERE {_WANTED}
"""


async def trace(database: Database, wanted_id: str) -> list[EventTrace]:
    delayed = await schedules.delayed_with_id(database, wanted_id, MAX_COPIES)
    found, needle = list(map(history.trace_delayed, delayed)), history.needle_for(wanted_id)
    before, room = database.counts.counters.next_seq, history.TraceRoom(wanted_id, len(found))
    while not room.is_full and (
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
                for offset, routed in room.take(batch, hashes).items():
                    found.append(
                        history.trace_event(batch, offset, routed, states(database, routed))
                    )
        await anyio.lowlevel.checkpoint()
    return found


def states(database: Database, wanted: Sequence[Routed]) -> list[DeliveryTrace]:
    """Call it within a snapshot."""
    items: defaultdict[int, list[int]] = defaultdict(list)
    for each in wanted:
        items[each.batch].append(each.item)
    rows = [row for seq in items for row in database.read(_STATES, (seq, str(items[seq])))]
    fresh = set()
    with database.decoding():
        for target, seq in {(each.route.target, each.batch) for each in wanted}:
            sql = "SELECT items FROM pending WHERE target = ? AND batch = ?"
            for (packed,) in database.read(sql, (target, seq)):
                fresh.update([(seq, item) for item in batches.decode_items(packed)])
    return history.states_of(wanted, rows, fresh)
