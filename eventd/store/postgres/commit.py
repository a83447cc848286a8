"""One call of `commit_steps`, as it is put together."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

from eventd.core.batch import Batch
from eventd.core.errors import WriteRefused
from eventd.store.postgres.schema import STRIDE
from eventd.store.postgres.session import Link

T = TypeVar("T")
MAX_STEPS = 500
MAX_BYTES = 8 * 1024**2

Document = dict[str, Any]
"""A step, as its routine takes it. Its `notices` and `totals` count unless it is refused."""


class Outcome(NamedTuple):
    result: Any
    is_refused: bool
    pos: int


class Step(NamedTuple, Generic[T]):
    document: Document | None
    answer: Callable[[Outcome], T]  # It raises WriteRefused for a refusal.


class NotInThisCommit(Exception):
    """The step, which has added nothing, must begin the next one."""


class NotYet(NotInThisCommit):
    """It, and all writes behind it, must also wait for some work, whose own writes go first."""

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self.work = work


class Findings:
    """Why earlier tries at the same writes were rolled back."""

    def __init__(self) -> None:
        self.newer_versions: dict[int, int] = {}  # By the version that is out of date.
        self.first_ids: dict[str, str] = {}  # By the digest of a dedup key.


class Commit:
    def __init__(self, link: Link, findings: Findings) -> None:
        self.findings = findings
        self.steps: list[Document] = []
        self.header: Document = {}
        # By digest: an event's id, when its window starts, and when it came.
        self.keys: dict[str, tuple[str, int, int]] = {}
        self.backlogs: dict[str, int] = {}  # Of targets with a limit, these steps included.
        self.added_bytes = 0  # Towards max_storage.
        # By step: its batch, numbered from the commit's position, and the fresh work in that.
        self.batches: dict[int, tuple[Batch, dict[tuple[str, int], list[int]]]] = {}
        self.parts: list[bytes] = []
        self.size_bytes = 0
        self._link = link
        self._numbers = 0

    @property
    def is_full(self) -> bool:
        return (
            len(self.steps) >= MAX_STEPS
            or self.size_bytes >= MAX_BYTES
            or self._numbers >= STRIDE // 2
            or "changes_catalog" in self.header  # Its version is checked before any step.
        )

    def change_shared_rows(self) -> None:
        """For a step that changes rows that another node's might."""
        self.header["changes_shared_rows"] = True

    async def read(self, sql: str, *values: Any, is_shared: bool = True) -> list[Any]:
        """A read cannot see the steps before it, so none of those may have changed such rows."""
        if is_shared and "changes_shared_rows" in self.header:
            raise NotInThisCommit
        return await self._link.rows(sql, *values)

    def attach(self, data: bytes) -> tuple[int, int]:
        self.parts.append(data)
        self.size_bytes += len(data)
        return self.size_bytes - len(data), len(data)

    def take_numbers(self, count: int) -> int:
        """For events or letters. Returns the first, counted from the commit's position."""
        self._numbers += count
        assert self._numbers <= STRIDE
        return self._numbers - count


def result_of(outcome: Outcome) -> Any:
    return outcome.result


def nothing(_: Outcome) -> None:
    return None


def refuse(refusal: WriteRefused) -> Step[Any]:
    def answer(_: Outcome) -> None:
        raise refusal

    return Step(None, answer)
