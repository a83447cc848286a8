import asyncio
from types import SimpleNamespace

import pytest

from eventd.runtime import turns as module
from eventd.runtime.turns import SLICE_S, UNIT_S, UNITS_PER_PASS, Slices, Turns


def start(turns, worked, name, *, is_healthy=True, units=1):
    async def work():
        await turns.wait(is_healthy=is_healthy)
        turns.spend(units, 0)
        worked.append(name)

    return asyncio.create_task(work())


async def test_slow_work_uses_up_a_pass_and_waiting_brings_the_next():
    turns = Turns()
    turns.spend(UNITS_PER_PASS - 2, 0)
    assert turns.is_free
    turns.spend(0, 3 * UNIT_S)
    assert not turns.is_free
    await turns.wait(is_healthy=True)
    assert turns.is_free


async def test_the_loop_runs_between_actors_that_each_use_a_whole_pass():
    turns, worked, seen = Turns(), [], set()
    tasks = [start(turns, worked, number, units=UNITS_PER_PASS) for number in range(40)]
    while not all(task.done() for task in tasks):
        await asyncio.sleep(0)
        seen.add(len(worked))
    assert seen == set(range(41))


@pytest.mark.parametrize("is_healthy", [True, False])
async def test_a_crowd_of_one_kind_cannot_bury_a_target_of_the_other(is_healthy):
    turns, worked = Turns(), []
    crowd = [
        start(turns, worked, number, is_healthy=not is_healthy, units=UNITS_PER_PASS)
        for number in range(100)
    ]
    await asyncio.gather(*crowd, start(turns, worked, "lone", is_healthy=is_healthy))
    assert worked.index("lone") <= 1
    assert [number for number in worked if number != "lone"] == list(range(100))


async def test_a_cancelled_waiter_holds_nobody_up():
    turns, worked = Turns(), []
    first, second = start(turns, worked, 1), start(turns, worked, 2)
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert worked == [2]


async def test_a_long_loop_yields_once_a_slice(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, perf_counter=lambda: clock.now_s)
    monkeypatch.setattr(module, "time", clock)
    slices, yielded = Slices(), []
    for _ in range(4):
        clock.now_s += 0.6 * SLICE_S
        other = asyncio.Future()
        asyncio.get_running_loop().call_soon(other.set_result, None)
        await slices.pause()
        yielded.append(other.done())
    assert yielded == [False, True, False, True]
