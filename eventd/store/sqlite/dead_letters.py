"""The dead-letter queue."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from eventd.core.model import Delivery
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database, Transaction
from eventd.store.sqlite.queue import UNKEYED, TargetQueue, loosen, record_outcomes

_COLUMNS = "number, target, batch, item, event_id, attempts, code, reason, exhausted, dead_ms"


class Failure(NamedTuple):
    """A delivery that has been given up on."""

    delivery: Delivery
    code: str
    reason: str
    exhausted: str = ""  # MaximumRetryAttempts or MaximumEventAgeInSeconds, as AWS says it.


class Burial(NamedTuple):
    """A delivery actor's message to the DLQ actor."""

    queue: TargetQueue
    failures: list[Failure]
    stored: Callable[[], None]


class DeadLetter(NamedTuple):
    number: int
    target: str
    batch: int
    item: int
    event_id: str
    attempts: int
    code: str
    reason: str
    exhausted: str
    dead_ms: int


class DeadLetterFilter(msgspec.Struct, frozen=True, kw_only=True):
    target: str | None = None
    id: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None


def bury(
    transaction: Transaction, queue: TargetQueue, failures: list[Failure], now_ms: int
) -> None:
    removed = queue.remove(transaction, [failure.delivery for failure in failures], now_ms)
    assert removed == len(failures), "a delivery was dead-lettered that was not in the backlog"
    transaction.executemany(
        "INSERT INTO dead VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (
                *(queue.target, d.batch, d.item, d.id, d.attempts),
                *(code, reason, exhausted, now_ms, d.route.dead_letter_arn or None),
            )
            for d, code, reason, exhausted in failures
        ],
    )
    totals = transaction.tally.totals(queue.target)
    totals.dead += removed
    totals.dead_lettered += removed


def redrive(
    transaction: Transaction,
    letters: Sequence[tuple[DeadLetter, bool]],
    resolve: Callable[[str], str],
    now_ms: int,
) -> int:
    """Put letters, each with whether its route has its own policy, back with fresh attempts."""
    rows = [
        (letter.batch, letter.item, resolve(letter.target), own, now_ms, UNKEYED, letter.reason)
        for letter, own in letters
        if _delete(transaction, letter)
    ]
    transaction.executemany(
        "INSERT INTO retry VALUES (?, ?, ?, ?, 0, ?, NULL, 0, ?, ?, NULL)", rows
    )
    for row in rows:
        transaction.tally.targets[row[2]].backlog += 1
    return len(rows)


def discard(
    transaction: Transaction, letters: Sequence[DeadLetter], state: str, note: str, now_ms: int
) -> int:
    """Take letters out for good. `trace` goes on showing `state` and `note` for them."""
    gone = [letter for letter in letters if _delete(transaction, letter)]
    record_outcomes(
        transaction,
        [(d.batch, d.item, state, d.attempts, f"{d.reason} ({note})", now_ms) for d in gone],
    )
    loosen(transaction, (letter.batch for letter in gone))
    return len(gone)


def keep(transaction: Transaction, letter: DeadLetter, note: str) -> None:
    """Stop offering a letter to its route's own dead-letter queue."""
    transaction.execute(
        "UPDATE dead SET forward_arn = NULL, reason = ? WHERE number = ?",
        (f"{letter.reason} ({note})", letter.number),
    )


def _delete(transaction: Transaction, letter: DeadLetter) -> bool:
    """False if another command got to it first."""
    if transaction.execute("DELETE FROM dead WHERE number = ?", (letter.number,)).rowcount:
        transaction.tally.targets[letter.target].dead -= 1
        return True
    return False


class DeadLetters:
    def __init__(self, database: Database, batches: Batches) -> None:
        self._database = database
        self._batches = batches

    def last_number(self) -> int:
        return int(self._database.read("SELECT coalesce(max(number), 0) FROM dead")[0][0])

    def page(
        self, wanted: DeadLetterFilter, after: int, last: int, limit: int
    ) -> tuple[list[DeadLetter], int]:
        """Look at up to `limit` letters; return those wanted, and the number to go on after."""
        where, values = "", []
        if wanted.id is not None:
            where, values = "event_id = ? AND", [wanted.id]
        elif wanted.target is not None:
            where, values = "target = ? AND", [wanted.target]
        rows = self._database.read(
            f"SELECT {_COLUMNS} FROM dead WHERE {where} number > ? AND number <= ? "
            "ORDER BY number LIMIT ?",
            (*values, after, last, limit),
        )
        letters = [
            letter
            for letter in map(DeadLetter._make, rows)
            if wanted.target in (None, letter.target)
            and (wanted.since_ms is None or letter.dead_ms >= wanted.since_ms)
            and (wanted.until_ms is None or letter.dead_ms <= wanted.until_ms)
        ]
        return letters, rows[-1][0] if len(rows) == limit else last

    def to_forward(self, limit: int) -> list[tuple[DeadLetter, str]]:
        rows = self._database.read(
            f"SELECT {_COLUMNS}, forward_arn FROM dead WHERE forward_arn IS NOT NULL "
            "ORDER BY number LIMIT ?",
            (limit,),
        )
        return [(DeadLetter._make(row[:-1]), row[-1]) for row in rows]

    def delivery(self, letter: DeadLetter) -> Delivery:
        """Call it before any await after reading the letter, or a sweep may come between."""
        with self._database.decoding():
            return self._batches.load(letter.batch).deliveries((letter.item,))[0]
