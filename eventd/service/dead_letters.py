"""Listing, redriving and purging dead letters, a page at a time."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

import anyio
import anyio.lowlevel

from eventd.actors.context import Context
from eventd.actors.messages import Purge, Redrive
from eventd.core.dead_letters import DeadLetter, DeadLetterFilter, ReasonCount, reason_group
from eventd.core.retry import Pacer
from eventd.service.event_filter import EventFilter
from eventd.store.deliveries import LetterCursor

__all__ = ["DeadLetterService", "LetterCursor", "Walk"]

PAGE_LETTERS = 64


class Walk(NamedTuple):
    """It covers the letters there when it began, so none is met twice by failing again."""

    wanted: DeadLetterFilter
    pattern: str | None = None
    cursor: LetterCursor | None = None
    limit: int | None = None
    rate: float | None = None


class DeadLetterService:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._dlq = context.dlq

    async def pages(
        self, walk: Walk
    ) -> AsyncGenerator[tuple[list[DeadLetter], LetterCursor | None]]:
        """Each, even if empty, with where the next begins: None at the end."""
        holds, cursor, left = EventFilter(walk.pattern).holds, walk.cursor, walk.limit
        pacer = None if walk.rate is None else Pacer(walk.rate)
        if cursor is None:
            await self._store.flush()
            if numbers := walk.wanted.numbers:
                cursor = LetterCursor(min(numbers) - 1, max(numbers))
        elif pacer is not None:
            pacer.spend(1, time.monotonic())  # For the last letter of the call before.
        while left != 0:
            most = min(PAGE_LETTERS, left or PAGE_LETTERS)
            if pacer is not None:
                await anyio.sleep(pacer.wait_s(time.monotonic()))
                most = max(1, min(most, pacer.allowance(time.monotonic())))
            to_read = most if walk.pattern is None else PAGE_LETTERS
            page, cursor = await self._store.list_dead(walk.wanted, cursor, to_read)
            page = [letter for letter in page if await holds(letter.delivery.event)]
            if len(page) > most:
                last = cursor.last if cursor else page[-1].number
                page, cursor = page[:most], LetterCursor(page[most - 1].number, last)
            if pacer is not None and page:
                pacer.spend(len(page), time.monotonic())
            yield page, cursor
            if cursor is None:
                return
            left = left and left - len(page)
            await anyio.lowlevel.checkpoint()

    async def groups(self, target: str, latest: int) -> list[ReasonCount]:
        """So many of a target's latest letters by `reason_group`, the largest group first."""
        groups: dict[str, ReasonCount] = {}
        for found in await self._store.dead_reasons(target, latest):
            group = reason_group(found.reason)
            other = groups.get(group) or found._replace(letters=0)
            groups[group] = ReasonCount(
                group,
                found.letters + other.letters,
                min(found.first_ms, other.first_ms),
                max(found.last_ms, other.last_ms),
            )
        return sorted(groups.values(), key=lambda each: (-each.letters, each.reason))

    async def count(self, walk: Walk) -> tuple[int, LetterCursor | None]:
        """How many, and where to go on from, as with `redrive` and `purge`."""

        async def count(page: list[DeadLetter]) -> int:
            return len(page)

        return await self._total(walk._replace(rate=None), count)

    async def redrive(self, walk: Walk) -> tuple[int, LetterCursor | None]:
        """Stopping early leaves the rest where they are."""
        return await self._total(walk, lambda page: self._dlq.ask(partial(Redrive, page)))

    async def purge(self, walk: Walk) -> tuple[int, LetterCursor | None]:
        return await self._total(walk, lambda page: self._dlq.ask(partial(Purge, page)))

    async def _total(
        self, walk: Walk, act: Callable[[list[DeadLetter]], Awaitable[int]]
    ) -> tuple[int, LetterCursor | None]:
        total, following = 0, None
        async with aclosing(self.pages(walk)) as pages:
            async for page, cursor in pages:
                total, following = total + (await act(page) if page else 0), cursor
        return total, following
