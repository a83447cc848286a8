"""Runs an engine's event loop a little at a time, from the state machine's plain functions."""

import asyncio

from tests.durability.model.world import ModelEngine

STUCK_S = 60


class Driver:
    def __init__(self, directory, world):
        self.engine = None
        self._directory = directory
        self._world = world
        self._loop = asyncio.new_event_loop()
        self._life = None
        self._chores = []

    def start(self, config):
        started = self._loop.create_future()

        async def live():
            async with ModelEngine(self._directory, config, self._world).running() as engine:
                started.set_result(engine)
                await asyncio.Event().wait()

        self._life = self._loop.create_task(live())
        self.engine = self.run(started)

    def crash(self):
        """Every task is cancelled where it stands, and only a commit under way still lands."""
        tasks, self._chores = [self._life, *self._chores], []
        for task in tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.wait(tasks))

    def close(self):
        if self._life is not None:
            self.crash()
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def begin(self, pages):
        """Start walking through an operation's pages, and leave it under way."""

        async def walk():
            async for _ in pages:
                pass

        self._chores.append(self._loop.create_task(walk()))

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
            await self.engine.tick.settle()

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
