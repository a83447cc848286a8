"""Joining, heartbeats, and which node each shard belongs on.

A node's row lasts five seconds from each heartbeat. The node itself gives up four seconds after it
*sent* the last one that was answered, so it has stopped before anyone takes its leases.
"""

import asyncio
import hashlib
import socket
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from eventd.core.errors import StoreError
from eventd.runtime.clock import Clock
from eventd.runtime.node import version
from eventd.store.cluster import Node, Offer
from eventd.store.postgres.database import Database
from eventd.store.postgres.session import Session, SessionEnded

BEAT_S = 1.0
TRUSTED_S = 4.0
LASTS = "5 seconds"


class DatabaseClock(Clock):
    def __init__(self) -> None:
        self._offset_ms = super().now_ms() - self.monotonic_ms()

    def now_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000 + self._offset_ms

    def correct(self, database_ms: int, sent_ms: int) -> None:
        """The database read its clock since `sent_ms`. This one moves only as far as it must."""
        earliest_ms, latest_ms = database_ms - self.monotonic_ms() - 1, database_ms - sent_ms + 1
        self._offset_ms = max(earliest_ms, min(self._offset_ms, latest_ms))


class _Joined(Struct):
    cluster: str = ""
    rival: str | None = None


class _Beat(Struct):
    is_member: bool
    now_ms: int
    latest: int
    roll: str
    nodes: list[Node] | None


class Membership:
    def __init__(self, database: Database, directory: Path, *, is_alone: bool) -> None:
        self.clock = DatabaseClock()
        self.cluster_id = ""
        self.nodes: list[Node] = []  # Those that take work.
        self.has_others = False  # Whether they take work or not.
        self.report: Callable[[], bytes] | None = None
        self.on_change: list[Callable[[], None]] = []
        self.on_position: Callable[[int], None] = lambda _: None
        self._database = database
        self._is_alone = is_alone
        place = f"{socket.gethostname()} {directory.resolve()}".encode(errors="replace")
        self._home = hashlib.blake2s(place, digest_size=12).hexdigest()
        self._node_id = ""
        self._are_alike = True
        self._offer: Offer | None = None
        self._sent: dict[str, Any] = {}  # What this session's row has.
        self._roll: str | None = None
        self._asking: list[asyncio.Future[None]] = []  # For the next heartbeat.
        self._is_wanted = asyncio.Event()
        self._distrust: asyncio.TimerHandle | None = None
        database.on_end.append(self._forget_nodes)

    @property
    def is_leader(self) -> bool:
        return bool(self.nodes) and self.nodes[0].id == self._node_id

    def is_placed_here(self, target: str, shard: int) -> bool:
        """Shards go round the nodes in turn, leaving out any whose file lacks the target."""
        nodes = self.nodes
        if not self._are_alike:
            nodes = [node for node in nodes if node.offer and node.offer.serves(target)] or nodes
        turn = zlib.crc32(target.encode()) + shard
        return bool(nodes) and nodes[turn % len(nodes)].id == self._node_id

    async def make_offer(self, offer: Offer | None) -> None:
        self._offer = offer
        if self._database.session is not None:
            await self.beat_now()

    async def beat_now(self) -> None:
        """Returns once a heartbeat sent after the call has been answered, or the session ends."""
        await self._database.joined()
        self._asking.append(answered := asyncio.get_running_loop().create_future())
        self._is_wanted.set()
        await answered

    def note_news(self, node_id: str) -> None:
        if node_id != self._node_id:
            self._is_wanted.set()

    async def join(self, session: Session) -> None:
        given = {
            "id": session.id,
            "process": self._database.process_name,
            "connection_name": session.connection_name,
            "home": self._home,
            # The data directory is locked, so whichever node had it before has died.
            "replaces_home": None if self.cluster_id else self._home,
            "is_alone": self._is_alone,
            "host": socket.gethostname(),
            "version": version(),
            "lasts": LASTS,
        }
        answer = await session.writer.value(
            "CALL join_cluster($1, NULL)", msgspec.json.encode(given)
        )
        joined = msgspec.json.decode(answer, type=_Joined)
        if joined.rival is not None:
            raise StoreError(
                f"a node on {joined.rival} is using the database, and a manual clock cannot be "
                "shared; stop that node, or run both without --clock manual"
            )
        if self.cluster_id not in ("", joined.cluster):
            raise StoreError("the database now holds another cluster's data; start eventd again")
        self.cluster_id, self._node_id = joined.cluster, session.id
        self._sent, self._roll = {}, None

    async def run(self, session: Session) -> None:
        """Raises SessionEnded."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_S):
                    await self._is_wanted.wait()
            await self.beat(session)

    async def beat(self, session: Session) -> None:
        self._is_wanted.clear()
        asking = len(self._asking)
        news: dict[str, Any] = {"offer": self._offer}
        if self.report is not None and self.has_others:
            news["report"] = Raw(self.report())
        news = {key: value for key, value in news.items() if self._sent.get(key, ...) != value}
        given = {"id": session.id, "lasts": LASTS, "roll": self._roll} | news
        sent_s, sent_ms = session.loop.time(), self.clock.monotonic_ms()
        answer = await session.heartbeat.value(
            "CALL heartbeat($1, NULL)", msgspec.json.encode(given)
        )
        beat = msgspec.json.decode(answer, type=_Beat)
        if not beat.is_member:
            session.end("no longer counts this node in, as its heartbeats were late")
            raise SessionEnded
        self.clock.correct(beat.now_ms, sent_ms)
        if self._distrust is not None:
            self._distrust.cancel()
        why = f"answered no heartbeat for {TRUSTED_S:g} seconds; it, or its standby, may be down"
        self._distrust = session.loop.call_at(sent_s + TRUSTED_S, session.end, why)
        self._sent |= news
        self._roll = beat.roll
        self.on_position(beat.latest)
        if beat.nodes is not None:
            self._set_nodes(beat.nodes)
        self._answer(asking)

    def _forget_nodes(self) -> None:
        self._set_nodes([])
        self._answer(len(self._asking))

    def _set_nodes(self, nodes: list[Node]) -> None:
        self.has_others = len(nodes) > 1
        self.nodes = [node for node in nodes if node.offer is not None]
        offers = {(node.offer.targets, node.offer.has_aws) for node in nodes if node.offer}
        self._are_alike = len(offers) <= 1
        for callback in self.on_change:
            callback()

    def _answer(self, count: int) -> None:
        for answered in self._asking[:count]:
            if not answered.done():
                answered.set_result(None)
        del self._asking[:count]
