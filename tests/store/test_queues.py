"""The contract of `QueueStore`."""

import random

import anyio
import pytest

from eventd.actors.context import Context
from eventd.config.catalog import Catalog
from eventd.core.errors import StorageFull
from eventd.core.queue_messages import DEDUP_WINDOW_MS, Content, checked, placed
from eventd.core.resources import Queue
from eventd.jobs.queue_retention import QueueRetention
from eventd.runtime.clock import ManualClock
from eventd.store import queues
from eventd.store.catalog import Edit
from eventd.store.deliveries import LeaseLost, Results
from eventd.store.notices import QueueChanged
from eventd.store.queues import Change, Changed, NewTasks, QueueCounts, TasksChanged
from tests.store.support import DAY, KIB, MIB, MINUTE, NOW

PLAIN, OTHER, FIFO = (Queue(name=name, id=name) for name in ("plain", "other", "q.fifo"))
LATER = NOW + MINUTE


def message(name, queue=PLAIN, at=NOW, size=0):
    """On a FIFO queue its group is its first letter."""
    return placed(queue, name, Content(name.ljust(size), name[0] if queue.is_fifo else None), at)


async def send(bench, *names, **options):
    sent = await bench.store.queues.send([message(name, **options) for name in names], NOW)
    return [each.seq for each in sent]


async def receive(bench, limit=10, queue=PLAIN, at=NOW):
    return [each.id for each in await bench.store.queues.receive(queue.id, limit, at, at + MINUTE)]


async def counts(bench, queue=PLAIN, at=NOW):
    return (await bench.store.queues.counts([queue.id], at))[queue.id]


async def test_a_received_message_is_hidden_until_its_time_even_after_a_restart(bench):
    await send(bench, "a", "b")
    await send(bench, "delayed", at=NOW + 5)
    await send(bench, "elsewhere", queue=OTHER)
    assert await receive(bench, 1) == ["a"]
    assert await counts(bench) == QueueCounts(3, 1, 1, 0, NOW, None)
    await bench.reopen()
    assert await receive(bench) == ["b"]
    assert await bench.store.queues.next_visible_ms(PLAIN.id) == NOW + 5
    assert await receive(bench, at=LATER - 1) == ["delayed"]
    again = await bench.store.queues.receive(PLAIN.id, 10, LATER, LATER + 1)
    assert [(x.id, x.receives, x.first_received_ms) for x in again] == [
        ("a", 2, NOW),
        ("b", 2, NOW),
    ]


async def test_a_number_is_never_used_again(bench):
    (first,) = await send(bench, "a")
    await bench.store.queues.change(PLAIN.id, [Change(first)])
    await bench.reopen()
    assert await send(bench, "b") > [first]


async def test_a_change_happens_only_on_its_conditions_and_in_its_own_queue(bench):
    a, b = await send(bench, "a", "b")
    await receive(bench)
    change = bench.store.queues.change
    assert await change(OTHER.id, [Change(a)]) == [Changed.GONE]
    stale = [Change(a, if_receives=2), Change(b, if_hidden_at_ms=LATER)]
    assert await change(PLAIN.id, stale) == [Changed.STALE] * 2
    twice = [Change(a, None, 1, LATER - 1), Change(a), Change(a, NOW)]
    assert await change(PLAIN.id, twice) == [Changed.DONE, Changed.GONE, Changed.GONE]
    await change(PLAIN.id, [Change(b, NOW, uncount=True)])
    assert [(x.id, x.receives) for x in await bench.store.queues.read([a, b])] == [("b", 0)]


async def test_a_move_and_its_task_are_one_write(bench):
    (a,) = await send(bench, "a")
    store, move = bench.store.queues, [Change(a, moved=message("moved", OTHER))]
    with pytest.raises(TasksChanged):
        await store.change(PLAIN.id, move, NewTasks(b"[0]", b"[1]"))
    assert ((await counts(bench)).size, await store.tasks(None)) == (1, {})
    assert await store.change(PLAIN.id, move, NewTasks(None, b"[1]")) == [Changed.DONE]
    assert await store.change(PLAIN.id, move) == [Changed.GONE]
    assert (await receive(bench), await receive(bench, queue=OTHER)) == ([], ["moved"])
    assert await store.tasks([PLAIN.id, OTHER.id]) == {PLAIN.id: b"[1]"}
    await store.forget(PLAIN.id)
    await store.forget(OTHER.id)  # It is not empty.
    assert list(await store.counts(None, NOW)) == [OTHER.id]


async def test_a_page_does_not_move_if_a_consumer_has_taken_some_of_it(bench):
    await send(bench, "a1", "b1", "a2", queue=FIFO)
    store = bench.store.queues
    page = await store.receivable(FIFO.id, 10, NOW)
    assert [(x.id, x.receives) for x in page] == [("a1", 0), ("a2", 0), ("b1", 0)]
    assert await receive(bench, 1, FIFO) == ["a1"]
    moves = [Change(x.seq, if_receives=0, moved=message(x.id, OTHER)) for x in page]
    for _ in ("in flight", "deleted"):
        with pytest.raises(TasksChanged):
            await store.change(FIFO.id, moves, NewTasks(None, b"[1]"))
        await store.change(FIFO.id, [Change(page[0].seq)])
    assert (await receive(bench, queue=OTHER), await store.tasks(None)) == ([], {})
    assert await store.change(FIFO.id, moves[1:], NewTasks(None, b"[1]")) == [Changed.DONE] * 2


async def test_a_delivery_moves_in_with_its_settling_or_not_at_all(bench):
    await bench.publish("e1", "e2")
    first, second = await bench.fresh()
    await bench.settle(delivered=[first], messages=[message("e1")])
    await bench.store.release(lease := await bench.lease())
    late = Results(now_ms=NOW, is_urgent=True, delivered=[second], messages=[message("e2")])
    with pytest.raises(LeaseLost):
        await bench.store.settle(lease, late)
    assert (await receive(bench), (await bench.counts()).backlog) == (["e1"], 1)


async def test_a_key_deduplicates_for_its_window_and_outlives_its_message(bench):
    def keyed(name, at):
        return checked(FIFO, name, Content(name, "g", "key"), at)

    store, ends_ms = bench.store.queues, NOW + DEDUP_WINDOW_MS
    first, second = await store.send([keyed("a", NOW), keyed("b", NOW)], NOW)
    assert (first.is_duplicate, second) == (False, (first.seq, "a", True))
    await store.change(FIFO.id, [Change(first.seq)])
    assert await store.send([keyed("c", ends_ms - 1)], NOW) == [second]
    assert (await store.send([keyed("d", ends_ms)], NOW))[0][1:] == ("d", False)
    await store.remove(FIFO.id, -1, ends_ms, is_expiry=True)
    assert await counts(bench, FIFO, ends_ms) == QueueCounts(1, 0, 0, 0, ends_ms, None)


async def test_removal_goes_by_age_in_chunks_and_counts_only_expiry(bench):
    await send(bench, *[f"a{n}" for n in range(queues.REMOVED_ROWS + 1)], queue=FIFO)
    await send(bench, "after", "after all", queue=FIFO, at=LATER)
    remove = bench.store.queues.remove
    first, second = [await remove(FIFO.id, NOW, NOW, is_expiry=True) for _ in range(2)]
    assert (len(first.ids), first.has_more) == (queues.REMOVED_ROWS, True)
    assert second == ([f"a{queues.REMOVED_ROWS}"], False)
    assert await receive(bench, 1, FIFO, LATER) == ["after"]
    await remove(FIFO.id, LATER, NOW, is_expiry=False)
    assert await counts(bench, FIFO) == QueueCounts(expired=queues.REMOVED_ROWS + 1)


async def test_only_a_queue_that_the_store_has_deleted_loses_its_messages(bench):
    """As after a crash during DeleteQueue, beside a queue that another node has just made."""
    absent = Queue(name="absent", id="file:absent")
    await bench.store.change_catalog(Edit(save=[OTHER]), 0)
    for queue in (PLAIN, OTHER, absent):
        await send(bench, "a", queue=queue)
    context = Context.around(bench.store, Catalog(), ManualClock(NOW))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(QueueRetention(context).run)
        await context.tick.receive()  # It sets its timer once it has looked at them all.
        tasks.cancel_scope.cancel()
    left = await bench.store.queues.counts(None, NOW)
    assert {name: each.size for name, each in left.items()} == {OTHER.id: 1, absent.id: 1}


async def test_pages_end_by_bytes(bench):
    await send(bench, *"abcdefghijkl", size=MIB)
    page = await bench.store.queues.peek(PLAIN.id, (-1, 0), 100)
    rest = await bench.store.queues.peek(PLAIN.id, (NOW, page[-1].seq), 100)
    assert (len(page), [each.id for each in rest]) == (10, ["k", "l"])
    assert len(await receive(bench, 100)) == 10
    assert await bench.store.queues.remove(PLAIN.id, NOW, NOW, is_expiry=False) == (
        list("abcdefgh"),
        True,
    )


async def test_a_full_store_refuses_sends_and_can_be_drained(bench):
    await bench.configure(max_bytes=2 * MIB)
    seqs = []

    async def fill():
        for _ in range(100):
            seqs.extend(await send(bench, "a", size=100 * KIB))

    with pytest.raises(StorageFull):
        await fill()
    assert 15 < len(await receive(bench, 100)) == len(seqs) < 30
    await bench.store.queues.change(PLAIN.id, list(map(Change, seqs)))
    await bench.prune()
    await send(bench, "b", size=100 * KIB)


async def test_whatever_frees_a_message_is_announced(bench):
    first, _ = await send(bench, "a1", "a2", queue=FIFO)
    await bench.quiet()
    for write in (
        lambda: send(bench, "b", queue=FIFO),
        lambda: bench.store.queues.change(FIFO.id, [Change(first, NOW)]),
        lambda: bench.store.queues.change(FIFO.id, [Change(first)]),
    ):
        with bench.watch(QueueChanged) as inbox:
            await write()
            await bench.quiet()
        assert inbox.has_missed or set(inbox.notices) == {QueueChanged(FIFO.id)}


@pytest.mark.parametrize("queue", [PLAIN, FIFO], ids=["standard", "FIFO"])
async def test_random_calls_agree_with_a_list(bench, queue):
    chance, store, now_ms = random.Random(7), bench.store.queues, NOW
    held = {}  # By number: its group, and when it is visible.

    def expected(limit):
        groups = {}
        for seq, (group, _) in held.items():
            groups.setdefault(group if queue.is_fifo else seq, []).append(seq)
        found = []
        for group in sorted(groups.values(), key=lambda seqs: (held[seqs[0]][1], seqs[0])):
            hidden = [place for place, seq in enumerate(group) if held[seq][1] > now_ms]
            found += group[: min(hidden, default=None)]
        return found[:limit]

    for _ in range(250):
        now_ms += chance.randrange(20)
        action, until_ms = chance.randrange(4), now_ms + chance.randrange(200)
        chosen = chance.sample(list(held), min(len(held), 2))
        if action == 0:
            names = chance.choices("abcde", k=3)
            seqs = await send(bench, *names, queue=queue, at=now_ms)
            held |= {seq: (name, now_ms) for seq, name in zip(seqs, names, strict=True)}
        elif action == 1:
            wanted = expected(limit := chance.randint(1, 10))
            assert [x.seq for x in await store.receive(queue.id, limit, now_ms, until_ms)] == wanted
            held |= {seq: (held[seq][0], until_ms) for seq in wanted}
        elif action == 2:
            await store.change(queue.id, [Change(seq, until_ms) for seq in chosen])
            held |= {seq: (held[seq][0], until_ms) for seq in chosen}
        else:
            await store.change(queue.id, list(map(Change, chosen)))
            held = {seq: each for seq, each in held.items() if seq not in chosen}
    assert (await counts(bench, queue, NOW + DAY)).visible == len(held) > 0
