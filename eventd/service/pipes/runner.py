"""One pipe: it sleeps until its queue has messages, gathers them, and starts batches."""

import asyncio
from dataclasses import dataclass
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup

from eventd.actors.context import Context, Timer
from eventd.actors.messages import TimerFired, Wakeup
from eventd.config.pipe_wiring import Wiring
from eventd.config.triggers import TriggerPipe
from eventd.core import pipe_items
from eventd.core.arn import split_arn
from eventd.core.errors import StoreError
from eventd.core.model import Outcome, Verdict
from eventd.runtime.budgets import Account, Budget, Claim
from eventd.runtime.log import Folder
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.turns import Slices, finish
from eventd.service.pipes.batch import Source, Taken
from eventd.service.pipes.execution import ARRAY_BYTES, Execution, Step
from eventd.service.pipes.inside import Inside
from eventd.service.pipes.results import UNTRIED, Results
from eventd.service.pipes.tally import Tally
from eventd.service.queues import QueueService, Received
from eventd.store.queues import PAGE_BYTES

RECEIVES_AT_ONCE = 4  # In each line, since what a receive brings is counted only afterwards.
MESSAGES_IN_A_RECEIVE = 1_000
INSIDE_BATCHES = 4  # In hand at once, of a pipe that calls nothing outside.
LATEST_CLOSE_MS = 250  # How far past its window a batch may go on filling from a backlog.

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Shared:
    """What all runners use."""

    context: Context
    queues: QueueService
    inside: Inside
    memory: Budget
    receiving: dict[bool, asyncio.Semaphore]  # By health, so that failing pipes bury no others.
    paused: set[str]
    failed_lines: Folder


class Runner:
    def __init__(
        self, shared: Shared, wiring: Wiring, enrichment: Step | None, target: Step, tally: Tally
    ) -> None:
        assert wiring.source is not None
        context, pipe = shared.context, wiring.pipe
        self._shared = shared
        self._clock = context.clock
        self._pipe = pipe
        self._tally = tally
        self._targets = {end.name for end in wiring.ends}
        self._source = Source(context, wiring.source)
        self._filter = pipe_items.Filter(pipe.filters)
        # More of a FIFO group cannot be received while some are held, so waiting would be in vain.
        self._window_ms = 0 if wiring.source.is_fifo else pipe.window_ms
        self._execution = Execution(
            pipe, enrichment, target, shared.inside, context.clock, self._is_wanted
        )
        self._outlets = [step.outlet for step in (enrichment, target) if step and step.outlet]
        self._widest = max(self._outlets, key=lambda x: x.settings.concurrency, default=None)
        self._most_batches = self._widest.settings.concurrency if self._widest else INSIDE_BATCHES
        if isinstance(pipe, TriggerPipe) and pipe.concurrency:
            self._most_batches = min(self._most_batches, pipe.concurrency)
        self._slots = asyncio.Semaphore(self._most_batches)
        self._inbox: Mailbox[Any] = Mailbox(1, context.idle)
        self._timer = Timer(context, self._inbox)
        self._memory = Account(shared.memory, self.wake)
        self._gathered: list[Taken] = []
        self._closes_ms = 0  # Of the window, while any are gathered.
        self._batches: set[anyio.CancelScope] = set()
        self._is_ending = False

    def wake(self) -> None:
        self._inbox.merge(Wakeup())

    def note_pause(self) -> None:
        self.wake()
        for outlet in self._outlets:
            outlet.nudge()

    def end(self) -> None:
        """Calls under way finish, and everything else goes back."""
        self._is_ending = True
        self.note_pause()

    def cut_short(self) -> None:
        for scope in self._batches:
            scope.cancel()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                while True:
                    await self._work(tasks)
                    self._memory.end_turn(has_spare=bool(self._gathered))
                    if self._is_ending and not self._gathered:
                        break
                    if TimerFired() in await self._inbox.receive(busy=bool(self._batches)):
                        self._timer.note_fired()
        finally:
            self._timer.set(None)
            self._memory.close()
            if self._widest is not None:
                self._widest.wanting_more.discard(self.wake)
            self._inbox.close()

    def _is_wanted(self) -> bool:
        return not self._is_ending and self._targets.isdisjoint(self._shared.paused)

    async def _work(self, tasks: TaskGroup) -> None:
        if not self._is_wanted():
            self._timer.set(None)
            await self._give_back(0)
            return
        due_ms, has_more = None, False
        is_pressed = self._memory.is_wanted_back
        if wanted := self._room():
            due_ms = await self._shared.context.store.queues.next_visible_ms(self._source.queue.id)
            if due_ms is not None and due_ms <= self._clock.now_ms():
                due_ms, found = None, await self._receive(wanted)
                if found is None:
                    is_pressed = True
                else:
                    has_more = len(found) == wanted and not self._source.queue.is_fifo
                    await self._gather(found)
                    self.wake()
        late_ms = self._clock.now_ms() - self._closes_ms
        await self._start_batches(tasks, is_pressed or late_ms >= LATEST_CLOSE_MS * has_more)
        if self._gathered:
            due_ms = min(due_ms or self._closes_ms, self._closes_ms)
        self._timer.set(due_ms)

    def _room(self) -> int:
        """For how many messages. Past its first batch, a pipe takes only what its target can."""
        free = self._most_batches - len(self._batches)
        if self._widest is not None:
            spare = self._widest.settings.concurrency - self._widest.batches
            if spare < free:
                self._widest.wanting_more.add(self.wake)
            free = min(free, max(spare, not self._batches))
        if self._source.queue.is_fifo:  # One receive is one batch, so a group is never split.
            free = min(free, 1)
        room = free * self._pipe.batch_size - len(self._gathered)
        return max(0, min(room, MESSAGES_IN_A_RECEIVE))

    async def _receive(self, wanted: int) -> list[Received] | None:
        """None if the pipes' memory is used up. The runner is woken when its turn has come."""
        shared, queue = self._shared, self._source.queue
        async with shared.receiving[self._tally.is_healthy]:
            claim = Claim.of(is_first=not self._memory.held, is_healthy=self._tally.is_healthy)
            if not self._is_wanted() or not self._memory.admit(claim):
                return None
            room_bytes = shared.memory.room(Claim.FIRST) // (2 * RECEIVES_AT_ONCE)
            if room_bytes < PAGE_BYTES:
                wanted = min(wanted, max(1, room_bytes // queue.max_bytes))
            now_ms = self._clock.now_ms()
            if not self._gathered:
                self._closes_ms = now_ms + self._window_ms
            hidden_ms = max(0, self._closes_ms - now_ms) + self._source.hold_ms
            found = await shared.queues.receive(queue, wanted, 0, hidden_ms)
            self._memory.charge(_size_bytes(found))
            return found

    async def _gather(self, found: list[Received]) -> None:
        """It empties `found`, so that a body is not held twice."""
        source, is_fifo = split_arn(self._pipe.source), self._source.queue.is_fifo
        unwanted, charged_bytes, slices = [], _size_bytes(found), Slices()
        found.reverse()
        while found:
            message, receipt = found.pop()
            record = pipe_items.record_of(message, receipt, source)
            if await finish(self._filter.passes(record), slices.pause):
                item = pipe_items.item_of(message, record, is_fifo)
                self._gathered.append(Taken(message.seq, message.receives, message.sent_ms, item))
                self._memory.charge(self._gathered[-1].size_bytes)
                self._tally.in_flight += 1
            else:
                unwanted.append(message.seq)
            await slices.pause()
        self._memory.give_back(charged_bytes)
        await self._source.delete(unwanted)
        self._tally.filtered += len(unwanted)

    async def _start_batches(self, tasks: TaskGroup, is_closed: bool) -> None:
        while self._gathered:
            count, room_bytes = 0, ARRAY_BYTES
            for each in self._gathered[: self._pipe.batch_size]:
                room_bytes -= len(each.item.json) + 1
                if count and room_bytes < 0:
                    break
                count += 1
            if not (is_closed or room_bytes < 0 or count == self._pipe.batch_size):
                return
            if self._source.queue.is_fifo:
                await self._give_back(count)
            batch, self._gathered = self._gathered[:count], self._gathered[count:]
            self._batches.add(scope := anyio.CancelScope())
            for outlet in self._outlets:
                outlet.batches += 1
            tasks.start_soon(self._run_batch, batch, scope)

    async def _give_back(self, start: int) -> None:
        self._gathered, surplus = self._gathered[:start], self._gathered[start:]
        await self._source.give_back(surplus)
        self._let_go(surplus)

    async def _run_batch(self, batch: list[Taken], scope: anyio.CancelScope) -> None:
        items, began_ms, more_bytes = [each.item for each in batch], self._clock.now_ms(), 0
        results = Results(items)

        def hold(size_bytes: int) -> None:
            nonlocal more_bytes
            more_bytes += size_bytes
            self._memory.charge(size_bytes)

        with self._source.hidden(batch), scope:
            async with self._slots:
                try:
                    await self._execution.run(items, results, hold)
                except StoreError:
                    raise
                except Exception as error:  # A pipe's fault stays with that pipe.
                    log.error("unexpected error in a pipe", pipe=self._pipe.name, exc_info=True)
                    results.keep_all(Outcome(Verdict.RETRY, f"unexpected {type(error).__name__}"))
        if scope.cancelled_caught:
            results.keep_all(UNTRIED)
        for outlet in self._outlets:
            outlet.end_batch()
        await self._source.settle(batch, results, began_ms)
        self._tally.note(self._pipe.name, results, self._clock.now_ms(), self._shared.failed_lines)
        self._memory.give_back(more_bytes)
        self._let_go(batch)
        self._batches.remove(scope)
        self.wake()

    def _let_go(self, taken: list[Taken]) -> None:
        self._tally.in_flight -= len(taken)
        self._memory.give_back(sum([each.size_bytes for each in taken]))


def _size_bytes(found: list[Received]) -> int:
    return sum([2 * len(each.message.content.body) for each in found])
