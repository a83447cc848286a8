"""`QueueStore` over SQLite."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

import orjson

from eventd.core.queue_messages import DEDUP_WINDOW_MS, Message, NewMessage, decode_content
from eventd.store import queues
from eventd.store.events import Admission
from eventd.store.notices import QueueChanged
from eventd.store.queues import Change, Changed, NewTasks, QueueCounts, Removed, Sent
from eventd.store.sqlite.database import Database, Transaction, WhenFull
from eventd.store.sqlite.room import Room

_READ = (
    "SELECT seq, message.id, sent_ms, visible_ms, receives, first_received_ms, content "
    "FROM json_each(?) AS wanted CROSS JOIN message ON seq = wanted.value "
    "CROSS JOIN message_body USING (seq) ORDER BY wanted.key"
)
_QUEUES = (  # With an OR, every queue would be read to find one.
    "(SELECT * FROM queue WHERE ?1 IS NULL "
    "UNION ALL SELECT * FROM queue WHERE id IN (SELECT value FROM json_each(?1))) AS q"
)
_HIDDEN = "FROM message WHERE queue = q.id AND is_blocked IN (0, 1) AND visible_ms > ?2"
_COUNTS = f"""
    SELECT id, size, (SELECT count(*) {_HIDDEN} AND receives),
        (SELECT count(*) {_HIDDEN} AND NOT receives), expired,
        (SELECT min(sent_ms) FROM message WHERE queue = q.id),
        (SELECT min(at_ms) FROM message_key WHERE queue = q.id)
    FROM {_QUEUES}
"""


class SqliteQueues:
    def __init__(self, database: Database, room: Room) -> None:
        self._database = database
        self._room = room

    def send(self, messages: Sequence[NewMessage], now_ms: int) -> Awaitable[list[Sent]]:
        def step(transaction: Transaction) -> list[Sent]:
            self._room.admit(transaction, Admission.NEW, now_ms)
            return self.add(transaction, messages)

        return self._database.write(step, WhenFull.REFUSE)

    def add(self, transaction: Transaction, messages: Sequence[NewMessage]) -> list[Sent]:
        counters, results, new = transaction.counts.counters, [], []
        for message in messages:
            sent = Sent(counters.next_message, message.id, False)
            if message.dedup_key is not None:
                sent = _first_with_key(transaction, message, sent)
            if not sent.is_duplicate:
                counters.next_message += 1
                new.append((sent.seq, message))
            results.append(sent)
        transaction.executemany(
            "INSERT INTO message VALUES (?1, ?2, ?3, ?4, "
            "EXISTS (SELECT 1 FROM message WHERE group_key = ?4), ?5, ?6, ?7, ?8, ?9)",
            [
                (
                    seq,
                    m.queue,
                    m.id,
                    m.group_key,
                    m.visible_ms,
                    m.receives,
                    m.sent_ms,
                    m.first_received_ms,
                    len(m.content),
                )
                for seq, m in new
            ],
        )
        transaction.executemany(
            "INSERT INTO message_body VALUES (?, ?)", [(seq, m.content) for seq, m in new]
        )
        for queue, count in Counter([m.queue for _, m in new]).items():
            _count(transaction, queue, count)
            transaction.notices.append(QueueChanged(queue))
        self._room.count_written(sum([300 + len(m.content) for _, m in new]))
        return results

    def receive(
        self, queue: str, limit: int, now_ms: int, until_ms: int
    ) -> Awaitable[list[Message]]:
        def step(transaction: Transaction) -> list[Message]:
            def read(sql: str, values: Sequence[object]) -> list[Any]:
                return transaction.execute(sql, values).fetchall()

            seqs = str(_receivable(read, queue, limit, now_ms))
            transaction.execute(
                "UPDATE message SET visible_ms = ?, receives = receives + 1, "
                "first_received_ms = coalesce(first_received_ms, ?) "
                "WHERE seq IN (SELECT value FROM json_each(?))",
                (until_ms, now_ms, seqs),
            )
            return self._messages(read(_READ, (seqs,)))

        return self._database.write(step)

    def change(
        self, queue: str, changes: Sequence[Change], tasks: NewTasks | None = None
    ) -> Awaitable[list[Changed]]:
        return self._database.write(partial(self._change, queue, changes, tasks))

    def remove(
        self, queue: str, sent_through_ms: int, keys_through_ms: int, *, is_expiry: bool
    ) -> Awaitable[Removed]:
        def step(transaction: Transaction) -> Removed:
            rows = transaction.execute(
                "SELECT seq, group_key, id, bytes FROM message INDEXED BY message_by_age "
                "WHERE queue = ? AND sent_ms <= ? ORDER BY sent_ms, seq LIMIT ?",
                (queue, sent_through_ms, queues.REMOVED_ROWS),
            ).fetchall()
            chunk = _within(rows, queues.REMOVED_BYTES)
            _delete(transaction, queue, chunk, is_expiry=is_expiry)
            keys = transaction.execute(
                "DELETE FROM message_key WHERE key IN "
                "(SELECT key FROM message_key WHERE queue = ? AND at_ms <= ? LIMIT ?)",
                (queue, keys_through_ms, queues.REMOVED_ROWS),
            )
            has_more = len(chunk) < len(rows) or queues.REMOVED_ROWS in (len(rows), keys.rowcount)
            return Removed([row[2] for row in chunk], has_more)

        return self._database.write(step)

    def forget(self, queue: str) -> Awaitable[None]:
        def step(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM queue WHERE id = ? AND NOT size", (queue,))

        return self._database.write(step)

    async def next_visible_ms(self, queue: str) -> int | None:
        sql = "SELECT min(visible_ms) FROM message WHERE queue = ? AND is_blocked = 0"
        visible_ms: int | None = self._database.read(sql, (queue,))[0][0]
        return visible_ms

    async def receivable(self, queue: str, limit: int, now_ms: int) -> list[Message]:
        with self._database.snapshot():
            return await self.read(_receivable(self._database.read, queue, limit, now_ms))

    async def read(self, seqs: Sequence[int]) -> list[Message]:
        return self._messages(self._database.read(_READ, (str(list(seqs)),)))

    async def peek(self, queue: str, after: tuple[int, int], limit: int) -> list[Message]:
        with self._database.snapshot():
            rows = self._database.read(
                "SELECT seq, bytes FROM message WHERE queue = ? AND (sent_ms, seq) > (?, ?) "
                "ORDER BY sent_ms, seq LIMIT ?",
                (queue, *after, limit),
            )
            return await self.read([row[0] for row in _within(rows, queues.PAGE_BYTES)])

    async def counts(self, queues: Sequence[str] | None, now_ms: int) -> dict[str, QueueCounts]:
        rows = await self._database.read_slowly(_COUNTS, (_names(queues), now_ms))
        return {queue: QueueCounts(*counts) for queue, *counts in rows}

    async def tasks(self, queues: Sequence[str] | None) -> dict[str, bytes]:
        sql = f"SELECT id, tasks FROM {_QUEUES} WHERE tasks IS NOT NULL"
        return dict(self._database.read(sql, (_names(queues),)))

    def _change(
        self,
        queue: str,
        changes: Sequence[Change],
        tasks: NewTasks | None,
        transaction: Transaction,
    ) -> list[Changed]:
        found = {
            seq: rest
            for seq, *rest in transaction.execute(
                "SELECT seq, group_key, receives, visible_ms FROM message "
                "WHERE seq IN (SELECT value FROM json_each(?)) AND +queue = ?",
                (str([change.seq for change in changes]), queue),
            )
        }
        results, deleted, updated, moved = [], [], [], []
        for change in changes:
            results.append(verdict := _judge(change, found.get(change.seq)))
            if verdict is Changed.DONE and change.visible_ms is None:
                deleted.append((change.seq, found.pop(change.seq)[0]))
                moved += [change.moved] if change.moved else []
            elif verdict is Changed.DONE:
                updated.append((change.visible_ms, change.uncount, change.seq))
        if tasks is not None:
            if set(results) - {Changed.DONE}:
                raise queues.TasksChanged
            _replace_tasks(transaction, queue, tasks)
        if updated:
            sql = "UPDATE message SET visible_ms = ?, receives = receives - ? WHERE seq = ?"
            transaction.executemany(sql, updated)
            transaction.notices.append(QueueChanged(queue))
        _delete(transaction, queue, deleted)
        if moved:
            self.add(transaction, moved)
        return results

    def _messages(self, rows: Sequence[Any]) -> list[Message]:
        with self._database.decoding():
            return [Message._make((*row[:-1], decode_content(row[-1]))) for row in rows]


def _first_with_key(transaction: Transaction, message: NewMessage, sent: Sent) -> Sent:
    sql = "SELECT seq, id FROM message_key WHERE key = ? AND at_ms > ?"
    since_ms = message.sent_ms - DEDUP_WINDOW_MS
    if first := transaction.execute(sql, (message.dedup_key, since_ms)).fetchone():
        return Sent(first[0], first[1], True)
    transaction.execute(
        "REPLACE INTO message_key VALUES (?, ?, ?, ?, ?)",
        (message.dedup_key, message.queue, sent.seq, sent.id, message.sent_ms),
    )
    return sent


def _receivable(
    read: Callable[[str, Sequence[object]], list[Any]], queue: str, limit: int, now_ms: int
) -> list[int]:
    columns, rows = "seq, group_key, visible_ms, bytes", []
    for first in read(
        f"SELECT {columns} FROM message WHERE queue = ? AND is_blocked = 0 AND visible_ms <= ? "
        "ORDER BY visible_ms, seq LIMIT ?",
        (queue, now_ms, limit),
    ):
        if first[1] is None:
            rows.append(first)
        elif len(rows) < limit:
            sql = f"SELECT {columns} FROM message WHERE group_key = ? ORDER BY seq LIMIT ?"
            group = read(sql, (first[1], limit - len(rows)))
            rows += takewhile(lambda row: row[2] <= now_ms, group)
    return [row[0] for row in _within(rows, queues.PAGE_BYTES)]


def _judge(change: Change, row: Sequence[Any] | None) -> Changed:
    if row is None:
        return Changed.GONE
    _, receives, visible_ms = row
    is_hidden = change.if_hidden_at_ms is None or visible_ms > change.if_hidden_at_ms
    return Changed.DONE if is_hidden and change.if_receives in (None, receives) else Changed.STALE


def _delete(
    transaction: Transaction, queue: str, rows: Sequence[Any], *, is_expiry: bool = False
) -> None:
    """Each row begins with a message's `seq` and `group_key`."""
    if not rows:
        return
    seqs = (str([row[0] for row in rows]),)
    for table in ("message", "message_body"):
        transaction.execute(
            f"DELETE FROM {table} WHERE seq IN (SELECT value FROM json_each(?))", seqs
        )
    _count(transaction, queue, -len(rows), len(rows) * is_expiry)
    if groups := {(row[1],) for row in rows if row[1] is not None}:
        transaction.executemany(
            "UPDATE message SET is_blocked = 0 "
            "WHERE seq = (SELECT min(seq) FROM message WHERE group_key = ?) AND is_blocked",
            groups,
        )
        transaction.notices.append(QueueChanged(queue))


def _count(transaction: Transaction, queue: str, added: int, expired: int = 0) -> None:
    transaction.execute(
        "INSERT INTO queue VALUES (?1, ?2, ?3, NULL) "
        "ON CONFLICT (id) DO UPDATE SET size = size + ?2, expired = expired + ?3",
        (queue, added, expired),
    )


def _replace_tasks(transaction: Transaction, queue: str, tasks: NewTasks) -> None:
    stored = transaction.execute("SELECT tasks FROM queue WHERE id = ?", (queue,)).fetchone()
    if (stored and stored[0]) != tasks.before:
        raise queues.TasksChanged
    _count(transaction, queue, 0)
    transaction.execute("UPDATE queue SET tasks = ? WHERE id = ?", (tasks.after, queue))
    transaction.notices.append(QueueChanged(queue, has_tasks=True))


def _within(rows: list[Any], size_bytes: int) -> list[Any]:
    """The first of them, until there are that many bytes. Each ends with its size."""
    return rows[: 1 + bisect_left(list(accumulate([row[-1] for row in rows])), size_bytes)]


def _names(queues: Sequence[str] | None) -> str | None:
    return None if queues is None else orjson.dumps(queues).decode()
