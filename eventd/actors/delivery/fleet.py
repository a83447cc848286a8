"""All the delivery actors. One starts when its target first has work, so idle targets are free."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import anyio

from eventd.actors.delivery.actor import TargetActor
from eventd.actors.delivery.services import Services
from eventd.config.targets import Target
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.core.packing import NewBatch
from eventd.store.sqlite.queue import TargetQueue


class Fleet:
    def __init__(self, settings_for: Callable[[str], Target], services: Services) -> None:
        self.actors: dict[str, TargetActor] = {}
        self._settings_for = settings_for
        self._services = services
        self._unstarted: list[TargetActor] = []
        self._changed = asyncio.Event()
        self._stopping = False

    def actor(self, name: str) -> TargetActor:
        if name not in self.actors:
            self.actors[name] = TargetActor(name, self._settings_for(name), self._services)
            self._unstarted.append(self.actors[name])
            self._changed.set()
        return self.actors[name]

    def batch_committed(self, new: NewBatch) -> None:
        for name, items in new.work.items():
            self.actor(name).offer(new.batch, items)
        self.rows_added(new.own_policy_work)

    def rows_added(self, names: Iterable[str]) -> None:
        for name in names:
            self.actor(name).shift.rows_added()

    def retry_now(self, names: Iterable[str], *, everything: bool) -> None:
        for name in names:
            if name in self.actors:
                self.actors[name].shift.retry_now(everything=everything)

    def clock_stepped(self, step_ms: int) -> None:
        if step_ms < 0:  # Retries are due in UTC, and would all be late by the step.
            self.retry_now(self.actors, everything=False)

    def refresh(self) -> None:
        """Give each actor its target's current settings."""
        for name, actor in self.actors.items():
            actor.configure(self._settings_for(name))

    async def send_once(self, name: str, deliveries: Sequence[Delivery]) -> list[Outcome]:
        """One attempt each, outside the target's queue."""
        if TargetQueue(self._services.database, self._services.batches, name).state().paused_ms:
            return [Outcome(Verdict.RETRY, "it is paused")] * len(deliveries)
        sink = self._services.open_sink(name, self._settings_for(name))
        outcomes: list[Outcome] = []
        try:
            for start in range(0, len(deliveries), sink.batch_count):
                outcomes += await sink.send(deliveries[start : start + sink.batch_count])
        finally:
            with anyio.move_on_after(1, shield=True):
                await sink.close()
        return outcomes

    def stop(self) -> None:
        """Start no more attempts. `run` returns when those in flight have had their moment."""
        self._stopping = True
        self._changed.set()

    async def run(self) -> None:
        for name, tally in list(self._services.database.tally.targets.items()):
            if tally.backlog:
                self.actor(name)
        async with anyio.create_task_group() as tasks:
            while not self._stopping:
                self._changed.clear()
                while self._unstarted:
                    tasks.start_soon(self._unstarted.pop().run)
                await self._changed.wait()
            for actor in self.actors.values():
                actor.stop()
