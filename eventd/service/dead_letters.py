"""Listing, redriving and purging dead letters, a page at a time."""

import time
from collections.abc import AsyncIterator
from functools import partial

import anyio
import anyio.lowlevel

from eventd.actors.context import Context
from eventd.actors.messages import Purge, Redrive
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter
from eventd.core.retry import Pacer

PAGE_LETTERS = 64


class DeadLetterService:
    """Each walk covers the letters there when it began, so none is met twice by failing again."""

    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._dlq = context.dlq

    async def pages(
        self, wanted: DeadLetterFilter, pacer: Pacer | None = None
    ) -> AsyncIterator[list[DeadLetter]]:
        await self._store.flush()
        cursor = None
        while True:
            limit = PAGE_LETTERS
            if pacer is not None:
                await anyio.sleep(pacer.wait_s(time.monotonic()))
                limit = max(1, min(limit, pacer.allowance(time.monotonic())))
            page, cursor = await self._store.list_dead(wanted, cursor, limit)
            if page:
                if pacer is not None:
                    pacer.spend(len(page), time.monotonic())
                yield page
            if cursor is None:
                return
            await anyio.lowlevel.checkpoint()

    async def redrive(self, wanted: DeadLetterFilter, rate: float | None) -> AsyncIterator[int]:
        """Yields how many each page sent back. Stopping early leaves the rest where they are."""
        async for page in self.pages(wanted, None if rate is None else Pacer(rate)):
            yield await self._dlq.ask(partial(Redrive, page))

    async def purge(self, wanted: DeadLetterFilter) -> AsyncIterator[int]:
        async for page in self.pages(wanted):
            yield await self._dlq.ask(partial(Purge, page))
