"""Runs an engine's event loop a little at a time, from the state machine's plain functions."""

import asyncio

from eventd.daemon.engine import run_engine
from eventd.runtime.budgets import Descriptors
from tests.durability.model.world import AuditedStore
from tests.store.unreliable import UnreliableStore

STUCK_S = 60
DESCRIPTOR_LIMIT = 12  # Leaves the targets four between them.
REVOKE_CHANCE = 0.01


class Driver:
    def __init__(self, directory, world, unreliable_seed):
        self.services = self.sqlite = self.unreliable = None
        self._unreliable_seed = unreliable_seed
        self._directory = directory
        self._world = world
        self._loop = asyncio.new_event_loop()
        self._life = None
        self._chores = []

    def start(self, config):
        started = self._loop.create_future()

        async def live():
            async with run_engine(
                self._directory,
                config,
                Descriptors(DESCRIPTOR_LIMIT),
                manual_clock=True,
                open_store=self._open_store,
                open_sink=self._world.open_sink,
            ) as engine:
                started.set_result(engine.services)
                await asyncio.Event().wait()

        self._life = self._loop.create_task(live())
        self.services = self.run(started)

    def _open_store(self, directory, limits):
        self.sqlite = AuditedStore(directory, limits, self._world)
        if self._unreliable_seed is not None:
            self._unreliable_seed += 1
            self.unreliable = UnreliableStore(self.sqlite, self._unreliable_seed, REVOKE_CHANCE)
        return self.unreliable or self.sqlite

    def crash(self):
        """Every task is cancelled where it stands, and only a commit under way still lands."""
        chores, self._chores = self._chores, []
        for task in (*chores, self._life):
            task.cancel()
        self._loop.run_until_complete(asyncio.wait([self._life]))
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))

    def close(self):
        if self._life is not None:
            self.crash()
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def begin(self, operation):
        """Start it, and leave it under way."""
        self._chores.append(self._loop.create_task(operation))

    def call(self, function):
        async def call():
            function()

        self.run(call())

    def turn(self, count):
        async def turn():
            for number in range(count):
                await asyncio.sleep(0.0005 if number % 4 == 3 else 0)  # Time for a commit to land.

        self.run(turn())

    def settle(self):
        async def settle():
            await asyncio.gather(*self._chores)
            await self.services.waiting.wait()
            dropped = None
            while self.unreliable and dropped != self.unreliable.dropped:
                dropped = self.unreliable.dropped
                await self.unreliable.quiet()  # `wait` cannot know of a notice that is late.
                await self.services.waiting.wait()

        self.run(settle(), slow_may_answer=True)
        self._chores.clear()

    def run(self, awaitable, *, slow_may_answer=False):
        task = asyncio.ensure_future(awaitable, loop=self._loop)
        if slow_may_answer:
            self._world.slow_may_answer.set()
        self._loop.run_until_complete(
            asyncio.wait([task, self._life], timeout=STUCK_S, return_when=asyncio.FIRST_COMPLETED)
        )
        self._world.slow_may_answer.clear()
        if self._world.breaches:
            raise self._world.breaches[0]
        if self._life.done():
            self._life.result()
        assert task.done(), f"4: {awaitable} never came to rest"
        return task.result()
