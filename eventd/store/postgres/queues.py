"""`QueueStore` over PostgreSQL, as `routines/4_queues.sql` takes its steps.

A commit first locks each queue that it changes. So any node serves any queue, one commit at a time,
and a queue's messages are numbered in the order in which they became visible to all.
"""

import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from eventd.core.queue_messages import DEDUP_WINDOW_MS, Message, NewMessage, decode_content
from eventd.store import queues
from eventd.store.events import Admission
from eventd.store.postgres.commit import Commit, Document, Outcome, Step
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.journal import QueueNews
from eventd.store.postgres.prune import Pruner
from eventd.store.postgres.writer import Writer
from eventd.store.queues import Change, Changed, NewTasks, QueueCounts, Removed, Sent

LOCKS = 64  # Queues share so many, since the server's table of locks is small.

_encode = msgspec.json.Encoder().encode
_HIDDEN = "FROM message WHERE queue = q.id AND is_blocked = ANY ('{f,t}') AND visible_ms > $2"
_QUEUES = (
    "(SELECT * FROM queue WHERE $1::jsonb IS NULL "
    "UNION ALL SELECT * FROM queue WHERE id = ANY (texts($1))) AS q"
)
_COUNTS = f"""
    SELECT id, size, (SELECT count(*) {_HIDDEN} AND receives > 0),
        (SELECT count(*) {_HIDDEN} AND receives = 0), expired,
        (SELECT sent_ms FROM message WHERE queue = q.id AND sent_ms IS NOT NULL
            ORDER BY sent_ms LIMIT 1),
        (SELECT at_ms FROM message_key WHERE queue = q.id ORDER BY at_ms LIMIT 1)
    FROM {_QUEUES}
"""


def to_add(commit: Commit, messages: Sequence[NewMessage]) -> Document:
    """For any step that adds messages."""
    _lock(commit, *[message.queue for message in messages])
    commit.added_bytes += sum([len(message.content) for message in messages])
    first = commit.take_numbers(len(messages))
    rows = [
        message._asdict() | {"seq": number, "content": commit.attach(message.content)}
        for number, message in enumerate(messages, first)
    ]
    news = list(map(QueueNews, {message.queue for message in messages}))
    return {"messages": rows, "window_ms": DEDUP_WINDOW_MS, "notices": news}


class PostgresQueues:
    def __init__(self, database: Database, feed: Feed, writer: Writer, pruner: Pruner) -> None:
        self._database = database
        self._feed = feed
        self._writer = writer
        self._pruner = pruner

    def send(self, messages: Sequence[NewMessage], now_ms: int) -> Awaitable[list[Sent]]:
        admit = self._pruner.admitter(Admission.NEW, now_ms)

        async def build(commit: Commit) -> Step[list[Sent]]:
            admit(commit)
            document = to_add(commit, messages) | {"do": "send"}
            return Step(document, lambda outcome: list(map(Sent._make, outcome.result)))

        return self._writer.write(build, may_be_refused=True)

    def receive(
        self, queue: str, limit: int, now_ms: int, until_ms: int
    ) -> Awaitable[list[Message]]:
        """A commit's results are kept in the journal, so the bodies are read afterwards."""
        limits = {"most": limit, "most_bytes": queues.PAGE_BYTES}
        taken = self._write("receive", queue, {"now_ms": now_ms, "until_ms": until_ms} | limits)

        async def read() -> list[Message]:
            receives = dict(await taken)
            found = await self.read(list(receives)) if receives else []
            # Another consumer may have had one since, if it was not hidden for long.
            return [
                each._replace(receives=receives[each.seq], visible_ms=until_ms) for each in found
            ]

        return read()

    def change(
        self, queue: str, changes: Sequence[Change], tasks: NewTasks | None = None
    ) -> Awaitable[list[Changed]]:
        async def build(commit: Commit) -> Step[list[Changed]]:
            _lock(commit, queue)
            document = to_add(commit, [change.moved for change in changes if change.moved])
            moved = iter(document.pop("messages"))
            document |= {"do": "change_messages", "queue": queue}
            document["changes"] = [
                change._asdict() | {"moved": next(moved) if change.moved else None}
                for change in changes
            ]
            if tasks is not None:
                before = tasks.before and commit.attach(tasks.before)
                document["tasks"] = {"before": before, "after": commit.attach(tasks.after)}
                document["notices"].append(QueueNews(queue, has_tasks=True))
            return Step(document, _changed)

        return self._writer.write(build)

    def remove(
        self, queue: str, sent_through_ms: int, keys_through_ms: int, *, is_expiry: bool
    ) -> Awaitable[Removed]:
        given = {"sent_ms": sent_through_ms, "keys_ms": keys_through_ms, "is_expiry": is_expiry}
        given |= {"most": queues.REMOVED_ROWS, "most_bytes": queues.REMOVED_BYTES}
        return self._write("remove_messages", queue, given, Removed._make)

    def forget(self, queue: str) -> Awaitable[None]:
        return self._write("forget_queue", queue, {})

    async def next_visible_ms(self, queue: str) -> int | None:
        rows = await self._database.read(
            "SELECT visible_ms FROM message WHERE queue = $1 AND is_blocked = false "
            "AND visible_ms IS NOT NULL ORDER BY visible_ms LIMIT 1",
            queue,
        )
        # Every consumer asks this first, and a pipe may have been stopped while this node was away.
        await self._feed.wait_for_catalog_of_join()
        return rows[0][0] if rows else None

    async def receivable(self, queue: str, limit: int, now_ms: int) -> list[Message]:
        chosen = "receivable($1, $2, $3, $4)"
        return await self._messages(chosen, queue, now_ms, limit, queues.PAGE_BYTES)

    async def read(self, seqs: Sequence[int]) -> list[Message]:
        return await self._messages("numbers($1)", _encode(seqs))

    async def peek(self, queue: str, after: tuple[int, int], limit: int) -> list[Message]:
        rows = await self._database.read(
            "SELECT seq FROM (SELECT seq, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes FROM ("
            "  SELECT seq, bytes FROM message WHERE queue = $1 AND sent_ms IS NOT NULL"
            "  AND (sent_ms, seq) > ($2, $3) ORDER BY sent_ms, seq LIMIT $4"
            ") AS following) AS sized (seq, earlier_bytes) WHERE earlier_bytes < $5",
            *(queue, *after, limit, queues.PAGE_BYTES),
        )
        return await self.read([row[0] for row in rows])

    async def counts(self, queues: Sequence[str] | None, now_ms: int) -> dict[str, QueueCounts]:
        rows = await self._database.read(_COUNTS, _names(queues), now_ms, is_slow=True)
        return {queue: QueueCounts(*counts) for queue, *counts in rows}

    async def tasks(self, queues: Sequence[str] | None) -> dict[str, bytes]:
        sql = f"SELECT id, tasks FROM {_QUEUES} WHERE tasks IS NOT NULL"
        return dict(map(tuple, await self._database.read(sql, _names(queues))))

    async def _messages(self, seqs_sql: str, *values: object) -> list[Message]:
        rows = await self._database.read(
            f"SELECT found.* FROM unnest({seqs_sql}) WITH ORDINALITY AS wanted (number, place), "
            "LATERAL (SELECT seq, id, sent_ms, visible_ms, receives, first_received_ms, "
            "(SELECT content FROM message_body WHERE seq = number) "
            "FROM message WHERE seq = number OFFSET 0) AS found ORDER BY place",
            *values,
        )
        try:
            return [Message._make((*row[:-1], decode_content(row[-1]))) for row in rows]
        except (ValueError, TypeError) as error:
            self._database.fail(error)

    def _write(
        self, action: str, queue: str, given: Document, answer: Callable[[Any], Any] = lambda x: x
    ) -> Awaitable[Any]:
        async def build(commit: Commit) -> Step[Any]:
            _lock(commit, queue)
            return Step(given | {"do": action, "queue": queue}, lambda done: answer(done.result))

        return self._writer.write(build)


def _lock(commit: Commit, *names: str) -> None:
    locks = {zlib.crc32(name.encode()) % LOCKS for name in set(names)}
    commit.header["queue_locks"] = sorted(locks.union(commit.header.get("queue_locks", ())))


def _changed(outcome: Outcome) -> list[Changed]:
    if outcome.is_refused:
        raise queues.TasksChanged
    return list(map(Changed, outcome.result))


def _names(queues: Sequence[str] | None) -> bytes | None:
    return None if queues is None else _encode(queues)
