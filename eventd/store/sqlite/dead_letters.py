"""The dead-letter queue."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.core.model import Failure
from eventd.store.batches import BatchCache
from eventd.store.deliveries import LetterCursor, LetterResult, Letters, PageLimit, Work
from eventd.store.letters import PURGED_NOTE, listed, to_offer
from eventd.store.notices import LettersAdded, WorkAdded
from eventd.store.sqlite import settle
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.sweep import mark_for_pruning

_LONGEST_ID = 40
_SELECT = "SELECT number, target, attempts, code, reason, exhausted, dead_ms, batch, item FROM dead"


def add(
    transaction: Transaction,
    target: str,
    failures: Sequence[Failure],
    now_ms: int,
    error_length: int | None,
) -> int:
    removed = settle.remove(transaction, target, [failure.delivery for failure in failures], now_ms)
    assert removed == len(failures), "a delivery was dead-lettered that was not in the backlog"
    transaction.executemany(
        "INSERT INTO dead VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (
                *(target, d.batch, d.item, _indexed_id(d.id), attempts, code),
                *(reason[:error_length], exhausted, now_ms, d.route.dead_letter_arn or None),
            )
            for d, attempts, code, reason, exhausted in failures
        ],
    )
    queues = {failure.delivery.route.dead_letter_arn for failure in failures}
    transaction.notices += [LettersAdded(arn) for arn in queues if arn]
    totals = transaction.counts.totals(target)
    totals.dead += removed
    totals.dead_lettered += removed
    return totals.dead - removed


def redrive(
    transaction: Transaction, letters: Sequence[DeadLetter], targets: Mapping[str, str], now_ms: int
) -> int:
    rows = [
        (
            *(targets.get(letter.target, letter.target), *letter.delivery.position),
            *(letter.delivery.route.has_own_policy, now_ms, settle.UNKEYED, letter.reason),
        )
        for letter in letters
        if _delete(transaction, letter.number)
    ]
    transaction.executemany(
        "INSERT INTO retry VALUES (?2, ?3, ?1, ?4, 0, ?5, NULL, 0, ?6, ?7, NULL)", rows
    )
    if added := Counter(str(row[0]) for row in rows):
        backlogs = {name: transaction.counts.add_backlog(name, added[name]) for name in added}
        transaction.notices.append(WorkAdded(backlogs, are_rows=True, were_redriven=True))
    return len(rows)


def discard(transaction: Transaction, number: int, state: str, note: str, now_ms: int) -> bool:
    """Take a letter out for good. A trace goes on showing `state` and `note` for it."""
    if (gone := _delete(transaction, number)) is None:
        return False
    batch, item, attempts, reason = gone
    settle.record_outcomes(
        transaction, [(batch, item, state, attempts, f"{reason} ({note})", now_ms)]
    )
    mark_for_pruning(transaction, [batch])
    return True


def purge(
    transaction: Transaction, letters: Sequence[DeadLetter], now_ms: int, reason: str | None
) -> int:
    note = reason or PURGED_NOTE
    gone = [x for x in letters if discard(transaction, x.number, "dropped", note, now_ms)]
    for letter in gone if reason else ():
        transaction.counts.totals(letter.target).dropped += 1
    return len(gone)


def record_offers(
    transaction: Transaction, results: Sequence[LetterResult], now_ms: int, note_length: int | None
) -> None:
    for number, was_moved, note in results:
        if was_moved:
            discard(transaction, number, "dead", note, now_ms)
        else:
            transaction.execute(
                "UPDATE dead SET forward_arn = NULL, reason = reason || ? "
                "WHERE number = ? AND forward_arn IS NOT NULL",
                (f" ({note[:note_length]})", number),
            )


async def page(
    database: Database,
    cache: BatchCache,
    wanted: DeadLetterFilter,
    cursor: LetterCursor | None,
    limit: int,
) -> tuple[list[DeadLetter], LetterCursor | None]:
    where, values = "", []
    if wanted.id is not None:  # Format 1 stored every id whole.
        where, values = "event_id IN (?, ?) AND", [wanted.id, _indexed_id(wanted.id)]
    elif wanted.target is not None:
        where, values = "target = ? AND", [wanted.target]
    with database.snapshot():
        if cursor is None:
            cursor = LetterCursor(0, database.read("SELECT max(number) FROM dead")[0][0] or 0)
        rows = database.read(
            f"{_SELECT} WHERE {where} number > ? AND number <= ? ORDER BY number LIMIT ?",
            (*values, *cursor, limit),
        )
        return await listed(cache, rows, wanted, cursor, limit)


def reasons(database: Database, target: str, latest: int) -> list[ReasonCount]:
    rows = database.read(
        "SELECT reason, count(*), min(dead_ms), max(dead_ms) FROM (SELECT reason, dead_ms "
        "FROM dead WHERE target = ? ORDER BY number DESC LIMIT ?) GROUP BY reason",
        (target, latest),
    )
    return list(map(ReasonCount._make, rows))


async def for_queue(database: Database, cache: BatchCache, want: Letters, limit: PageLimit) -> Work:
    with database.snapshot():
        rows = database.read(
            f"{_SELECT} INDEXED BY dead_to_forward WHERE forward_arn = ? AND number > ? "
            "ORDER BY number LIMIT ?",
            (want.queue_arn, want.after_number, limit.deliveries + 1),
        )
        return await to_offer(cache, rows, limit)


def queues_with_letters(database: Database, among: Sequence[str] | None) -> list[str]:
    """One seek for each queue, rather than a scan of all their letters."""
    if among is not None:
        sql = "SELECT 1 FROM dead WHERE forward_arn = ? LIMIT 1"
        return [name for name in among if database.read(sql, (name,))]
    arns = [""]
    sql = "SELECT min(forward_arn) FROM dead WHERE forward_arn > ?"
    while (arn := database.read(sql, (arns[-1],))[0][0]) is not None:
        arns.append(arn)
    return arns[1:]


def _indexed_id(event_id: str) -> str:
    """A long id is stored as a digest, so that a letter fits the room reserved for it."""
    if len(event_id) <= _LONGEST_ID and event_id.isascii():
        return event_id
    return hashlib.blake2b(event_id.encode(), digest_size=_LONGEST_ID // 2).hexdigest()


def _delete(transaction: Transaction, number: int) -> tuple[int, int, int, str] | None:
    """The letter's batch, item, attempts and reason; None if another command got to it first."""
    for target, batch, item, attempts, reason in transaction.execute(
        "SELECT target, batch, item, attempts, reason FROM dead WHERE number = ?", (number,)
    ).fetchall():
        transaction.execute("DELETE FROM dead WHERE number = ?", (number,))
        transaction.counts.targets[target].dead -= 1
        return batch, item, attempts, reason
    return None
