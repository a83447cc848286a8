"""One function's workers, shared by all who call it."""

import asyncio
from collections import deque

from eventd.runtime.budgets import Account, Claim
from eventd.targets.functions.invocation import Invocation, Result
from eventd.targets.functions.launch import Launch
from eventd.targets.functions.sharing import Shared
from eventd.targets.functions.worker import NotTaken, Worker

IDLE_S = 300.0
TURN_S = 2.0  # While other functions wait for a worker, how long a busy one keeps its last.


class Busy(Exception):
    """No worker came free in time."""


class Pool:
    """Callers wait in line. The workers of all functions are one budget, as memory is."""

    def __init__(self, launch: Launch, limit: int, shared: Shared) -> None:
        self.launch = launch
        self.workers: set[Worker] = set()  # With those that have been killed, until they exit.
        self._limit = limit
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._wake = self._serve_soon  # One object, since the budget goes by its identity.
        self._account = Account(shared.workers, self._wake)
        self._idle: deque[Worker] = deque()  # The longest idle first.
        self._busy = 0
        self._line: deque[asyncio.Future[Worker]] = deque()
        self._keeps_warm = True
        self._is_healthy = self._is_woken = False
        self._retirement: asyncio.TimerHandle | None = None

    @property
    def is_unused(self) -> bool:
        return not (self.workers or self._line or self._busy)

    async def invoke(
        self, invocation: Invocation, patience_s: float | None = None
    ) -> tuple[Launch, Result]:
        """Gives the launch too, for its secrets: a reload may have changed them meanwhile.

        Raises Busy, or OSError if no process can start. Cancelled, it kills the worker.
        """
        while True:
            worker = await self._take(patience_s)
            try:
                result = await worker.invoke(invocation)
                self._is_healthy = worker.is_alive
                return worker.launch, result
            except NotTaken:
                continue
            finally:
                self._give_back(worker)

    def renew(self, launch: Launch, limit: int) -> None:
        """Later invocations get new workers. Those in flight finish on the old ones."""
        self.launch, self._limit = launch, limit
        self.wind_down()
        self._keeps_warm = True

    def wind_down(self) -> None:
        """For a function that has been deleted: whoever is in line is still served."""
        self._keeps_warm = False
        while self._idle:
            self._idle.pop().kill()
        self._wake()

    async def _take(self, patience_s: float | None) -> Worker:
        turn: asyncio.Future[Worker] = self._loop.create_future()
        self._line.append(turn)
        self._serve_line()
        if turn.done():
            return turn.result()
        try:
            async with asyncio.timeout(patience_s):
                return await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            if turn in self._line:
                self._line.remove(turn)
                self._serve_line()
            elif not turn.cancelled():
                turn.result().kill()  # It may be new, and nobody would hear how its start went.
                self._give_back(turn.result())
            if isinstance(error, TimeoutError):
                raise Busy from None
            raise

    def _give_back(self, worker: Worker) -> None:
        self._busy -= 1
        has_had_turn = self._busy or worker.used_s - worker.started_s > TURN_S
        is_current = self._keeps_warm and worker.launch is self.launch
        if not is_current or (has_had_turn and self._account.budget.is_contended):
            worker.kill()
        if worker.is_alive:
            self._idle.append(worker)
            if self._retirement is None:
                self._retirement = self._loop.call_later(IDLE_S, self._retire)
        self._serve_line()

    def _serve_line(self) -> None:
        account, line, idle = self._account, self._line, self._idle
        if account.is_wanted_back and idle:
            idle.popleft().kill()
        while line and self._busy < self._limit:
            if line[0].cancelled():
                line.popleft()
                continue
            if idle:
                worker = idle.pop()
            elif (started := self._start()) is None:
                break
            else:
                worker = started
            self._busy += 1
            line.popleft().set_result(worker)
        # One that is on its way out may be all that the budget needs.
        account.end_turn(has_spare=bool(idle) and len(self.workers) <= len(idle) + self._busy)

    def _start(self) -> Worker | None:
        claim = Claim.of(is_first=not self._busy, is_healthy=self._is_healthy)
        if not self._account.admit(claim):
            if self._busy:
                self._shared.workers.wanting_more.add(self._wake)
            return None
        self._account.charge(1)
        is_urgent = claim is Claim.FIRST_WHEN_HEALTHY
        worker = Worker(self.launch, self._shared, self._note_exit, is_urgent=is_urgent)
        self.workers.add(worker)
        return worker

    def _serve_soon(self) -> None:
        """Later, since the budget may call this from within another pool's turn."""
        if not self._is_woken:
            self._is_woken = True
            self._loop.call_soon(self._on_wake)

    def _on_wake(self) -> None:
        self._is_woken = False
        self._serve_line()

    def _note_exit(self, worker: Worker) -> None:
        self.workers.remove(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._account.give_back(1)
        self._wake()

    def _retire(self) -> None:
        self._retirement = None
        while self._idle:
            if (left_s := self._idle[0].used_s + IDLE_S - self._loop.time()) > 0.01:
                self._retirement = self._loop.call_later(left_s, self._retire)
                return
            self._idle.popleft().kill()
