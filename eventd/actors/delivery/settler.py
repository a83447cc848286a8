"""Writes down what became of deliveries, many to a transaction."""

from collections.abc import Callable, Sequence
from functools import partial

from eventd.actors.delivery.services import Services
from eventd.actors.delivery.window import Window
from eventd.core.model import Delivery
from eventd.store.sqlite.database import Transaction
from eventd.store.sqlite.dead_letters import Burial, Failure
from eventd.store.sqlite.queue import Retry, Settlement, TargetQueue

MAX_UNSETTLED = 8192
MAX_UNSETTLED_BYTES = 8 * 1024**2


class Settler:
    def __init__(
        self, queue: TargetQueue, window: Window, services: Services, wake: Callable[[], None]
    ) -> None:
        self.unsettled = 0
        self._unsettled_bytes = 0
        self._queue = queue
        self._window = window
        self._services = services
        self._wake = wake
        self._open: Settlement | None = None
        self._failures: list[Failure] = []

    @property
    def is_full(self) -> bool:
        """Then nothing more is attempted until the store catches up."""
        return self.unsettled >= MAX_UNSETTLED or self._unsettled_bytes >= MAX_UNSETTLED_BYTES

    def delivered(self, deliveries: Sequence[Delivery]) -> None:
        # Only the next in line for an order key waits on this commit.
        urgent = deliveries[0].order_key is not None
        self._settlement(deliveries, urgent=urgent).delivered += deliveries

    def retry(self, retry: Retry) -> None:
        self._settlement([retry.delivery], urgent=True).retries.append(retry)

    def dropped(self, deliveries: Sequence[Delivery]) -> None:
        self._settlement(deliveries, urgent=True).dropped += deliveries

    def give_up(self, failure: Failure) -> None:
        self._take_on([failure.delivery])
        self._failures.append(failure)
        self._wake()

    async def send_failures(self) -> None:
        """Only the actor's own task waits for the DLQ, so a cancelled attempt cannot lose one."""
        if failures := self._failures:
            self._failures = []
            deliveries = [failure.delivery for failure in failures]
            stored = partial(self._settled, deliveries, _size_bytes(deliveries), rows_changed=False)
            await self._services.dlq.send(Burial(self._queue, failures, stored))

    def _settlement(self, deliveries: Sequence[Delivery], *, urgent: bool) -> Settlement:
        database = self._services.database
        if self._open is None:
            settlement = self._open = Settlement()

            def write(transaction: Transaction) -> None:
                if self._open is settlement:
                    self._open = None
                self._queue.settle(transaction, settlement, self._services.clock.now_ms())

            def written(_: None) -> None:
                others = settlement.dropped + [retry.delivery for retry in settlement.retries]
                everything = settlement.delivered + others if others else settlement.delivered
                self._settled(
                    everything, settlement.size_bytes, rows_changed=bool(settlement.retries)
                )

            database.submit(write, written, lazy=True)
        self._open.size_bytes += self._take_on(deliveries)
        if urgent or self.is_full:
            database.hurry()
        return self._open

    def _take_on(self, deliveries: Sequence[Delivery]) -> int:
        size_bytes = _size_bytes(deliveries)
        self.unsettled += len(deliveries)
        self._unsettled_bytes += size_bytes
        return size_bytes

    def _settled(self, deliveries: list[Delivery], size_bytes: int, *, rows_changed: bool) -> None:
        self.unsettled -= len(deliveries)
        self._unsettled_bytes -= size_bytes
        rows = [delivery for delivery in deliveries if delivery.in_retry_table]
        if rows or rows_changed:
            self._window.release(rows)
        self._wake()


def _size_bytes(deliveries: Sequence[Delivery]) -> int:
    return sum([len(delivery.event) for delivery in deliveries])
