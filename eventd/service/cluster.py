"""This node among the others: what it tells them, and what a request to it may rely on."""

import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import structlog

from eventd.actors.context import Context
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.node import version
from eventd.runtime.source_counts import SourceCounts
from eventd.runtime.stats import LiveTarget
from eventd.service.resources import ResourceService
from eventd.store.cluster import Node
from eventd.store.notices import CatalogEdited, Missed, Rebalanced

REPORTED_TARGETS = 1_000

log = structlog.get_logger()


class Live(NamedTuple):
    """What running nodes know that the store does not."""

    refused: int
    targets: dict[str, LiveTarget]
    sources: dict[str, SourceCounts]


_TargetReport = tuple[str, str | None, int | None, int | None, bool, int, int | None]
_Report = tuple[int, list[_TargetReport], dict[str, SourceCounts]]


class ClusterService:
    """Without a cluster, this is the only node."""

    def __init__(self, context: Context, resources: ResourceService) -> None:
        self._context = context
        self._cluster = context.store.cluster
        self._resources = resources

    @property
    def why_away(self) -> str | None:
        return self._cluster.why_away if self._cluster else None

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        """It sees every node's changes to the catalog, and raises Unavailable rather than wait."""
        if self._cluster is None:
            yield
            return
        with self._cluster.unless_given_up():
            await self._resources.refresh()
            yield

    def is_served_elsewhere(self, target: str) -> bool:
        offers = [node.offer for node in self._cluster.nodes] if self._cluster else []
        return any(offer and offer.serves(target) for offer in offers)

    async def live(self) -> Live:
        """Other nodes' parts are as of their last heartbeats."""
        stats, shards = self._context.stats, defaultdict(list)
        refused, sources = stats.refused.total(), self._sources()
        for (name, _), each in stats.targets.items():
            shards[name].append(each)
        for count, targets, others in await self._others_reports():
            for name, counts in others.items():
                sources[name] = sources[name].plus(counts) if name in sources else counts
            refused += count
            for name, *facts in targets:
                shards[name].append(LiveTarget._make((*facts, ())))
        return Live(refused, {name: _merged(each) for name, each in shards.items()}, sources)

    async def live_elsewhere(self) -> dict[str, LiveTarget]:
        """For targets of one shard, as of other nodes' last heartbeats."""
        reported = (each for _, targets, _ in await self._others_reports() for each in targets)
        return {name: LiveTarget._make((*facts, ())) for name, *facts in reported}

    async def describe(self) -> dict[str, Any]:
        if (cluster := self._cluster) is None:
            me = {"id": "local", "host": socket.gethostname(), "version": version()}
            return {"nodes": [me]}
        await cluster.read_nodes()
        health = await cluster.health()
        return {
            "nodes": [self._describe(node) for node in cluster.nodes],
            "cluster": {
                "node": cluster.node_id,
                "leader": cluster.nodes[0].id if cluster.nodes else None,
                "server": health.server,
                "has_synchronous_standby": health.has_standby,
                "oldest_transaction_s": round(health.oldest_transaction_s, 3),
                "warnings": health.risks + self._file_warnings(),
            },
        }

    async def warnings(self) -> list[str]:
        if self._cluster is None:
            return []
        return (await self._cluster.health()).risks + self._file_warnings()

    async def run(self) -> None:
        """Report to the other nodes, and log when their files come to differ."""
        assert self._cluster is not None
        self._cluster.report_with(self._report)
        inbox, logged = Mailbox[Rebalanced | CatalogEdited | Missed](1, self._context.idle), []
        with self._context.store.watch(inbox, Rebalanced):
            while True:
                await inbox.receive()
                await self._resources.refresh()
                warnings = self._file_warnings()
                for warning in warnings:
                    if warning not in logged:
                        log.warning("configuration", warning=warning)
                logged = warnings

    async def _others_reports(self) -> list[_Report]:
        texts = await self._cluster.others_reports() if self._cluster else []
        return [msgspec.json.decode(text, type=_Report) for text in texts]

    def _describe(self, node: Node) -> dict[str, Any]:
        assert node.offer is not None
        facts = {"id": node.id, "host": node.host, "version": node.version}
        return facts | {"file": node.offer.file_digest, "file_is_current": self._is_current(node)}

    def _is_current(self, node: Node) -> bool:
        shared = self._context.catalog.shared
        return node.offer is not None and node.offer.shared_digest == (shared and shared.digest)

    def _file_warnings(self) -> list[str]:
        nodes, found = self._cluster.nodes if self._cluster else (), []
        by_file = defaultdict(list)
        for node in nodes:
            by_file[node.offer and node.offer.file_digest].append(node)
        if len(by_file) > 1:
            files = [f"{_names(each)} has {file or 'none'}" for file, each in by_file.items()]
            found.append(f"the nodes' configuration files differ: {'; '.join(files)}")
        if behind := [node for node in nodes if not self._is_current(node)]:
            found.append(
                f"the file on {_names(behind)} is not the one whose rules are in force; "
                "give every node the right file, and run eventd reload on each"
            )
        return found

    def _sources(self) -> dict[str, SourceCounts]:
        counted = self._context.stats.sources
        return {
            name: msgspec.structs.replace(counted[name], **source.summary)
            for name, source in self._context.catalog.config.sources.items()
        }

    def _report(self) -> bytes:
        stats = self._context.stats
        busy = (
            (name, *live[:-1])
            for (name, _), live in stats.targets.items()
            if live.in_flight or live.last_error or live.next_try_ms
        )
        sources = {name: x for name, x in self._sources().items() if x.accepted_ms or x.refused}
        targets = list(islice(busy, REPORTED_TARGETS))
        return msgspec.json.encode((stats.refused.total(), targets, sources))


def _names(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{node.host} (node {node.id})" for node in nodes)


def _merged(shards: list[LiveTarget]) -> LiveTarget:
    """A target is as its worst shard is."""
    if len(shards) == 1:
        return shards[0]
    worst = max(shards, key=lambda each: (each.is_down, each.failing_since_ms is not None))
    return worst._replace(
        in_flight=sum([each.in_flight for each in shards]),
        next_try_ms=min([each.next_try_ms for each in shards if each.next_try_ms], default=None),
    )
