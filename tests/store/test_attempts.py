"""The attempt log, and walking back through the batches."""

from eventd.core.model import AttemptRecord
from eventd.store.events import BatchQuery
from tests.store.support import DAY, HOUR, KIB, MIB, NOW, numbered, retry


def record(number, *, was_delivered=False, size=0):
    return AttemptRecord(NOW + number, number, was_delivered, 500, f"\0 {number}" + "x" * size)


async def log_of(bench, name):
    (trace,) = await bench.store.trace(name)
    return await bench.store.attempts(trace.routed)


async def test_first_successes_are_told_apart_by_event_and_target(bench):
    await bench.publish("a", "b", to=["t", "u"])
    await bench.publish("c", to=["t"])
    a, b, c = await bench.fresh()
    one, two = record(1, was_delivered=True), record(2, was_delivered=True)
    await bench.settle(delivered=[b], attempts=[(one, [b])])
    await bench.settle(delivered=[a, c], attempts=[(two, [a, c])])
    await bench.reopen()
    assert [await log_of(bench, name) for name in "abc"] == [
        [{1: two}, {}],
        [{1: one}, {}],
        [{1: two}],
    ]


async def test_the_first_and_the_latest_twenty_are_kept(bench):
    await bench.publish("a")
    (delivery,) = await bench.fresh()
    for number in range(1, 31):
        await bench.settle(retries=[retry(delivery)], attempts=[(record(number), [delivery])])
        (delivery,) = await bench.due()
    assert await log_of(bench, "a") == [{n: record(n) for n in (1, *range(11, 31))}]


async def test_a_log_stays_as_long_as_its_event_and_gives_its_room_back(bench):
    await bench.configure(history_ms=HOUR)
    empty_bytes = await bench.used_bytes()
    await bench.publish(*numbered(1000), to=["t", "u"])
    success, failure = record(1, was_delivered=True, size=KIB), record(2, size=KIB)
    first, second = await bench.fresh("t"), await bench.fresh("u")
    await bench.settle("t", delivered=first, attempts=[(success, [each]) for each in first])
    await bench.settle("u", attempts=[(failure, second)], delivered=second[1:])
    await bench.give_up(second[:1], "u")
    assert await bench.used_bytes() > empty_bytes + 2_000_000
    await bench.prune(NOW + DAY)
    assert await log_of(bench, "e0") == [{1: success}, {1: failure}]
    assert await bench.used_bytes() < empty_bytes + 100 * KIB
    (trace,) = await bench.store.trace("e0")
    await bench.store.purge(await bench.letters(), NOW + DAY)
    await bench.prune(NOW + DAY)
    assert await bench.store.attempts(trace.routed) == [{}, {}]
    assert await bench.used_bytes() <= empty_bytes


async def test_a_log_never_takes_the_last_room_from_events(bench):
    await bench.configure(max_bytes=2 * MIB, history_ms=0)
    await bench.publish(*numbered(95, size=20 * KIB))
    await bench.prune()
    (delivery, *_) = await bench.fresh()
    await bench.settle(retries=[retry(delivery)], attempts=[(record(1), [delivery])])
    assert await log_of(bench, "e0") == [{}]
    assert (await bench.counts()).retried == 1


async def test_a_walk_back_finds_every_batch_in_its_times_whatever_their_order(bench):
    times = [NOW + (number * 7) % 300 for number in range(300)]
    for stored in [bench.publish(f"e{n}", at=at_ms) for n, at_ms in enumerate(times)]:
        await stored
    found, before = [], 2**62
    while before is not None:
        seqs, before = await bench.store.list_batches(BatchQuery(NOW + 10, NOW + 280), before)
        while batches := await bench.store.read_batches(seqs):
            found += [batch.at_ms for batch in batches]
            del seqs[: len(batches)]
    assert found == [at_ms for at_ms in reversed(times) if NOW + 10 <= at_ms <= NOW + 280]
