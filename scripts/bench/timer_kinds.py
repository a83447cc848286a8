"""The timing wheel and two other kinds of timer, behind one interface."""

import asyncio
import heapq
import time

import uvloop

from eventd.core.wheel import Wheel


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
