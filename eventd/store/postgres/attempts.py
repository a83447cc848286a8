"""The attempt log's part in steps, and reading it. `store/attempt_log.py` has its form."""

from collections.abc import Collection, Sequence

import msgspec

from eventd.store import attempt_log
from eventd.store.deliveries import Results
from eventd.store.events import AttemptLog, Routed
from eventd.store.postgres.commit import Commit, Document
from eventd.store.postgres.database import Database

_encode = msgspec.json.Encoder().encode


def to_append(commit: Commit, results: Results) -> Document:
    """For a `settle` step."""
    packed, single = attempt_log.rows_for(results.attempts)
    return {"latest_attempts": attempt_log.LATEST_ATTEMPTS} | {
        key: [(seq, item, commit.attach(data)) for seq, item, data in rows]
        for key, rows in (("first_successes", packed), ("attempts", single))
        if rows
    }


async def read(database: Database, wanted: Sequence[Routed]) -> list[AttemptLog]:
    rows = await database.read(
        "SELECT pos, NULL, NULL, attempts FROM jsonb_array_elements($1) AS wanted, LATERAL ("
        "  SELECT * FROM first_success WHERE pos = (wanted->0)::bigint AND target = wanted->>1"
        "  OFFSET 0"
        ") AS found UNION ALL SELECT found.* FROM jsonb_array_elements($2) AS wanted, LATERAL ("
        "  SELECT * FROM attempt WHERE pos = (wanted->0)::bigint AND item = (wanted->1)::bigint"
        "  OFFSET 0"
        ") AS found",
        _encode(list({(each.batch, each.route.target) for each in wanted})),
        _encode([each[:2] for each in wanted]),
    )
    packed = [(seq, data) for seq, item, _, data in rows if item is None]
    single = [row for row in rows if row[1] is not None]
    return attempt_log.logs_of(wanted, packed, single)


async def trimmed(
    database: Database, seq: int, offsets: Collection[int]
) -> list[tuple[str, int, bytes | None]]:
    """Each of a batch's packed rows, with what is left of it once only these events are."""
    sql = "SELECT target, item, attempts FROM first_success WHERE pos = $1"
    rows = await database.read(sql, seq, is_slow=True)
    return [(target, item, attempt_log.keeping(data, offsets)) for target, item, data in rows]
