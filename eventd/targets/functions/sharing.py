"""What the workers of all functions share: their number, the processor at start, and the log."""

import asyncio
import os

from eventd.runtime.budgets import Account, Budget, Claim, Wake
from eventd.targets.functions.output import OutputLimit
from eventd.targets.functions.process_group import DESCRIPTORS

MAX_WORKERS = 128
STARTS_AT_ONCE = max(4, 2 * (os.cpu_count() or 1))  # Or a crowd would all time out as they load.
START_TURN_S = 1.0  # A slower start goes on, but lets the next begin.


class WorkerBudget(Budget):
    """A budget has lines only for first claims. Here a second worker is worth waking for too."""

    def __init__(self, total: int) -> None:
        super().__init__(total)
        self.wanting_more: set[Wake] = set()

    def give_back(self, amount: int) -> None:
        super().give_back(amount)
        while self.wanting_more and self.room(Claim.MORE_WHEN_HEALTHY) > 0:
            self.wanting_more.pop()()


class Shared:
    def __init__(self, descriptors: Budget) -> None:
        # Workers get a quarter of the targets' descriptors at most, so they need not ask for them.
        self.workers = WorkerBudget(
            max(4, min(MAX_WORKERS, descriptors.total // (4 * DESCRIPTORS)))
        )
        self.descriptors = Account(descriptors, lambda: None)
        self.starts = asyncio.Semaphore(STARTS_AT_ONCE)
        self.output = OutputLimit()
