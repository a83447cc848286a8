"""What the PostgreSQL store keeps beside its rows: tallies, totals, marks and sequences."""

import msgspec

from eventd.store.deliveries import TargetCounts
from eventd.store.migrate.source import Source
from eventd.store.postgres.connecting import Connection
from eventd.store.postgres.schema import STRIDE
from eventd.store.storage import RESERVED_BYTES

_TALLIES = """
    INSERT INTO tally
    SELECT target, 0, sum(delivered), sum(retried), sum(dead_lettered), sum(dropped), sum(backlog),
        sum(dead)
    FROM (
        SELECT * FROM jsonb_populate_recordset(NULL::tally, $1)
        UNION ALL SELECT target, 0, 0, 0, 0, 0, cardinality(items), 0 FROM pending
        UNION ALL SELECT target, 0, 0, 0, 0, 0, 1, 0 FROM retry
        UNION ALL SELECT target, 0, 0, 0, 0, 0, 0, 1 FROM dead
    ) AS parts
    GROUP BY target HAVING sum(delivered + retried + dead_lettered + dropped + backlog + dead) > 0
"""
# Each must come to what the routines take off again as the rows go.
_SIZES = {
    "batch_bytes": "sum(bytes) FROM batch",
    "history_bytes": "sum(bytes) FROM batch WHERE pos >= (SELECT mark('history_from'))",
    "log_bytes": "sum(size) FROM (SELECT log_bytes(attempts) FROM first_success "
    "UNION ALL SELECT log_bytes(record) FROM attempt) AS sizes (size)",
    "reserved_bytes": f"sum(backlog * ({RESERVED_BYTES} + 4 * length(target))) FROM tally",
    "letter_bytes": "sum(letter_bytes(reason)) FROM dead",
    "key_bytes": "key_bytes() * count(*) FROM dedup",
    "schedule_bytes": "sum(schedule_bytes(document)) FROM schedule",
    "message_bytes": "coalesce(sum(message_bytes(bytes)), 0) "
    "+ key_bytes() * (SELECT count(*) FROM message_key) FROM message",
    "archive_bytes": "sum(100 + bytes) FROM archived",
}
_COUNTERS = ("accepted", "unmatched", "fired", "skipped")


async def write(source: Source, connection: Connection) -> None:
    """Once the rows are in."""
    counters, execute = source.counters, connection.execute
    await execute("SELECT raise_mark('history_from', $1)", counters.history_from_seq)
    await execute("SELECT raise_mark('catalog_version', $1)", counters.catalog_version)
    await execute("UPDATE cluster SET manual_clock_ms = $1", counters.manual_clock_ms)

    counts = [
        msgspec.structs.asdict(msgspec.json.decode(totals or b"{}", type=TargetCounts))
        | {"target": name, "backlog": 0, "dead": 0}
        for name, totals in source.rows("SELECT name, totals FROM target")
    ]
    await execute(_TALLIES, msgspec.json.encode(counts))
    for name, query in _SIZES.items():
        await execute(f"INSERT INTO total VALUES ($1, coalesce((SELECT {query}), 0))", name)
    for name in _COUNTERS:
        await execute("INSERT INTO total VALUES ($1, $2)", name, getattr(counters, name))

    # Events, messages and dead letters are all numbered from a commit's position.
    highest = max(counters.next_seq, counters.next_message, source.last_number("dead"))
    await execute("SELECT setval('commit_position', $1)", (highest // STRIDE + 1) * STRIDE)
    await execute("SELECT setval('schedule_id_seq', $1, false)", source.last_number("schedule") + 1)
