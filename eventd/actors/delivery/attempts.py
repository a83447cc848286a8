"""A target's sink, the attempts in flight on it, and the descriptors that those take."""

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter

import anyio
import structlog
from anyio.abc import TaskGroup

from eventd.actors.delivery.messages import Attempt, AttemptEnded, ToDelivery
from eventd.core.errors import StoreError, WriteRefused
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.runtime.budgets import Account, Claim
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.stats import Stats
from eventd.targets.sink import Sink

CLOSE_TIMEOUT_S = 1.0

log = structlog.get_logger()


async def try_sink(name: str, sink: Sink, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
    """A sink's own fault stays with its target."""
    try:
        return await sink.send(deliveries)
    except (WriteRefused, StoreError):
        raise
    except Exception as error:
        log.error("unexpected error in a target", target=name, exc_info=True)
        outcome = Outcome(Verdict.RETRY, f"unexpected {type(error).__name__}", "INTERNAL_ERROR")
        return [outcome] * len(deliveries)


class Attempts:
    def __init__(
        self,
        name: str,
        open_sink: Callable[[], Sink],
        descriptors: Account,
        inbox: Mailbox[ToDelivery],
        stats: Stats,
    ) -> None:
        self.sink = open_sink()
        self.in_flight = 0
        self.retries_in_flight = 0
        self.deliveries_in_flight = 0
        self._name = name
        self._open_sink = open_sink
        self._descriptors = descriptors  # A sink keeps its connections, so this holds the peak.
        self._inbox = inbox
        self._stats = stats
        self._resting: list[asyncio.Future[Attempt | None]] = []

    @property
    def may_close(self) -> bool:
        return bool(self._descriptors.held) and not (self.in_flight or self.sink.must_stay_open)

    def has_descriptors(self, claim: Claim) -> bool:
        return self._descriptors.may_hold((self.in_flight + 1) * self.sink.descriptors, claim)

    def start(self, attempt: Attempt, workers: TaskGroup) -> None:
        self.in_flight += 1
        self.deliveries_in_flight += len(attempt.deliveries)
        self.retries_in_flight += attempt.is_retry
        self._descriptors.charge_up_to(self.in_flight * self.sink.descriptors)
        if self._resting and not (following := self._resting.pop()).cancelled():
            following.set_result(attempt)
        else:
            workers.start_soon(self._work, attempt)

    def note_ended(self, attempt: Attempt) -> None:
        self.in_flight -= 1
        self.deliveries_in_flight -= len(attempt.deliveries)
        self.retries_in_flight -= attempt.is_retry

    def dismiss_resting(self, keep: int = 1) -> None:
        """One stays, since starting a task would add a twentieth to a lone event's journey."""
        while len(self._resting) > keep:
            if not (following := self._resting.pop()).cancelled():
                following.set_result(None)

    async def close(self, *, is_final: bool = False) -> None:
        """Give the descriptors back. The next attempt opens what it needs again."""
        sink = self.sink
        if not is_final:
            self.sink = self._open_sink()
        with anyio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
            await sink.close()
        self._descriptors.give_back(self._descriptors.held)

    async def _work(self, attempt: Attempt | None) -> None:
        """A worker rests until it is given another attempt, which spares a new task."""
        loop = asyncio.get_running_loop()
        while attempt is not None:
            self._inbox.reply(AttemptEnded(attempt, await self._send(attempt)))
            attempt = None  # Its events must not be held while the worker rests.
            self._resting.append(following := loop.create_future())
            attempt = await following

    async def _send(self, attempt: Attempt) -> Sequence[Outcome] | WriteRefused:
        started_s = perf_counter()
        try:
            outcomes = await try_sink(self._name, self.sink, attempt.deliveries)
        except WriteRefused as refusal:
            return refusal
        attempt.duration_s = perf_counter() - started_s
        self._stats.attempt_latency.observe(attempt.duration_s, 1)
        return outcomes
