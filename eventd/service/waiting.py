"""Waiting until there is nothing to do, and moving the manual clock."""

import asyncio
from functools import partial

from eventd.actors.context import Context
from eventd.actors.messages import AdvanceClock, FireDue
from eventd.core.errors import ControlError
from eventd.core.units import LAST_MS
from eventd.runtime.clock import ManualClock
from eventd.runtime.idle import IdleTracker
from eventd.runtime.mailbox import Mailbox
from eventd.store.notices import IdleAsked, Missed

MAX_QUESTIONS = 100_000
DRAIN_POLL_S = 0.1


class WaitService:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._advancing = asyncio.Lock()

    async def wait(self) -> None:
        """Return once nothing is in flight or due, on any node."""
        if (cluster := self._context.store.cluster) is None:
            return await self._wait_here()
        before = None
        # A node that was idle when asked can have been given work since only by a commit.
        while (changes := await cluster.count_changes()) != before:
            before = changes
            await self._wait_here()
            await cluster.wait_for_others()
        return None

    async def wait_until_drained(self, target: str | None) -> None:
        """Until that target, or every one, has no backlog: paused, retried or held, all counts."""
        store = self._context.store
        while True:
            await (self.wait() if target is None else store.flush())
            found = await store.targets(None if target is None else [target])
            if (behind := next((n for n in found if found[n].counts.backlog), None)) is None:
                return
            # Watching only one costs the same with thousands of targets.
            while await self._has_backlog(behind):  # noqa: ASYNC110 - no notice says it has none
                await asyncio.sleep(DRAIN_POLL_S)

    async def answer_others(self) -> None:
        cluster = self._context.store.cluster
        assert cluster is not None
        inbox = Mailbox[IdleAsked | Missed](MAX_QUESTIONS, IdleTracker())  # It is not itself work.
        with self._context.store.watch(inbox, IdleAsked):
            while True:
                questions = [each for each in await inbox.receive() if isinstance(each, IdleAsked)]
                if questions:
                    await cluster.read_nodes()
                    await self._wait_here()
                for asked in questions:
                    cluster.answer_idle(asked.question)

    async def advance_clock(self, duration_ms: int) -> None:
        """It stops at each due time until that time's work has settled."""
        clock = self._context.clock
        if clock.now_ms() + duration_ms > LAST_MS:
            raise ControlError("the clock cannot go past the year 9998")
        if not isinstance(clock, ManualClock):
            raise ControlError("the daemon is on the real clock; start it with --clock manual")
        async with self._advancing:
            end_ms = clock.now_ms() + duration_ms
            await self.wait()
            while clock.now_ms() < end_ms:
                await self._context.tick.ask(partial(AdvanceClock, end_ms))
                await self.wait()

    async def _has_backlog(self, target: str) -> bool:
        found = await self._context.store.targets([target])
        return target in found and found[target].counts.backlog > 0

    async def _wait_here(self) -> None:
        context, before = self._context, None
        while (firings := await context.tick.ask(FireDue)) != before:
            before = firings
            flushed = context.store.flush()  # Spares the wait for someone else's sync.
            await context.idle.wait()
            await flushed
