"""Group commit: the one place that writes. Writes that arrive during a commit make up the next.

A write is *built* into a step just before its commit. If the database knows better, as of a dedup
key, it rolls all back and says so, and the writes are built again. Newer writes wait for the commit
after that, or a steady stream of repeats would roll each try back in turn.

When a session ends, its last commit is in doubt. The next join settles that, and the journal then
shows whether it happened. Meanwhile writes under a lease fail, events are refused after a moment,
and all other writes wait.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import asyncpg
import msgspec
from msgspec import Struct

from eventd.core.batch import Batch
from eventd.core.errors import Unavailable, WriteRefused
from eventd.store.deliveries import LeaseLost
from eventd.store.postgres.commit import (
    Commit,
    Document,
    Findings,
    NotInThisCommit,
    NotYet,
    Outcome,
    Step,
    nothing,
    refuse,
    result_of,
)
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.journal import AnyNews, Entry
from eventd.store.postgres.membership import Membership
from eventd.store.postgres.session import CALL_S, SLOW_CALL_S, Session, SessionEnded
from eventd.store.storage import RESERVED_BYTES

T = TypeVar("T")
LAZY_DELAY_S = 0.02
BUILD_S = 0.02  # Writes left after this long go in the next commit, to let the loop breathe.
FOLD_COMMITS = 256
FOLD_TALLIES = 2_000
JOURNAL_KEPT = "5 minutes"
OUTRUN_TIMES = 3  # Events that edits have outdated this often in a row make the next edit wait.
_BYTES_A_SECOND = 1024**2  # The least that is expected of the database, past CALL_S.
_NO_OUTCOME = Outcome(None, False, 0)

Build = Callable[[Commit], Awaitable[Step[T]]]


@dataclass(slots=True)
class _Write:
    build: Build[Any]
    answer: asyncio.Future[Any]
    is_leased: bool
    may_be_refused: bool
    is_first: bool
    is_in_doubt: bool = False


class _Answer(Struct):
    pos: int | None = None
    results: list[tuple[Any, bool]] = []
    notices: list[list[AnyNews]] = []
    totals: list[dict[str, int]] = []
    tallies: int = 0
    is_expelled: bool = False
    catalog_version: int | None = None
    known_keys: dict[str, str] = {}


class _Sent(NamedTuple):
    node: str
    number: int
    after_pos: int


_encode = msgspec.json.Encoder().encode
_decode_answer = msgspec.json.Decoder(_Answer).decode


class Writer:
    def __init__(self, database: Database, membership: Membership, feed: Feed) -> None:
        self.on_batch: Callable[[Batch], None]
        self._database = database
        self._membership = membership
        self._feed = feed
        self._waiting: deque[_Write] = deque()
        self._first: deque[_Write] = deque()  # These pass a write that is `NotYet` ready.
        self._blocking: asyncio.Future[None] | None = None
        self._under_way: list[_Write] = []
        self._steps: list[Step[Any]] = []  # One for each write under way that has been built.
        self._findings = Findings()
        self._rolled_back = 0  # How many writes the last commit had, if it must be built again.
        self._is_due = asyncio.Event()
        self._lazy_timer: asyncio.TimerHandle | None = None
        self._number = 0
        self._unfolded = FOLD_COMMITS * FOLD_TALLIES - 1  # So that a short life folds once too.
        self._failures = 0  # Sessions in a row that ended during a commit.
        self._outdated = 0  # Commits of events in a row that had an old catalog.
        database.on_end.append(self._after_session)
        database.on_give_up.append(self._refuse_events)

    def write(
        self,
        build: Build[T],
        *,
        is_leased: bool = False,
        may_be_refused: bool = False,
        is_lazy: bool = False,
        is_first: bool = False,
    ) -> asyncio.Future[T]:
        """A lazy write may wait a moment to share a commit, so that it delays no sender."""
        loop = asyncio.get_running_loop()
        write = _Write(build, loop.create_future(), is_leased, may_be_refused, is_first)
        if may_be_refused and self._database.is_given_up:
            _refuse(write, self._database.unavailable())
            return write.answer
        self._queue_for(write).append(write)
        if not is_lazy:
            self._is_due.set()
        elif self._lazy_timer is None:
            self._lazy_timer = loop.call_later(LAZY_DELAY_S, self._is_due.set)
        return write.answer

    def write_step(
        self, document: Document, *, is_shared: bool = True, is_first: bool = False
    ) -> asyncio.Future[Any]:
        """For a step that needs no building. Gives its result."""

        async def build(commit: Commit) -> Step[Any]:
            if is_shared:
                commit.change_shared_rows()
            return Step(document, result_of)

        return self.write(build, is_first=is_first)

    def flush(self) -> asyncio.Future[None]:
        async def build(_: Commit) -> Step[None]:
            return Step(None, nothing)

        return self.write(build)

    def close(self) -> None:
        if self._blocking is not None:
            self._blocking.cancel()

    async def run(self) -> None:
        while True:
            await self._is_due.wait()
            session = await self._database.joined()
            self._is_due.clear()
            if self._lazy_timer is not None:
                self._lazy_timer.cancel()
                self._lazy_timer = None
            try:
                await self._commit(session)
            except SessionEnded:
                self._findings = Findings()
            for write in reversed(self._under_way):
                self._queue_for(write).appendleft(write)
                self._is_due.set()
            self._under_way, self._steps = [], []

    async def _commit(self, session: Session) -> None:
        commit = await self._build(session)
        if not commit.steps:
            self._conclude(_Answer(0))
            return
        self._number += 1
        sent = _Sent(session.id, self._number, self._feed.horizon)
        try:
            answer = await self._call(session, commit)
        except asyncpg.DeadlockDetectedError:
            return
        except SessionEnded:
            await self._settle_doubt(sent)
            raise
        if answer.is_expelled:
            session.end("no longer counts this node in, as its heartbeats were late")
        elif answer.pos is not None:
            self._failures, self._findings = 0, Findings()
            if "catalog_version" in commit.header:
                self._outdated = 0
            self._conclude(answer)
            self._announce(commit, answer, answer.pos)
        elif answer.catalog_version is not None:
            self._outdated += 1
            self._findings.newer_versions[commit.header["catalog_version"]] = answer.catalog_version
            self._feed.note_position(await session.writer.value("SELECT latest_position()"))
        else:
            self._findings.first_ids |= answer.known_keys
            self._rolled_back = len(self._under_way)

    async def _build(self, session: Session) -> Commit:
        commit, ends_s = Commit(session.writer, self._findings), time.perf_counter() + BUILD_S
        most, self._rolled_back = self._rolled_back, 0
        while (queue := self._ready()) and not commit.is_full and time.perf_counter() < ends_s:
            if most and len(self._under_way) == most:
                break
            write = queue.popleft()
            if write.answer.done() and not write.answer.cancelled():
                continue
            self._under_way.append(write)
            try:
                step = await write.build(commit)
            except WriteRefused as refusal:
                step = refuse(refusal.with_traceback(None))
            except NotInThisCommit as reason:
                self._queue_for(write).appendleft(self._under_way.pop())
                if isinstance(reason, NotYet):
                    self._blocking = asyncio.ensure_future(reason.work())
                    self._blocking.add_done_callback(lambda _: self._is_due.set())
                break
            self._steps.append(step)
            if step.document is not None:
                commit.steps.append(step.document)
        if self._ready():
            self._is_due.set()
        return commit

    def _queue_for(self, write: _Write) -> deque[_Write]:
        return self._first if write.is_first else self._waiting

    def _ready(self) -> deque[_Write]:
        if self._blocking is not None and self._blocking.done():
            self._blocking.result()
            self._blocking = None
        return self._first if self._first or self._blocking else self._waiting

    async def _call(self, session: Session, commit: Commit) -> _Answer:
        given = commit.header | {
            "node": session.id,
            "number": self._number,
            "steps": commit.steps,
            "reserved_bytes": RESERVED_BYTES,
        }
        if commit.keys:
            given["keys"] = [(key, *first) for key, first in sorted(commit.keys.items())]
        if self._membership.has_others:
            given["has_listeners"] = True
        if self._outdated >= OUTRUN_TIMES:
            given["is_outrun"] = True
        document, data = _encode(given), b"".join(commit.parts)
        timeout_s = CALL_S + (len(document) + len(data)) / _BYTES_A_SECOND
        # A commit that is merely slow would otherwise be cut off and sent again for ever.
        timeout_s = min(timeout_s * 2 ** min(self._failures, 6), SLOW_CALL_S)
        sql = "CALL commit_steps($1, $2, NULL)"
        return _decode_answer(await session.writer.value(sql, document, data, timeout_s=timeout_s))

    async def _settle_doubt(self, sent: _Sent) -> None:
        for write in self._under_way:
            write.is_in_doubt = True
        self._failures += 1
        if self._failures > 1:  # Joining works, but committing does not.
            self._refuse_events()
        rows = await self._database.read(
            "SELECT jsonb_build_object('pos', pos, 'results', results) FROM journal "
            "WHERE pos > $1 AND node = $2 AND number = $3",
            *(sent.after_pos, sent.node, sent.number),
            is_slow=True,
        )
        if rows:
            self._conclude(_decode_answer(rows[0][0]))
        for write in self._under_way:
            write.is_in_doubt = False

    def _conclude(self, answer: _Answer) -> None:
        results, pos = iter(answer.results), answer.pos or 0
        for write, step in zip(self._under_way, self._steps, strict=True):
            outcome = _NO_OUTCOME if step.document is None else Outcome(*next(results), pos)
            try:
                result = step.answer(outcome)
            except WriteRefused as refusal:
                _refuse(write, refusal)
            else:
                if not write.answer.done():
                    write.answer.set_result(result)
        self._under_way = []

    def _announce(self, commit: Commit, answer: _Answer, pos: int) -> None:
        entry = Entry(pos, answer.notices, answer.totals, [])
        for place, (batch, fresh) in commit.batches.items():
            if not answer.results[place][1]:
                seq = batch.first_seq = pos + commit.steps[place]["batch"]["offset"]
                entry.work += [(*shard, seq, items) for shard, items in fresh.items()]
                self.on_batch(batch)
        self._feed.add_own(entry)
        self._unfolded += FOLD_TALLIES + FOLD_COMMITS * answer.tallies
        if self._unfolded >= FOLD_COMMITS * FOLD_TALLIES:
            self._unfolded = 0
            self.write(self._fold, is_lazy=True)

    async def _fold(self, commit: Commit) -> Step[None]:
        commit.change_shared_rows()
        return Step({"do": "fold", "through": self._feed.horizon, "keep": JOURNAL_KEPT}, nothing)

    def _after_session(self) -> None:
        lost = LeaseLost("the node lost the database, and its leases with it")
        self._drop([write for write in self._all() if write.is_leased], lost)

    def _refuse_events(self) -> None:
        refusal = self._database.unavailable()
        in_doubt = Unavailable(f"{refusal}. The event may have been stored")
        for write in self._under_way:
            if write.may_be_refused and write.is_in_doubt:
                _refuse(write, in_doubt)
        self._drop([write for write in self._all() if write.may_be_refused], refusal)

    def _all(self) -> list[_Write]:
        return [*self._under_way, *self._waiting]

    def _drop(self, writes: Iterable[_Write], refusal: WriteRefused) -> None:
        for write in writes:
            if write.answer.cancelled():  # The write would go ahead, with nobody to tell.
                write.answer = asyncio.get_running_loop().create_future()
            _refuse(write, refusal)
        self._waiting = deque(
            write for write in self._waiting if not write.answer.done() or write.answer.cancelled()
        )


def _refuse(write: _Write, refusal: WriteRefused) -> None:
    if not write.answer.done():
        write.answer.set_exception(refusal)
        write.answer.exception()  # Nobody has to wait for a write, so this must not be logged.
