"""Targets' leases and records.

One process has the file, so both are kept in memory and a lease is always granted. A record
changes there at once and on disk at the next commit, so that a full disk cannot stop a pause.

A lease is checked when a write is called, not when its step runs. So what a holder asked for before
it lost the lease still commits, and the next holder waits for that.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from eventd.store.deliveries import (
    CaughtUp,
    Lease,
    LeaseLost,
    Pause,
    Rekey,
    Removed,
    Resume,
    RetryNow,
    TargetChange,
    TargetRecord,
    Unrouted,
    Weight,
)
from eventd.store.notices import Notice, TargetChanged
from eventd.store.sqlite import settle
from eventd.store.sqlite.database import Database, Transaction, WhenFull

C = TypeVar("C")
T = TypeVar("T")
_NO_RECORD = TargetRecord()
_RELEASED = 0  # In place of a lease's number, until its holder's writes are synced.
_HALF_REKEYED = "changing"  # Matches no setting, so a crash half way is followed by another pass.


class Targets:
    def __init__(self, database: Database, tell: Callable[[Notice], None]) -> None:
        rows = database.read("SELECT name, state FROM target WHERE state IS NOT NULL")
        with database.decoding():
            self.records = {
                name: msgspec.json.decode(state, type=TargetRecord) for name, state in rows
            }
        self.once_leased: set[str] = set()
        self._database = database
        self._tell = tell
        self._leases: dict[str, int] = {}
        self._numbers = count(1)

    def record(self, name: str) -> TargetRecord:
        return self.records.get(name, _NO_RECORD)

    async def lease(self, name: str) -> Lease:
        was_held = name in self._leases
        number = self._leases[name] = next(self._numbers)
        self.once_leased.add(name)
        if was_held:  # Even on a full disk, or both holders would settle the same deliveries.
            await self._database.write(lambda _: None)
        return Lease(name, number, self.record(name))

    def release(self, lease: Lease) -> asyncio.Future[None]:
        def forget(_: asyncio.Future[None]) -> None:
            if self._leases.get(lease.target) == _RELEASED:
                del self._leases[lease.target]

        written = self._database.write(lambda _: None)  # Behind the holder's other writes.
        if self.holds(lease):
            self._leases[lease.target] = _RELEASED
            written.add_done_callback(forget)
        return asyncio.shield(written)

    def write(
        self,
        lease: Lease,
        step: Callable[[Transaction], T],
        when_full: WhenFull = WhenFull.WAIT,
        *,
        lazy: bool = False,
    ) -> asyncio.Future[T]:
        """As `Database.write`, for a step that only the holder of a lease may take."""

        def refuse(_: Transaction) -> T:
            raise LeaseLost.of(lease)

        return self._database.write(step if self.holds(lease) else refuse, when_full, lazy=lazy)

    def holds(self, lease: Lease) -> bool:
        return self._leases.get(lease.target) == lease.number

    def check(self, lease: Lease) -> None:
        if not self.holds(lease):
            raise LeaseLost.of(lease)

    def change(self, name: str, **changes: Any) -> None:
        self._set(name, replace(self.record(name), **changes))

    def _set(self, name: str, record: TargetRecord) -> None:
        if record != self.record(name):
            self.records[name] = record
            self._database.write(partial(self._save, name=name))

    def update(self, name: str, change: TargetChange) -> asyncio.Future[None]:
        record = self.record(name)
        match change:
            case Pause(now_ms, reason):
                if record.paused_ms is None:
                    self.change(name, paused_ms=now_ms, disabled_reason=reason)
            case Resume(now_ms):
                self._set(name, change.applied_to(record))
                self._tell(TargetChanged(name, self.record(name), try_now=True))
                return self._retry_now(name, RetryNow(now_ms))
            case CaughtUp():
                self.change(name, catch_up_rate=None)
            case RetryNow():
                return self._retry_now(name, change)
            case Rekey(order_path):
                return self._rekey(name, order_path)
            case Removed():
                self._set(name, change.applied_to(record))
                self._forget_if_empty(name)
            case Unrouted():
                self.once_leased.discard(name)
                if record.paused_ms is None:
                    self._forget_if_empty(name)
        if self.record(name) != record:
            self._tell(TargetChanged(name, self.record(name)))
        return self._database.flush()

    def _save(self, transaction: Transaction, name: str) -> None:
        if name in self.records:
            transaction.execute(
                "INSERT INTO target (name, state) VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET state = excluded.state",
                (name, msgspec.json.encode(self.records[name])),
            )

    def _forget_if_empty(self, name: str) -> None:
        record, later_number = self.record(name), next(self._numbers)

        def step(transaction: Transaction) -> None:
            counts = transaction.counts.targets.get(name)
            if counts is not None and (counts.backlog or counts.dead):
                return
            transaction.execute("DELETE FROM target WHERE name = ?", (name,))
            transaction.counts.forget(name)
            # A pause or a lease that was asked for after the removal is in memory already.
            if self.record(name) is record and self._leases.get(name, 0) < later_number:
                self.records.pop(name, None)
                self.once_leased.discard(name)
            self._save(transaction, name)

        self._database.write(step)

    def _retry_now(self, name: str, change: RetryNow) -> asyncio.Future[None]:
        def chunk(transaction: Transaction, _: bool) -> bool | None:
            now_ms, everything = change.now_ms, change.everything
            has_more = settle.make_retries_due(transaction, name, now_ms, everything=everything)
            transaction.notices.append(TargetChanged(name, self.record(name), try_now=True))
            return has_more or None

        if not self._database.counts.backlog(name) or self._database.is_out_of_space:
            return self._database.flush()
        return self._in_chunks(chunk, True, WhenFull.SKIP)

    def _rekey(self, name: str, order_path: str | None) -> asyncio.Future[None]:
        def chunk(transaction: Transaction, after: settle.AgeCursor) -> settle.AgeCursor | None:
            following = settle.forget_order_keys(transaction, name, after)
            path = order_path if following is None else _HALF_REKEYED
            self.records[name] = replace(self.record(name), order_path=path)
            self._save(transaction, name)
            return following

        return self._in_chunks(chunk, settle.BEFORE_ALL_ROWS, WhenFull.WAIT)

    def _in_chunks(
        self, chunk: Callable[[Transaction, C], C | None], first: C, when_full: WhenFull
    ) -> asyncio.Future[None]:
        """One transaction for each chunk, which returns the next one's cursor or None."""
        finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def write(cursor: C | None) -> None:
            if cursor is not None:
                written = self._database.write(lambda t: chunk(t, cursor), when_full)
                written.add_done_callback(lambda _: write(written.result()))
            elif not finished.cancelled():
                finished.set_result(None)

        write(first)
        return finished


def weigh(database: Database, target: str) -> Weight:
    mean = "(SELECT bytes / kept FROM batch WHERE first_seq = batch)"
    ((fresh, rows, dead),) = database.read(
        f"SELECT (SELECT total(count * {mean}) FROM pending WHERE target = ?1), "
        f"(SELECT total({mean}) FROM retry INDEXED BY retry_by_age WHERE target = ?1), "
        f"(SELECT total({mean}) FROM dead WHERE target = ?1)",
        (target,),
    )
    return Weight(int(fresh + rows), int(dead))
