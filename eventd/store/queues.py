"""Queues' messages: the part of a store that holds them, and its values.

A message is *hidden* until its `visible_ms`: delayed, or in flight once it has been received. On a
FIFO queue all but the first of a group are also *blocked*, and are received only behind that one.
So a receive reads the start of one index, however many messages or groups are waiting.
"""

from collections.abc import Awaitable, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from msgspec import Struct

from eventd.core.errors import WriteRefused
from eventd.core.queue_messages import Message, NewMessage

PAGE_BYTES = 10 * 1024**2  # A receive or a peek ends once it has this much.
REMOVED_ROWS = 500
REMOVED_BYTES = 8 * 1024**2


class TasksChanged(WriteRefused):
    """Someone else has changed the queue's move tasks, or a message that one was about to move."""


class Sent(NamedTuple):
    seq: int
    id: str  # For a duplicate, both are the first message's.
    is_duplicate: bool


class Change(NamedTuple):
    """It happens only if the message has been received `if_receives` times, and so on."""

    seq: int
    visible_ms: int | None = None  # None deletes the message.
    if_receives: int | None = None
    if_hidden_at_ms: int | None = None
    uncount: bool = False  # The latest receive never reached anyone.
    moved: NewMessage | None = None  # It is added as this one is deleted.


class Changed(IntEnum):
    DONE = 0
    GONE = 1
    STALE = 2  # Its conditions did not hold.


class NewTasks(NamedTuple):
    before: bytes | None
    after: bytes


class Removed(NamedTuple):
    ids: list[str]
    has_more: bool


class QueueCounts(Struct, frozen=True, array_like=True):
    size: int = 0
    in_flight: int = 0
    delayed: int = 0
    expired: int = 0
    oldest_ms: int | None = None  # When the oldest was sent.
    oldest_key_ms: int | None = None

    @property
    def visible(self) -> int:
        """Those behind a FIFO group's first are counted, as SQS counts them."""
        return self.size - self.in_flight - self.delayed


class QueueStore(Protocol):
    """The rules of `Store` hold. A queue is known by its `Queue.id`, and needs no creating.

    A `QueueChanged` notice follows whatever may let a message be received sooner.
    """

    def send(self, messages: Sequence[NewMessage], now_ms: int) -> Awaitable[list[Sent]]:
        """Raises TryLater."""

    def receive(
        self, queue: str, limit: int, now_ms: int, until_ms: int
    ) -> Awaitable[list[Message]]:
        """Count a receive of visible messages, and hide them. Each group's come together."""

    def change(
        self, queue: str, changes: Sequence[Change], tasks: NewTasks | None = None
    ) -> Awaitable[list[Changed]]:
        """With `tasks`, all of it happens or else it raises TasksChanged."""

    def remove(
        self, queue: str, sent_through_ms: int, keys_through_ms: int, *, is_expiry: bool
    ) -> Awaitable[Removed]:
        """Delete a chunk of the oldest messages, and of the deduplication keys."""

    def forget(self, queue: str) -> Awaitable[None]:
        """Drop an empty queue's counts and tasks."""

    async def next_visible_ms(self, queue: str) -> int | None:
        """When a receive would first find something, which may be in the past."""

    async def receivable(self, queue: str, limit: int, now_ms: int) -> list[Message]:
        """What `receive` would take, left as it is."""

    async def read(self, seqs: Sequence[int]) -> list[Message]:
        """Those that are still there, in the order given."""

    async def peek(self, queue: str, after: tuple[int, int], limit: int) -> list[Message]:
        """In order of `sent_ms` and `seq`."""

    async def counts(self, queues: Sequence[str] | None, now_ms: int) -> dict[str, QueueCounts]:
        """Of those queues, or all, that have ever had a message. It reads every hidden one."""

    async def tasks(self, queues: Sequence[str] | None) -> dict[str, bytes]: ...
