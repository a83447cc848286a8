"""The timing wheel beside other timers, and beside a scan of every schedule once a minute."""

import asyncio
import gc
import heapq
import random
import time
import tracemalloc
from collections import Counter
from datetime import UTC, datetime

import uvloop
from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.base import BaseScheduler

from eventd.core.wheel import SLOT_BITS, Wheel

MINUTE_MS = 60_000
DAY_MS = 86_400_000


def wall_ms():
    return time.time_ns() // 1_000_000


class WheelTimers:
    """Each contender sets and cancels by key, and calls `on_fire(key)` for what is due."""

    def __init__(self, on_fire):
        self.on_fire = on_fire
        self.wheel = Wheel(wall_ms())
        self.set, self.cancel = self.wheel.set, self.wheel.cancel

    def fire_through(self, last_ms):
        while (now_ms := self.wheel.next_due_ms()) is not None:
            for key in self.wheel.advance(now_ms):
                self.on_fire(key)

    def close(self):
        pass


class HeapTimers:
    """A heap cannot remove from its middle, so a cancelled entry stays until it is due."""

    def __init__(self, on_fire):
        self.on_fire = on_fire
        self.heap = []
        self.live = {}

    def set(self, key, due_ms):
        self.live[key] = due_ms
        heapq.heappush(self.heap, (due_ms, key))

    def cancel(self, key):
        del self.live[key]

    def fire_through(self, last_ms):
        while self.heap:
            due_ms, key = heapq.heappop(self.heap)
            if self.live.get(key) == due_ms:
                del self.live[key]
                self.on_fire(key)

    def close(self):
        pass


class UvloopTimers:
    def __init__(self, on_fire):
        self.on_fire = on_fire
        self.loop = uvloop.new_event_loop()
        self.origin_s = self.loop.time() - time.time()
        self.handles = {}

    def set(self, key, due_ms):
        self.handles[key] = self.loop.call_at(self.origin_s + due_ms / 1000, self._fire, key)

    def cancel(self, key):
        self.handles.pop(key).cancel()

    def fire_through(self, last_ms):
        self.loop.run_until_complete(self._until_all_fired(last_ms))

    def close(self):
        self.loop.close()

    def _fire(self, key):
        del self.handles[key]
        self.on_fire(key)

    async def _until_all_fired(self, last_ms):
        while self.handles:
            await asyncio.sleep(max(last_ms - wall_ms(), 1) / 1000)


class ThreadlessScheduler(BaseScheduler):
    def wakeup(self):
        pass

    def shutdown(self, wait=True):
        super().shutdown(wait)


class ApschedulerTimers:
    """Its memory store, with jobs run in line: no thread's cost is counted against it."""

    def __init__(self, on_fire):
        self.on_fire = on_fire
        self.scheduler = ThreadlessScheduler(
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )
        self.scheduler.start()

    def set(self, key, due_ms):
        due = datetime.fromtimestamp(due_ms / 1000, UTC)
        self.scheduler.add_job(self.on_fire, "date", [key], id=str(key), run_date=due)

    def cancel(self, key):
        self.scheduler.remove_job(str(key))

    def fire_through(self, last_ms):
        time.sleep(max(last_ms + 1 - wall_ms(), 0) / 1000)
        self.scheduler._process_jobs()

    def close(self):
        self.scheduler.shutdown()


CONTENDERS = {
    "wheel": WheelTimers,
    "heapq": HeapTimers,
    "uvloop": UvloopTimers,
    "apscheduler": ApschedulerTimers,
}


def compare_timers(count=50_000, seed=1):
    """For each contender: microseconds of CPU to insert, cancel and fire, and bytes per timer.

    Inserts, cancels and bytes are for timers spread over a day. Two contenders fire only on the
    real clock, so firing is for timers spread over one second, a few seconds ahead. Bytes are
    what Python's allocators hand out; uvloop takes its libuv handles from them too.
    """
    chance = random.Random(seed)
    delays_ms = [chance.randrange(MINUTE_MS, DAY_MS) for _ in range(count)]
    return {name: _measure(contender, delays_ms) for name, contender in CONTENDERS.items()}


def _measure(contender, delays_ms):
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
    start_ms = wall_ms() + 3000
    fill(timers, start_ms, [delay_ms % 1000 for delay_ms in delays_ms])
    fire_us = cpu_us_each(timers.fire_through, start_ms + 1000)
    timers.close()
    assert sorted(fired) == keys, f"{contender.__name__} did not fire each timer once"

    timers = contender(fired.append)
    tracemalloc.start()
    fill(timers, wall_ms(), delays_ms)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    cancel_all(timers)
    timers.close()
    return {
        "insert_us": insert_us,
        "cancel_us": cancel_us,
        "fire_us": fire_us,
        "bytes_per_timer": held_bytes / len(keys),
    }


class CountingWheel(Wheel):
    """Counts every entry that `advance` takes out of a slot, whether to move or to expire it."""

    touched = 0
    largest_slot = 0

    def _take(self, number):
        slot = super()._take(number)
        self.touched += len(slot)
        self.largest_slot = max(self.largest_slot, len(slot))
        return slot


def touches_in_a_day(count=10_000, grain_ms=MINUTE_MS, slot_bits=SLOT_BITS, seed=1):
    """How often a scan and the wheel look at an entry in one day of `count` daily schedules.

    Deadlines are multiples of `grain_ms`: a minute for crons, 1 for rates. Both sides put a
    schedule back for tomorrow when it fires, and that write is counted on neither. The wheel is
    driven two ways: woken when it asks, as in the daemon, and once a minute, as the scan is.
    """
    chance = random.Random(seed)
    midnight_ms = int(datetime(2027, 1, 5, tzinfo=UTC).timestamp()) * 1000
    deadlines_ms = [
        midnight_ms + chance.randrange(grain_ms, DAY_MS, grain_ms) for _ in range(count)
    ]
    minutes_ms = range(midnight_ms + MINUTE_MS, midnight_ms + DAY_MS + 1, MINUTE_MS)
    once_each = Counter(range(count))

    table, fired, scan_touched = list(deadlines_ms), Counter(), 0
    for now_ms in minutes_ms:
        for key, due_ms in enumerate(table):
            scan_touched += 1
            if due_ms <= now_ms:
                fired[key] += 1
                table[key] += DAY_MS
    assert fired == once_each
    results = {"scan": {"touches_each": scan_touched / count, "wake_ups": len(minutes_ms)}}

    def when_asked(wheel):
        while (now_ms := wheel.next_due_ms()) <= minutes_ms[-1]:
            yield now_ms

    for name, wake_times in ("wheel", when_asked), ("wheel_each_minute", lambda _: minutes_ms):
        wheel, fired, wake_ups = CountingWheel(midnight_ms, slot_bits=slot_bits), Counter(), 0
        for key, due_ms in enumerate(deadlines_ms):
            wheel.set(key, due_ms)
        for now_ms in wake_times(wheel):
            wake_ups += 1
            for key in wheel.advance(now_ms):
                fired[key] += 1
                wheel.set(key, deadlines_ms[key] + DAY_MS)
        assert fired == once_each
        results[name] = {
            "touches_each": wheel.touched / count,
            "times_fewer_than_scan": scan_touched / wheel.touched,
            "wake_ups": wake_ups,
            "largest_slot_share": wheel.largest_slot / count,
        }
    return results
