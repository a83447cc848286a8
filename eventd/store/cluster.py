"""What a store adds when several nodes share it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import Struct

from eventd.core.errors import WriteRefused
from eventd.core.resources import Replay
from eventd.runtime.clock import Clock

TAKEOVER_MS = 15_000  # Work that was a lost node's is this late at most.


class ReplayChanged(WriteRefused):
    """Another node has started, moved on or ended the replay."""


class Offer(Struct, frozen=True):
    """What a node can deliver to, which its own configuration file decides."""

    targets: frozenset[str] = frozenset()
    has_aws: bool = False
    file_digest: str | None = None
    shared_digest: str | None = None  # Of the part that a reload would make the cluster's.

    def serves(self, target: str) -> bool:
        return self.has_aws if target.startswith("arn:") else target in self.targets


class Node(Struct, frozen=True):
    id: str
    host: str
    version: str
    offer: Offer | None = None  # None while it starts or stops, when it is given no work.


class Health(Struct, frozen=True):
    server: str  # Its host and port.
    risks: list[str]
    has_standby: bool  # A synchronous one is required.
    oldest_transaction_s: float


class Cluster(Protocol):
    """What is a plain attribute or method here is answered from memory."""

    clock: Clock  # The database's, so that nodes' own clocks need not agree.

    @property
    def id(self) -> str: ...

    @property
    def node_id(self) -> str | None:
        """A new one at each join."""

    @property
    def nodes(self) -> Sequence[Node]:
        """The live ones that take work, oldest first. A `Rebalanced` notice follows a change."""

    @property
    def why_away(self) -> str | None:
        """Set while the database cannot be used."""

    @property
    def is_given_up(self) -> bool:
        """Whether it has been away so long that events are refused. `GaveUp` tells of that."""

    def unless_given_up(self) -> AbstractContextManager[None]:
        """Calls to the store wait for it to come back. Within this they raise Unavailable."""

    @property
    def is_leader(self) -> bool:
        """Whether schedules, replays and pruning are this node's job. Two may briefly think so.

        One that has been away is not the leader until it has applied the catalog that it missed.
        """

    def is_placed_here(self, target: str, shard: int) -> bool:
        """Whether this node should have the lease."""

    async def make_offer(self, offer: Offer | None) -> None:
        """Begin to take work, or with None, have the others take it."""

    async def catalog_version(self) -> int: ...

    def note_applied(self, catalog_version: int) -> None:
        """From the first call on, work is held back until the catalog that routed it is applied."""

    async def read_nodes(self) -> None:
        """Bring `nodes` up to date."""

    def report_with(self, report: Callable[[], bytes]) -> None:
        """Have JSON about this node go with each heartbeat."""

    async def others_reports(self) -> list[bytes]: ...

    async def health(self) -> Health: ...

    async def replays(self) -> list[Replay]: ...

    async def count_changes(self) -> int:
        """A number that rises with all that may give a node work. Notices of that have gone out."""

    async def wait_for_others(self) -> None:
        """Until each other node has answered `IdleAsked`, or the nodes change."""

    def answer_idle(self, question: str) -> None: ...
