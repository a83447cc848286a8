"""Making pages of dead letters out of what a store's queries find.

A query's rows have a `DeadLetter`'s fields, with a batch and an item in place of the delivery.
"""

from collections.abc import Sequence
from typing import Any

from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, reason_group
from eventd.store.batches import BatchCache
from eventd.store.deliveries import DELIVERY_BYTES, LetterCursor, PageLimit, Work

PAGE_BYTES = 1024**2
PURGED_NOTE = "purged from the DLQ"


async def listed(
    cache: BatchCache,
    rows: Sequence[Any],
    wanted: DeadLetterFilter,
    cursor: LetterCursor,
    limit: int,
) -> tuple[list[DeadLetter], LetterCursor | None]:
    """`rows` are the next `limit` after the cursor that have the wanted id, if one is given."""
    matching = [
        row
        for row in rows
        if wanted.target in (None, row[1])
        and (wanted.since_ms is None or row[6] >= wanted.since_ms)
        and (wanted.until_ms is None or row[6] <= wanted.until_ms)
        and (wanted.numbers is None or row[0] in wanted.numbers)
        and (wanted.group is None or reason_group(row[4]) == wanted.group)
    ]
    letters = await _load(cache, matching, PAGE_BYTES)
    if len(letters) < len(matching):
        return letters, cursor._replace(after=letters[-1].number)
    has_more = len(rows) == limit and rows[-1][0] < cursor.last
    return letters, cursor._replace(after=rows[-1][0]) if has_more else None


async def to_offer(cache: BatchCache, rows: Sequence[Any], limit: PageLimit) -> Work:
    """`rows` are one more than the limit, if there are so many."""
    letters = await _load(cache, rows[: limit.deliveries], limit.size_bytes)
    size_bytes = sum([len(letter.delivery.event) + DELIVERY_BYTES for letter in letters])
    return Work(size_bytes=size_bytes, has_more=len(letters) < len(rows), letters=letters)


async def _load(cache: BatchCache, rows: Sequence[Any], size_bytes: int) -> list[DeadLetter]:
    found = await cache.scattered([(row[-2], row[-1]) for row in rows], size_bytes)
    return [DeadLetter._make((*row[:-2], d)) for row, d in zip(rows, found, strict=False)]
