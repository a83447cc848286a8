"""`Cluster` over PostgreSQL. The interface documents each operation."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from eventd.core.resources import Replay
from eventd.runtime.clock import Clock
from eventd.store.cluster import Health, Node, Offer
from eventd.store.notices import GaveUp, IdleAsked, Rebalanced, Watchers
from eventd.store.postgres import resources
from eventd.store.postgres.database import Database
from eventd.store.postgres.feed import Feed
from eventd.store.postgres.journal import Entry, IdleAnswer, IdleQuestion, News
from eventd.store.postgres.membership import Membership
from eventd.store.postgres.writer import Writer

_HEALTH = """
    SELECT current_setting('synchronous_standby_names') <> '', current_setting('fsync') = 'on', (
        SELECT coalesce(extract(epoch FROM clock_timestamp() - min(xact_start)), 0)::float8
        FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
    )
"""
_NO_STANDBY = (
    "there is no synchronous standby, so losing the database's disk, or failing over, "
    "can lose acknowledged events; set synchronous_standby_names"
)
_NO_FSYNC = "fsync is off, so a power cut can lose acknowledged events or the database; turn it on"


class PostgresCluster:
    def __init__(
        self,
        database: Database,
        membership: Membership,
        feed: Feed,
        writer: Writer,
        watchers: Watchers,
    ) -> None:
        self.clock: Clock = membership.clock
        self._database = database
        self._membership = membership
        self._feed = feed
        self._writer = writer
        self._watchers = watchers
        self._changes = 0  # Rises with every commit that may give a node work, and with the nodes.
        self._answered: dict[str, set[str]] = {}  # By question, the nodes that are idle.
        self._has_news = asyncio.Event()
        membership.on_change.append(self._note_nodes)
        feed.on_catalog_caught_up = self._note_nodes  # It may be the leader now.
        database.on_give_up.append(lambda: watchers.tell(GaveUp()))

    @property
    def id(self) -> str:
        return self._membership.cluster_id

    @property
    def node_id(self) -> str | None:
        return None if self._database.session is None else self._database.session.id

    @property
    def nodes(self) -> Sequence[Node]:
        return self._membership.nodes

    @property
    def why_away(self) -> str | None:
        return self._database.why_away

    @property
    def is_given_up(self) -> bool:
        return self._database.is_given_up

    def unless_given_up(self) -> AbstractContextManager[None]:
        return self._database.unless_given_up()

    @property
    def is_leader(self) -> bool:
        return self._membership.is_leader and self._feed.has_catalog_of_join

    def is_placed_here(self, target: str, shard: int) -> bool:
        return self._membership.is_placed_here(target, shard)

    async def make_offer(self, offer: Offer | None) -> None:
        await self._membership.make_offer(offer)

    async def catalog_version(self) -> int:
        return int(await self._database.value("SELECT mark('catalog_version')"))

    def note_applied(self, catalog_version: int) -> None:
        self._feed.note_applied(catalog_version)

    async def read_nodes(self) -> None:
        await self._membership.beat_now()

    def report_with(self, report: Callable[[], bytes]) -> None:
        self._membership.report = report

    async def others_reports(self) -> list[bytes]:
        sql = "SELECT id::text, report FROM node WHERE report IS NOT NULL"
        return [report for node, report in await self._database.read(sql) if node != self.node_id]

    async def health(self) -> Health:
        ((has_standby, is_synced, oldest_s),) = await self._database.read(_HEALTH)
        risks = [_NO_STANDBY] * (not has_standby) + [_NO_FSYNC] * (not is_synced)
        return Health((await self._database.joined()).server.name, risks, has_standby, oldest_s)

    async def replays(self) -> list[Replay]:
        return await resources.replays(self._database)

    async def count_changes(self) -> int:
        await self._membership.beat_now()
        await self._feed.catch_up(with_catalog=True)
        return self._changes

    async def wait_for_others(self) -> None:
        me, nodes = self.node_id, self.nodes
        if me is None or not (others := {node.id for node in nodes} - {me}):
            return
        answered = self._answered[question := secrets.token_hex(8)] = set()
        try:
            self._say(IdleQuestion(question, me))
            while self.nodes is nodes and not answered >= others:
                self._has_news.clear()
                await self._has_news.wait()
        finally:
            del self._answered[question]

    def answer_idle(self, question: str) -> None:
        self._say(IdleAnswer(question, self.node_id or ""))

    def note_entry(self, entry: Entry) -> None:
        news = (each for step in entry.news for each in step)
        if entry.totals or any(not isinstance(each, IdleQuestion | IdleAnswer) for each in news):
            self._changes += 1

    def note_roll_call(self, news: IdleQuestion | IdleAnswer) -> None:
        if isinstance(news, IdleQuestion):
            if news.asker != self.node_id:
                self._watchers.tell(IdleAsked(news.question))
        elif news.question in self._answered:
            self._answered[news.question].add(news.node)
            self._has_news.set()

    def _say(self, news: News) -> None:
        self._writer.write_step({"do": "tell", "notices": [news]}, is_shared=False)

    def _note_nodes(self) -> None:
        self._changes += 1
        self._has_news.set()
        self._watchers.tell(Rebalanced())
