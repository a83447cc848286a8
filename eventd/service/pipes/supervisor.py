"""Keeps a runner for each pipe that can run here, and passes the store's notices on to them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from eventd.actors.context import Context
from eventd.actors.delivery.actor import OpenSink
from eventd.actors.messages import TargetsEdited
from eventd.config.pipe_wiring import End, Wiring, all_pipes, wire
from eventd.config.targets import INSIDE
from eventd.core.resources import Pipe, Stage
from eventd.core.units import time_or_none
from eventd.runtime.budgets import Budget
from eventd.runtime.log import Folder
from eventd.runtime.turns import Slices
from eventd.service.pipes.execution import Step
from eventd.service.pipes.inside import Inside
from eventd.service.pipes.outlet import Outlet
from eventd.service.pipes.runner import RECEIVES_AT_ONCE, Runner, Shared
from eventd.service.pipes.stage import Shaper
from eventd.service.pipes.tally import Tally
from eventd.service.queues import QueueService
from eventd.store.notices import Missed, QueueChanged, TargetChanged

MEMORY_BYTES = 128 * 1024**2
FINISH_S = 2.0  # At a shutdown, for calls under way...
GIVE_BACK_S = 1.0  # ...and then for returning the messages of those that did not end.


@dataclass(slots=True)
class _Entry:
    wiring: Wiring
    tally: Tally
    runner: Runner | None = None


class PipeService:
    """A watcher of `QueueChanged` and `TargetChanged`."""

    def __init__(self, context: Context, queues: QueueService, open_sink: OpenSink) -> None:
        self._context = context
        self._open_sink = open_sink
        self._shared = Shared(
            context,
            queues,
            Inside(context),
            Budget(MEMORY_BYTES),
            {is_healthy: asyncio.Semaphore(RECEIVES_AT_ONCE) for is_healthy in (False, True)},
            paused=set(),
            failed_lines=Folder("pipe failed", logging.WARNING),
        )
        self._missing_lines = Folder("pipe cannot run", logging.WARNING)
        self._entries: dict[str, _Entry] = {}
        self._by_queue: defaultdict[str, set[Runner]] = defaultdict(set)
        self._runners: set[Runner] = set()  # With those that are ending.
        self._outlets: dict[str, Outlet] = {}
        self._pauses_heard: dict[str, bool] = {}  # Since the latest read of them all began.
        self._has_ended = asyncio.Event()
        self._is_draining = False
        self._descriptors: Budget
        self._tasks: TaskGroup

    async def run(self, descriptors: Budget) -> None:
        inbox, self._descriptors = self._context.pipes, descriptors
        try:
            with self._context.store.watch(self, QueueChanged, TargetChanged):
                async with anyio.create_task_group() as self._tasks:
                    messages: list[Any] = [Missed(), TargetsEdited()]
                    while True:
                        if Missed() in messages:
                            await self._read_pauses()
                        await self._rewire(is_thorough=TargetsEdited() in messages)
                        messages = await inbox.receive()
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*(outlet.close() for outlet in self._outlets.values()))

    async def drain(self) -> None:
        self._is_draining = True
        for runner in self._runners:
            runner.end()
        await self._wait_for_runners(FINISH_S)
        for runner in self._runners:
            runner.cut_short()
        await self._wait_for_runners(GIVE_BACK_S)
        for lines in (self._shared.failed_lines, self._shared.inside.loop_lines):
            lines.summarise()

    def describe(self, is_asked_for: Callable[[str], bool]) -> dict[str, dict[str, Any]]:
        """The pipes that call a target which `is_asked_for`."""
        found = {}
        for name, entry in self._entries.items():
            wiring, tally = entry.wiring, entry.tally
            if not any(is_asked_for(end.name) for end in wiring.ends):
                continue
            state = self._state(wiring, tally)
            found[name] = {
                "state": state,
                "delivered": tally.delivered,
                "filtered": tally.filtered,
                "failed": tally.failed,
                "in_flight": tally.in_flight,
                "last_error": wiring.missing if state == "missing" else tally.last_error,
                "failing_since": time_or_none(tally.failing_since_ms),
            }
        return found

    def offer(self, message: QueueChanged | TargetChanged) -> bool:
        if isinstance(message, QueueChanged):
            for runner in self._by_queue.get(message.queue, ()):
                runner.wake()
            return True
        name, paused = message.target, self._shared.paused
        is_paused = self._pauses_heard[name] = message.record.paused_ms is not None
        if is_paused != (name in paused):
            paused ^= {name}
            for runner in self._runners:
                runner.note_pause()
        return True

    def merge(self, message: Missed) -> None:
        self._context.pipes.merge(message)

    def _state(self, wiring: Wiring, tally: Tally) -> str:
        if not wiring.pipe.enabled:
            return "stopped"
        if wiring.missing:
            return "missing"
        if any(end.name in self._shared.paused for end in wiring.ends):
            return "paused"
        return "ok" if tally.failing_since_ms is None else "failing"

    async def _read_pauses(self) -> None:
        self._pauses_heard.clear()
        stored = await self._context.store.targets()
        pauses = {name: each.record.paused_ms is not None for name, each in stored.items()}
        self._shared.paused.clear()
        self._shared.paused.update(k for k, x in (pauses | self._pauses_heard).items() if x)
        for runner in self._runners:
            runner.note_pause()

    async def _rewire(self, *, is_thorough: bool) -> None:
        """Unless it is thorough, only pipes have changed, and not what they lead to."""
        catalog, slices, has_stopped_any = self._context.catalog, Slices(), False
        pipes = all_pipes(catalog)
        for name in self._entries.keys() - pipes.keys():
            has_stopped_any |= self._stop(self._entries.pop(name))
        for name, pipe in pipes.items():
            old = self._entries.get(name)
            if old is not None and not is_thorough and old.wiring.pipe == pipe:
                continue
            wiring = wire(catalog, pipe)
            if old is None or old.wiring != wiring:
                has_stopped_any |= old is not None and self._stop(old)
                entry = self._entries[name] = _Entry(wiring, old.tally if old else Tally())
                self._start(entry)
            await slices.pause()
        if has_stopped_any:
            used = {end.name for x in self._entries.values() if x.runner for end in x.wiring.ends}
            for name in self._outlets.keys() - used:
                self._outlets.pop(name).retire()

    def _start(self, entry: _Entry) -> None:
        wiring, pipe = entry.wiring, entry.wiring.pipe
        if not pipe.enabled or self._is_draining:
            return
        if wiring.missing or wiring.source is None:
            if self._missing_lines.has_room(1, pipe.name):
                self._missing_lines.line(pipe=pipe.name, why=wiring.missing)
            return
        enrichment = None
        if pipe.enrichment and wiring.enrichment:
            enrichment = self._step(pipe, pipe.enrichment, wiring.enrichment)
        target = self._step(pipe, pipe.target, wiring.target)
        runner = entry.runner = Runner(self._shared, wiring, enrichment, target, entry.tally)
        self._runners.add(runner)
        self._by_queue[wiring.source.id].add(runner)
        self._tasks.start_soon(self._serve, runner, wiring.source.id)

    def _stop(self, entry: _Entry) -> bool:
        if entry.runner is not None:
            entry.runner.end()
        return entry.runner is not None

    def _step(self, pipe: Pipe, stage: Stage, end: End) -> Step:
        if isinstance(end.settings, INSIDE):
            return Step(Shaper(pipe, stage, end), None)
        outlet = self._outlets.get(end.name)
        if outlet is None or outlet.settings != end.settings:
            if outlet is not None:
                outlet.retire()
            open_sink = partial(self._open_sink, *end)
            outlet = Outlet(end.settings, open_sink, self._descriptors, self._tasks)
            self._outlets[end.name] = outlet
        return Step(Shaper(pipe, stage, end), outlet)

    async def _serve(self, runner: Runner, queue: str) -> None:
        await runner.run()
        self._runners.remove(runner)
        self._by_queue[queue].remove(runner)
        if not self._by_queue[queue]:
            del self._by_queue[queue]
        self._has_ended.set()

    async def _wait_for_runners(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            while self._runners:
                self._has_ended.clear()
                await self._has_ended.wait()
