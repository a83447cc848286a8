"""The timing wheel beside other timers: CPU to insert, cancel and fire, and bytes held.

Inserts, cancels and bytes are for timers spread over a day. Two contenders fire only on the real
clock, so firing is for timers spread over one second, just ahead. Bytes are what Python's
allocators hand out; uvloop takes its libuv handles from them too.
"""

import gc
import random
import time
import tracemalloc
from functools import partial

from scripts.bench.harness import SEED, Sample, Turn, compare, expect
from scripts.bench.timer_kinds import HeapTimers, UvloopTimers, WheelTimers, wall_ms

MINUTE_MS = 60_000
DAY_MS = 86_400_000
SPREAD_MS = (1000, 50)  # In full, and when quick.
FIGURES = [("insert", "µs"), ("cancel", "µs"), ("fire", "µs"), ("memory", "bytes")]


def measure(run):
    from scripts.bench.apscheduler_timers import ApschedulerTimers  # The turns can do without it.

    contenders = {
        "wheel": WheelTimers,
        "heapq": HeapTimers,
        "uvloop": UvloopTimers,
        "APScheduler": ApschedulerTimers,
    }
    delays_ms = _delays_ms(run)
    spread_ms = run.size(*SPREAD_MS)
    rounds = run.interleave(
        *(partial(_measure, kind, delays_ms, spread_ms) for kind in contenders.values())
    )
    for place, (figure, unit) in enumerate(FIGURES):
        samples = {
            name: [Sample(figures[place]) for figures in taken]
            for name, taken in zip(contenders, rounds, strict=True)
        }
        wheel = samples.pop("wheel")
        for name, theirs in samples.items():
            yield compare(
                f"Wheel of {len(delays_ms):,} timers, {figure}", unit, wheel, name, theirs
            )


def turns_in_process(run):
    delays_ms = _delays_ms(run)

    def take():
        insert_us, *others = _measure(WheelTimers, delays_ms, run.size(*SPREAD_MS))
        units = "µs to cancel", "µs to fire", "bytes a timer"
        return Sample(insert_us, notes=dict(zip(units, others, strict=True)))

    yield Turn(f"Wheel of {len(delays_ms):,} timers", "µs to insert", take)


def _delays_ms(run):
    chance = random.Random(SEED)
    return [chance.randrange(MINUTE_MS, DAY_MS) for _ in range(run.size(10_000, 50))]


def _measure(contender, delays_ms, spread_ms):
    keys = list(range(len(delays_ms)))
    fired = []

    def fill(timers, start_ms, delays_ms):
        for key, delay_ms in zip(keys, delays_ms, strict=True):
            timers.set(key, start_ms + delay_ms)

    def cancel_all(timers):
        for key in keys:
            timers.cancel(key)

    def cpu_us_each(work, *arguments):
        gc.collect()
        started_s = time.process_time()
        work(*arguments)
        return (time.process_time() - started_s) * 1e6 / len(keys)

    timers = contender(fired.append)
    insert_us = cpu_us_each(fill, timers, wall_ms(), delays_ms)
    cancel_us = cpu_us_each(cancel_all, timers)
    timers.close()

    timers = contender(fired.append)
    lead_ms = 50 + int(2 * insert_us * len(keys) / 1000)  # Time enough to set them all.
    start_ms = wall_ms() + lead_ms
    fill(timers, start_ms, [delay_ms % spread_ms for delay_ms in delays_ms])
    fire_us = cpu_us_each(timers.fire_through, start_ms + spread_ms)
    timers.close()
    expect(f"the timers that {contender.__name__} fired", sorted(fired), keys)

    timers = contender(fired.append)
    tracemalloc.start()
    fill(timers, wall_ms(), delays_ms)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    cancel_all(timers)
    timers.close()
    return insert_us, cancel_us, fire_us, held_bytes / len(keys)
