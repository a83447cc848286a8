"""Ways to make a daemon break each promise of its queues, which the ledger must then notice."""

import asyncio
import itertools

from eventd.core import queue_messages
from eventd.store.sqlite.queues import SqliteQueues
from eventd.store.sqlite.store import SqliteStore


def deletes_only_release():
    change = SqliteQueues.change
    SqliteQueues.change = lambda self, queue, changes: change(
        self, queue, [x._replace(visible_ms=0) for x in changes]
    )


def receives_hide_nothing():
    receive = SqliteQueues.receive
    SqliteQueues.receive = lambda self, queue, limit, now_ms, _until_ms: receive(
        self, queue, limit, now_ms, now_ms
    )


def moves_take_two_commits():
    settle = SqliteStore.settle

    async def send_then_settle(store, lease, results):
        messages, results.messages = results.messages, []
        await store.queues.send(messages, results.now_ms)
        await asyncio.sleep(0.1)  # So that a kill soon falls between them.
        await settle(store, lease, results)

    SqliteStore.settle = lambda self, lease, results: (
        send_then_settle if results.messages else settle
    )(self, lease, results)


def newest_come_first():
    placed, times_ms = queue_messages.placed, itertools.count(10**9, -1)
    queue_messages.placed = lambda *given: placed(*given)._replace(
        group_key=None, visible_ms=next(times_ms)
    )


# By the breach that each must cause.
QUEUE_SABOTAGE = {
    "back after a delete": deletes_only_release,
    "held by two at once": receives_hide_nothing,
    "queued twice": moves_take_two_commits,
    "out of group order": newest_come_first,
}
