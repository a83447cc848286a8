"""Memory and descriptors, which all targets share.

A budget is filled in layers. The first half is open to any claim, and the rest is kept for those
with a better one. So targets that hang, however many, leave room for one attempt by each target
that has yet to be tried, and those in turn leave room for targets that are known to work. A small
delivery may pass large ones that are waiting, or sixty that hang on a megabyte would shut it out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

LOADED_BYTES = 64 * 1024**2
RENDERED_BYTES = 24 * 1024**2
OWN_DESCRIPTORS = 64  # For the store, the log, the control socket and commands.
TARGET_DESCRIPTORS = 192  # Senders never take these.
MAX_HTTP_CONNECTIONS = 1024  # For each TCP port.
SMALL_BYTES = 16 * 1024
_SMALL_PERCENT = 93
_RECLAIMED_AT_ONCE = 4

Wake = Callable[[], None]


class Claim(IntEnum):
    """Why a target asks. The value is the percentage of the budget that is open to it."""

    MORE = 50  # It has an attempt in flight already, or wants to read ahead.
    MORE_WHEN_HEALTHY = 75
    FIRST = 85  # It has nothing in flight.
    FIRST_WHEN_HEALTHY = 100

    @staticmethod
    def of(*, is_first: bool, is_healthy: bool) -> "Claim":
        if is_first:
            return Claim.FIRST_WHEN_HEALTHY if is_healthy else Claim.FIRST
        return Claim.MORE_WHEN_HEALTHY if is_healthy else Claim.MORE


class Budget:
    """A holder asks, then charges what it really used; so the total may be passed by one charge."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.used = 0
        self.spare: dict[Wake, None] = {}  # Holders that will give back what they have if woken.
        self._waiting: dict[Claim, dict[Wake, None]] = {
            Claim.FIRST_WHEN_HEALTHY: {},
            Claim.FIRST: {},
        }

    @property
    def is_contended(self) -> bool:
        return any(self._waiting.values())

    def room(self, claim: Claim) -> int:
        return self.total * claim // 100 - self.used

    def is_next(self, wake: Wake) -> bool:
        return any(
            line and next(iter(line)) is wake and self.room(claim) > 0
            for claim, line in self._waiting.items()
        )

    def admit(self, claim: Claim, wake: Wake, *, has_turn: bool = False) -> bool:
        """A refused first claim joins a line, and is woken to ask again when its turn has come."""
        line = self._waiting.get(claim)
        if self.room(claim) > 0 and (has_turn or not line or next(iter(line)) is wake):
            if line is not None and self.is_contended:
                self.leave(wake)
            return True
        if line is not None and wake not in line:
            self.leave(wake)
            line[wake] = None
        self.reclaim()
        return False

    def reclaim(self) -> None:
        for _ in range(min(len(self.spare), _RECLAIMED_AT_ONCE)):
            holder = next(iter(self.spare))
            del self.spare[holder]
            holder()

    def give_back(self, amount: int) -> None:
        self.used -= amount
        self._wake_next()

    def leave(self, wake: Wake) -> None:
        for line in self._waiting.values():
            if wake in line:
                del line[wake]
                self._wake_next()

    def _wake_next(self) -> None:
        for claim, line in self._waiting.items():
            if line and self.room(claim) > 0:
                next(iter(line))()
            elif line:
                self.reclaim()


class Descriptors(Budget):
    """The targets' part of the process's descriptors, which shrinks as senders connect."""

    def __init__(self, limit: int, http_ports: int = 0) -> None:
        self._shared = limit - min(OWN_DESCRIPTORS, limit // 2)
        self._shared -= http_ports * http_connections(limit)
        self.max_senders = self._shared - min(TARGET_DESCRIPTORS, self._shared // 4)
        self._senders = 0
        super().__init__(self._shared * 3 // 4)

    def take_for_sender(self) -> bool:
        if self._senders >= self.max_senders:
            return False
        if self._senders + self.used >= self._shared:
            self.reclaim()
            return False
        self._count_senders(1)
        return True

    def give_back_from_sender(self) -> None:
        self._count_senders(-1)
        self._wake_next()

    def _count_senders(self, change: int) -> None:
        self._senders += change
        self.total = min(self._shared * 3 // 4, self._shared - self._senders)


def http_connections(descriptor_limit: int) -> int:
    return min(MAX_HTTP_CONNECTIONS, descriptor_limit // 8)


@dataclass(frozen=True)
class Budgets:
    # Apart, because rendering is how loaded deliveries leave: they must not be able to block it.
    loaded: Budget
    rendered: Budget
    descriptors: Descriptors


class Account:
    """One target's part of a budget."""

    def __init__(self, budget: Budget, wake: Wake) -> None:
        self.budget = budget
        self.held = 0
        self.is_waiting = False
        self.has_turn = False  # See `share_turn`.
        self._wake = wake
        self._asked = self._has_offered = False

    def admit(self, claim: Claim) -> bool:
        admitted = self.budget.admit(claim, self._wake, has_turn=self.has_turn)
        if claim >= Claim.FIRST:
            self.is_waiting = self._asked = not admitted
        return admitted

    def may_hold(self, amount: int, claim: Claim) -> bool:
        """For what is kept between uses, such as descriptors: `amount` includes what it holds."""
        if claim is Claim.MORE and self.budget.is_contended:
            return False  # A failing target runs dry, so that it can give up what it holds.
        return amount <= self.held or self.admit(claim)

    def has_small_room(self, claim: Claim) -> bool:
        """Whether a claim that was refused may still have up to `SMALL_BYTES`."""
        return claim is Claim.FIRST and self.budget.used * 100 < self.budget.total * _SMALL_PERCENT

    @property
    def is_next(self) -> bool:
        return self.budget.is_next(self._wake)

    def charge(self, amount: int) -> None:
        self.held += amount
        self.budget.used += amount

    def charge_up_to(self, amount: int) -> None:
        if amount > self.held:
            self.charge(amount - self.held)

    def give_back(self, amount: int) -> None:
        self.held -= amount
        self.budget.give_back(amount)

    @property
    def is_wanted_back(self) -> bool:
        """Whether the spare part that the last turn offered has been asked for."""
        return self._has_offered and self._wake not in self.budget.spare

    def end_turn(self, *, has_spare: bool) -> None:
        """Leave the line unless this turn asked again, so that nobody waits behind in vain."""
        if self.is_waiting and not self._asked:
            self.is_waiting = False
            self.budget.leave(self._wake)
        self._asked = False
        if has_spare:
            self.budget.spare[self._wake] = None
            if self.budget.is_contended:
                self.budget.reclaim()
        elif self._has_offered:
            self.budget.spare.pop(self._wake, None)
        self._has_offered = has_spare

    def close(self) -> None:
        self.budget.spare.pop(self._wake, None)
        self.budget.leave(self._wake)
        self.give_back(self.held)


def share_turn(*accounts: Account) -> None:
    """Call as an actor's turn begins. At the head of any one line, it may pass all the others.

    An attempt takes several admissions. If each used up a place, actors would go round the lines
    for ever, each passing one and being refused the next.
    """
    has_turn = False
    for account in accounts:
        has_turn = has_turn or (account.is_waiting and account.is_next)
    for account in accounts:
        account.has_turn = has_turn
