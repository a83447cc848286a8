"""Reading dead letters, and the step that moves them on."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from eventd.core.batch import id_hash
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount
from eventd.store import letters
from eventd.store.batches import BatchCache
from eventd.store.deliveries import LetterCursor, LetterResult, Letters, PageLimit, Work
from eventd.store.postgres.bodies import BatchGone
from eventd.store.postgres.commit import Document
from eventd.store.postgres.database import Database
from eventd.store.postgres.journal import RowNews
from eventd.store.postgres.shards import Sharder
from eventd.store.storage import Spread

T = TypeVar("T")
_READS = 20  # Of one page, while letters are purged and swept from under it.
_SELECT = "SELECT number, target, attempts, code, reason, exhausted, dead_ms, pos, item FROM dead"
_IN_INDEX = "AND number + 0 > $1 AND number + 0 <= $2 ORDER BY number + 0 LIMIT $3"


def redrive(
    found: Sequence[DeadLetter],
    targets: Mapping[str, str],
    now_ms: int,
    sharder: Sharder,
    spreads: Mapping[str, Spread],
) -> Document:
    moves, shards = [], {}
    for letter in found:
        target, delivery = targets.get(letter.target, letter.target), letter.delivery
        shard = sharder.shard_of(target, delivery.event, spreads.get(target))
        shards[target, shard] = True
        own_policy = delivery.route.has_own_policy
        moves.append(
            {"number": letter.number, "target": target, "shard": shard, "own_policy": own_policy}
        )
    news = RowNews(list(shards), were_redriven=True)
    return _moving(moves, now_ms) | {"notices": [news], "totals": {"added": 1}}


def purge(found: Sequence[DeadLetter], now_ms: int, reason: str | None) -> Document:
    end = {"state": "dropped", "note": f" ({reason or letters.PURGED_NOTE})"}
    moves = [{"number": letter.number} | end for letter in found]
    return _moving(moves, now_ms) | {"dropped_each": int(reason is not None)}


def offers(results: Sequence[LetterResult], now_ms: int, note_length: int | None) -> Document:
    moves: list[Document] = [
        {"number": number, "state": "dead", "note": f" ({note})"}
        if was_moved
        else {"number": number, "note": f" ({note[:note_length]})"}
        for number, was_moved, note in results
    ]
    return _moving(moves, now_ms)


async def page(
    database: Database,
    cache: BatchCache,
    wanted: DeadLetterFilter,
    cursor: LetterCursor,
    limit: int,
) -> tuple[list[DeadLetter], LetterCursor | None]:
    values: list[object] = []
    where = "number > $1 AND number <= $2 ORDER BY number LIMIT $3"
    if wanted.id is not None:
        where, values = f"id_hash = $4 {_IN_INDEX}", [id_hash(wanted.id)]
    elif wanted.target is not None:
        where, values = f"target = $4 {_IN_INDEX}", [wanted.target]

    async def read() -> tuple[list[DeadLetter], LetterCursor | None]:
        rows = await database.read(f"{_SELECT} WHERE {where}", *cursor, limit, *values)
        found, following = await letters.listed(cache, rows, wanted, cursor, limit)
        _check_whole(found)
        return [letter for letter in found if wanted.id in (None, letter.delivery.id)], following

    return await _until_whole(database, read)


async def reasons(database: Database, target: str, latest: int) -> list[ReasonCount]:
    rows = await database.read(
        "SELECT reason, count(*), min(dead_ms), max(dead_ms) FROM (SELECT reason, dead_ms "
        "FROM dead WHERE target = $1 ORDER BY number + 0 DESC LIMIT $2) AS latest GROUP BY reason",
        *(target, latest),
    )
    return list(map(ReasonCount._make, rows))


async def for_queue(
    database: Database, cache: BatchCache, want: Letters, last_seq: int, limit: PageLimit
) -> Work:
    async def read() -> Work:
        rows = await database.read(
            f"{_SELECT} WHERE forward_arn = $4 {_IN_INDEX}",
            *(want.after_number, last_seq, limit.deliveries + 1, want.queue_arn),
            is_backlog=True,
        )
        work = await letters.to_offer(cache, rows, limit)
        _check_whole(work.letters)
        return work

    return await _until_whole(database, read)


def _moving(moves: list[Document], now_ms: int) -> Document:
    return {"do": "move_letters", "moves": moves, "now_ms": now_ms}


def _check_whole(found: Sequence[DeadLetter]) -> None:
    for letter in found:
        if not letter.delivery.event:
            raise BatchGone(f"the event of letter {letter.number} is missing")


async def _until_whole(database: Database, read: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_READS):
        try:
            return await read()
        except BatchGone as error:
            gone = error
    return database.fail(gone)
