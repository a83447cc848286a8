"""A store that takes every liberty that `Store` allows, so that callers cannot lean on SQLite's.

Calls are late, and so are their answers. Notices are lost. Leases pass to a rival, who gives them
up at once. The seed decides all of it, though how calls interleave still depends on the disk.
"""

import asyncio
import random
from collections import deque
from contextlib import aclosing, contextmanager

from eventd.store.events import Forwarded
from eventd.store.notices import Missed

DROP_CHANCE = 0.2
SLEEP_CHANCE = 0.1  # Most delays are a few passes of the loop, which reorder as much and cost less.
LONGEST_SLEEP_S = 0.003


def _read(name):
    async def read(self, *arguments, **options):
        await self._delay()
        result = await getattr(self._inner, name)(*arguments, **options)
        await self._delay()
        return result

    return read


def _write(name):
    def write(self, *arguments, **options):
        return self._in_order(lambda: getattr(self._inner, name)(*arguments, **options))

    return write


class UnreliableStore:
    """`revoke_chance` is the chance that a lease is revoked just before each use of it."""

    def __init__(self, inner, seed, revoke_chance=0.0):
        self.revoke_chance = revoke_chance
        self.revoked = 0
        self.dropped = 0
        self.cluster = inner.cluster
        self.queues = inner.queues
        self.lookups_together = inner.lookups_together
        self._inner = inner
        self._random = random.Random(seed)
        self._leases = {}
        self._writes = deque()
        self._tasks = set()
        self._watchers = set()

    search = _read("search")
    extent = _read("extent")
    trace = _read("trace")
    list_batches = _read("list_batches")
    read_batches = _read("read_batches")
    states = _read("states")
    attempts = _read("attempts")
    prune = _read("prune")
    targets = _read("targets")
    list_dead = _read("list_dead")
    dead_reasons = _read("dead_reasons")
    weigh = _read("weigh")
    changes_since = _read("changes_since")
    schedules = _read("schedules")
    count_schedules = _read("count_schedules")
    upcoming = _read("upcoming")
    usage = _read("usage")
    _take = _read("take")

    release = _write("release")
    update_target = _write("update_target")
    redrive = _write("redrive")
    purge = _write("purge")
    change_catalog = _write("change_catalog")
    edit_schedules = _write("edit_schedules")
    configure = _write("configure")
    set_manual_clock = _write("set_manual_clock")
    flush = _write("flush")

    def publish(self, publication):
        if isinstance(publication.progress, Forwarded):
            self._perhaps_revoke(publication.progress.lease)
        return self._in_order(lambda: self._inner.publish(publication))

    async def lease(self, target, shard=0):
        async def grant():
            if lease := await self._inner.lease(target, shard):
                self._leases[target] = lease
            return lease

        return await self._in_order(grant, alone=True)

    async def take(self, lease, want, taken, limit):
        if revoking := self._perhaps_revoke(lease):
            await revoking
        return await self._take(lease, want, taken, limit)

    def settle(self, lease, results):
        self._perhaps_revoke(lease)
        return self._in_order(lambda: self._inner.settle(lease, results))

    def add_dead(self, lease, failures, now_ms):
        self._perhaps_revoke(lease)
        return self._in_order(lambda: self._inner.add_dead(lease, failures, now_ms))

    def revoke(self, target):
        """End the target's lease, in order with the writes. As with those, waiting is optional."""

        def release():
            if (lease := self._leases.pop(target, None)) is None:
                return self._inner.flush()
            self.revoked += 1
            return self._inner.release(lease)

        return self._in_order(release)

    @contextmanager
    def watch(self, watcher, *kinds):
        lossy = _LossyWatcher(self, watcher)
        self._watchers.add(lossy)
        try:
            with self._inner.watch(lossy, *kinds):
                yield
        finally:
            self._watchers.remove(lossy)

    async def backup(self):
        await self.flush()
        async with aclosing(self._inner.backup()) as parts:
            async for part in parts:
                await self._delay()
                yield part

    async def run(self):
        try:
            await self._inner.run()
        finally:
            self._writes.clear()
            for task in self._tasks:
                task.cancel()

    async def quiet(self):
        """Wait until every write is answered, and every watcher has the `Missed` it is owed."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _perhaps_revoke(self, lease):
        if self._random.random() < self.revoke_chance and self._leases.get(lease.target) == lease:
            return self.revoke(lease.target)
        return None

    async def _delay(self):
        if self._random.random() < SLEEP_CHANCE:
            await asyncio.sleep(self._random.random() * LONGEST_SLEEP_S)
        for _ in range(self._random.randrange(4)):
            await asyncio.sleep(0)

    def _spawn(self, work):
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _in_order(self, call, alone=False):
        """Later calls wait for the answer to one that goes `alone`, and otherwise overlap it."""
        answer = asyncio.get_running_loop().create_future()
        self._writes.append((call, alone, answer))
        if len(self._writes) == 1:
            self._spawn(self._pass_writes_on())
        return answer

    async def _pass_writes_on(self):
        while self._writes:
            await self._delay()
            # In bursts, so that writes still share commits and the delays do not add up.
            for _ in range(self._random.randint(1, len(self._writes))):
                call, alone, answer = self._writes[0]
                if alone:
                    await self._answer(call(), answer)
                else:
                    self._spawn(self._answer(call(), answer))
                self._writes.popleft()

    async def _answer(self, written, answer):
        try:
            result = await written
        except Exception as error:
            await self._delay()
            if not answer.done():
                answer.set_exception(error)
                answer.exception()  # Nobody has to wait for a write.
        else:
            await self._delay()
            if not answer.done():
                answer.set_result(result)


class _LossyWatcher:
    def __init__(self, store, watcher):
        self._store = store
        self._watcher = watcher
        self._is_owed = False
        self.merge = watcher.merge

    def offer(self, notice):
        store = self._store
        if store._random.random() >= DROP_CHANCE:
            return self._watcher.offer(notice)
        store.dropped += 1
        if not self._is_owed:
            self._is_owed = True
            store._spawn(self._own_up())
        return True

    async def _own_up(self):
        await self._store._delay()
        self._is_owed = False
        if self in self._store._watchers:
            self._watcher.merge(Missed())
