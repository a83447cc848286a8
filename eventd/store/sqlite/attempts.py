"""Writing, reading and trimming the attempt log. `store/attempt_log.py` has its form."""

from collections.abc import Collection, Sequence

from eventd.core.batch import SLOT_BITS
from eventd.store import attempt_log
from eventd.store.deliveries import Results
from eventd.store.events import AttemptLog, Routed
from eventd.store.sqlite.database import Database, Transaction

_LAST_NUMBER = "(SELECT coalesce(max(number), 0) FROM attempt WHERE batch = ?1 AND item = ?2)"


def append(transaction: Transaction, target: str, results: Results) -> int:
    """Returns about how many bytes it wrote."""
    packed, single = attempt_log.rows_for(results.attempts)
    if packed:
        transaction.executemany(
            "INSERT OR IGNORE INTO first_success VALUES (?2, ?1, ?3, ?4)",
            [(target, *row) for row in packed],
        )
    if single:
        transaction.executemany(
            f"INSERT INTO attempt VALUES (?1, ?2, {_LAST_NUMBER} + 1, ?3)", single
        )
        transaction.executemany(
            "DELETE FROM attempt WHERE batch = ?1 AND item = ?2 "
            f"AND number BETWEEN 2 AND {_LAST_NUMBER} - {attempt_log.LATEST_ATTEMPTS}",
            [row[:2] for row in single],
        )
    return sum([len(row.data) + len(target) for row in packed + single])


def read(database: Database, wanted: Sequence[Routed]) -> list[AttemptLog]:
    packed, single = [], []
    with database.snapshot():
        for key in {(each.batch, each.route.target) for each in wanted}:
            sql = "SELECT batch, attempts FROM first_success WHERE batch = ? AND target = ?"
            packed += database.read(sql, key)
        for each in wanted:
            single += database.read("SELECT * FROM attempt WHERE batch = ? AND item = ?", each[:2])
    with database.decoding():
        return attempt_log.logs_of(wanted, packed, single)


def delete(transaction: Transaction, seq: int) -> None:
    transaction.execute("DELETE FROM first_success WHERE batch = ?", (seq,))
    transaction.execute("DELETE FROM attempt WHERE batch = ?", (seq,))


def trim(transaction: Transaction, seq: int, offsets: Collection[int]) -> None:
    """Keep only what is about the batch's events at these offsets."""
    sql = "SELECT target, item, attempts FROM first_success WHERE batch = ?"
    rows = transaction.execute(sql, (seq,)).fetchall()
    transaction.execute("DELETE FROM first_success WHERE batch = ?", (seq,))
    transaction.executemany(
        "INSERT INTO first_success VALUES (?, ?, ?, ?)",
        [
            (seq, target, item, left)
            for target, item, data in rows
            if (left := attempt_log.keeping(data, offsets))
        ],
    )
    transaction.execute(
        f"DELETE FROM attempt WHERE batch = ? "
        f"AND item >> {SLOT_BITS} NOT IN (SELECT value FROM json_each(?))",
        (seq, str(list(offsets))),
    )
