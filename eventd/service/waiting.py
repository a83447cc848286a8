"""Waiting until there is nothing to do, and moving the manual clock."""

import asyncio
from functools import partial

from eventd.actors.context import Context
from eventd.actors.messages import AdvanceClock, FireDue
from eventd.core.errors import ControlError
from eventd.core.units import LAST_MS
from eventd.runtime.clock import ManualClock


class WaitService:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._advancing = asyncio.Lock()

    async def wait(self) -> None:
        """Return once nothing is in flight or due."""
        context, before = self._context, None
        while (firings := await context.tick.ask(FireDue)) != before:
            before = firings
            flushed = context.store.flush()  # Spares the wait for someone else's sync.
            await context.idle.wait()
            await flushed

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
