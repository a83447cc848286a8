"""Leases on shards. A row says which node has one, and the rest is in that node's memory.

A lease is checked when a write is called, and its node when the write commits. So what a holder
asked for before it gave the lease up still commits, ahead of the release.
"""

import asyncio
from itertools import count
from typing import Any, TypeVar

import msgspec

from eventd.store.deliveries import Lease, LeaseLost, Shard, TargetRecord
from eventd.store.postgres.commit import Commit, Document, Outcome, Step
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.journal import HandoverNews
from eventd.store.postgres.membership import Membership
from eventd.store.postgres.writer import Build, Writer

T = TypeVar("T")


class Leases:
    def __init__(
        self, database: Database, membership: Membership, feed: Feed, writer: Writer
    ) -> None:
        self._database = database
        self._membership = membership
        self._feed = feed
        self._writer = writer
        self._held: dict[Shard, int] = {}
        self._numbers = count(1)
        self._waiting: dict[Shard, asyncio.Event] = {}  # For another node to let go.
        database.on_end.append(self._held.clear)
        membership.on_change.append(self._wake_all)

    async def lease(self, shard: Shard) -> Lease | None:
        self._held.pop(shard, None)
        while self._membership.is_placed_here(*shard):
            may_be_free = self._waiting.setdefault(shard, asyncio.Event())
            session = self._database.session
            outcome = await self._write("lease", shard)
            if outcome.result is None:
                await may_be_free.wait()
                continue
            self._waiting.pop(shard, None)
            # What the feed has read of the last holder's work may have been settled since.
            await self._feed.reach(outcome.pos, with_catalog=True)
            if self._database.session is session:
                number = self._held[shard] = next(self._numbers)
                return Lease(
                    shard[0], number, msgspec.convert(outcome.result, TargetRecord), shard[1]
                )
            self._write("release", shard)  # The next session may have been granted the lease.
        return None

    def release(self, lease: Lease) -> asyncio.Future[Any]:
        if not self.holds(lease):
            done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            done.set_result(None)
            return done
        del self._held[lease.target, lease.shard]
        return asyncio.shield(self._write("release", (lease.target, lease.shard)))

    def write(self, lease: Lease, build: Build[T], *, is_lazy: bool = False) -> asyncio.Future[T]:
        """As `Writer.write`, for a step that only the holder of a lease may take."""
        if self.holds(lease):
            return self._writer.write(build, is_leased=True, is_lazy=is_lazy)
        refused: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        refused.set_exception(LeaseLost.of(lease))
        refused.exception()  # Nobody has to wait for a write.
        return refused

    def holds(self, lease: Lease) -> bool:
        return self._held.get((lease.target, lease.shard)) == lease.number

    def check(self, lease: Lease) -> None:
        if not self.holds(lease):
            raise LeaseLost.of(lease)

    def note_handover(self, shard: Shard) -> None:
        if may_be_free := self._waiting.pop(shard, None):
            may_be_free.set()

    def _write(self, action: str, shard: Shard) -> asyncio.Future[Outcome]:
        async def build(commit: Commit) -> Step[Outcome]:
            commit.change_shared_rows()
            document: Document = {"do": action, "target": shard[0], "shard": shard[1]}
            if action == "release":
                document["notices"] = [HandoverNews(*shard)]
            return Step(document, lambda outcome: outcome)

        return self._writer.write(build)

    def _wake_all(self) -> None:
        for shard in list(self._waiting):
            self.note_handover(shard)
