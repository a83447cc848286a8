"""Listing, redriving and purging dead letters, a page at a time."""

import time
from collections.abc import AsyncIterator, Callable
from functools import partial

import anyio
import anyio.lowlevel

from eventd.actors.delivery.fleet import Fleet
from eventd.core.retry import Pacer
from eventd.runtime.clock import Clock
from eventd.store.sqlite import dead_letters
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.dead_letters import DeadLetter, DeadLetterFilter, DeadLetters

PAGE_LETTERS = 64


class DeadLetterControl:
    """Each walk covers the letters there when it began, so none is met twice by failing again."""

    def __init__(
        self,
        database: Database,
        letters: DeadLetters,
        fleet: Fleet,
        target_for: Callable[[str], str],
        clock: Clock,
    ) -> None:
        self._database = database
        self._letters = letters
        self._fleet = fleet
        self._target_for = target_for
        self._clock = clock

    async def pages(
        self, wanted: DeadLetterFilter, pacer: Pacer | None = None
    ) -> AsyncIterator[list[DeadLetter]]:
        await self._database.flush()
        after, last = 0, self._letters.last_number()
        while after < last:
            limit = PAGE_LETTERS
            if pacer is not None:
                await anyio.sleep(pacer.wait_s(time.monotonic()))
                limit = max(1, min(limit, pacer.allowance(time.monotonic())))
            page, after = self._letters.page(wanted, after, last, limit)
            if page:
                if pacer is not None:
                    pacer.spend(len(page), time.monotonic())
                yield page
            await anyio.lowlevel.checkpoint()

    async def redrive(self, wanted: DeadLetterFilter, rate: float | None) -> AsyncIterator[int]:
        """Yields how many each page sent back. Stopping early leaves the rest where they are."""
        async for page in self.pages(wanted, None if rate is None else Pacer(rate)):
            letters = [(x, self._letters.delivery(x).route.has_own_policy) for x in page]
            redrive = partial(
                dead_letters.redrive,
                letters=letters,
                resolve=self._target_for,
                now_ms=self._clock.now_ms(),
            )
            targets = {self._target_for(letter.target) for letter in page}
            yield await self._database.write(redrive, then=partial(self._fleet.rows_added, targets))

    async def purge(self, wanted: DeadLetterFilter) -> AsyncIterator[int]:
        async for page in self.pages(wanted):
            yield await self._database.write(
                partial(
                    dead_letters.discard,
                    letters=page,
                    state="dropped",
                    note="purged from the DLQ",
                    now_ms=self._clock.now_ms(),
                )
            )
