"""A target as the pipes that call it share it: one sink, within its concurrency and its rate."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from eventd.actors.delivery.attempts import CLOSE_TIMEOUT_S
from eventd.config.targets import Target
from eventd.core.retry import Pacer
from eventd.runtime.budgets import Account, Budget, Claim, Wake
from eventd.targets.sink import Sink

KEPT_OPEN_S = 5.0


class Outlet:
    def __init__(
        self, settings: Target, open_sink: Callable[[], Sink], descriptors: Budget, tasks: TaskGroup
    ) -> None:
        self.settings = settings
        self.sink = open_sink()
        self.batches = 0  # In hand, of all its pipes.
        self.wanting_more: set[Wake] = set()  # Pipes that the others' batches leave no room.
        self.is_healthy = False
        self._open_sink = open_sink
        self._tasks = tasks
        self._descriptors = Account(descriptors, self._wake)  # The peak, which the sink may keep.
        self._pacer = Pacer(settings.rate) if settings.rate else None
        self._door = asyncio.Lock()  # Only the first in line asks for a turn.
        self._changed = asyncio.Event()
        self._calls = 0
        self._closing: asyncio.TimerHandle | None = None
        self._is_retired = False

    @asynccontextmanager
    async def turn(self, is_wanted: Callable[[], bool]) -> AsyncIterator[Sink | None]:
        """Gives None if the call has ceased to be wanted while it waited."""
        async with self._door:
            has_turn = await self._wait_for_turn(is_wanted)
        if not has_turn:
            yield None
            return
        try:
            yield self.sink
        finally:
            self._calls -= 1
            self._changed.set()
            self._rest()

    def count_sent(self, items: int) -> None:
        """Beyond the one that a turn pays for."""
        if self._pacer is not None and items > 1:
            self._pacer.spend(items - 1, time.monotonic())

    def end_batch(self) -> None:
        self.batches -= 1
        while self.wanting_more and self.batches < self.settings.concurrency:
            self.wanting_more.pop()()

    def nudge(self) -> None:
        self._changed.set()

    def retire(self) -> None:
        """No pipe leads here any more, though batches in hand may still end."""
        self._is_retired = True
        self._rest()

    async def _wait_for_turn(self, is_wanted: Callable[[], bool]) -> bool:
        account = self._descriptors
        try:
            while is_wanted():
                self._changed.clear()
                wait_s = self._pacer.wait_s(time.monotonic()) if self._pacer else 0
                if not wait_s and self._calls < self.settings.concurrency and self._may_open():
                    self._calls += 1
                    account.charge_up_to(self._calls * self.sink.descriptors)
                    if self._pacer is not None:
                        self._pacer.spend(1, time.monotonic())
                    return True
                account.end_turn(has_spare=False)
                with anyio.move_on_after(wait_s or None):
                    await self._changed.wait()
            return False
        finally:
            account.end_turn(has_spare=False)
            account.end_turn(has_spare=False)  # The second leaves the line, if the first did not.
            self._rest()

    def _may_open(self) -> bool:
        claim = Claim.of(is_first=not self._calls, is_healthy=self.is_healthy)
        return self._descriptors.may_hold((self._calls + 1) * self.sink.descriptors, claim)

    def _wake(self) -> None:
        self._changed.set()
        if self._descriptors.is_wanted_back:  # Not at once, as the budget is in mid-call.
            asyncio.get_running_loop().call_soon(self._close)

    def _rest(self) -> None:
        if self._closing is not None:
            self._closing.cancel()
        if self._calls or not self._descriptors.held:
            return
        if self._is_retired or self._descriptors.budget.is_contended:
            self._close()
        elif not self.sink.must_stay_open:
            self._closing = asyncio.get_running_loop().call_later(KEPT_OPEN_S, self._close)
            self._descriptors.end_turn(has_spare=True)

    def _close(self) -> None:
        account = self._descriptors
        if self._calls or not account.held or (self.sink.must_stay_open and not self._is_retired):
            return
        sink, self.sink = self.sink, self._open_sink()
        account.end_turn(has_spare=False)
        account.give_back(account.held)
        if not self._tasks.cancel_scope.cancel_called:
            self._tasks.start_soon(_close, sink)

    async def close(self) -> None:
        """At the daemon's end, when no call is running."""
        if self._closing is not None:
            self._closing.cancel()
        if self._descriptors.held:
            await _close(self.sink)


async def _close(sink: Sink) -> None:
    with anyio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
        await sink.close()
