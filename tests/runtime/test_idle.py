import asyncio

from eventd.runtime.idle import IdleTracker


async def has_ended(task):
    for _ in range(5):
        await asyncio.sleep(0)
    return task.done()


async def test_a_lull_that_is_over_before_the_waiter_wakes_is_not_idleness():
    idle = IdleTracker()
    idle.begin("a")
    waiting = asyncio.create_task(idle.wait())
    assert not await has_ended(waiting)
    idle.end("a")
    idle.begin("b")
    assert not await has_ended(waiting)
    idle.end("b")
    assert await has_ended(waiting)
    assert not idle.is_awaited


async def test_waiting_starts_deferred_work_and_outlasts_it():
    idle = IdleTracker()
    idle.deferred.add(lambda: idle.begin("sync"))
    waiting = asyncio.create_task(idle.wait())
    assert not await has_ended(waiting)
    idle.end("sync")
    assert await has_ended(waiting)


async def test_a_cancelled_waiter_does_not_strand_another():
    idle = IdleTracker()
    idle.begin("a")
    first, second = (asyncio.create_task(idle.wait()) for _ in range(2))
    assert not await has_ended(first)
    first.cancel()
    assert not await has_ended(second)
    idle.end("a")
    assert await has_ended(second)
