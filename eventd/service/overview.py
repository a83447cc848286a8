"""One reading of the whole status, which many callers share, and what is worked out from it."""

import asyncio
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from eventd.config.catalog import Catalog
from eventd.config.pipe_wiring import with_sources
from eventd.core.graph import Graph, links_of
from eventd.core.topology import describe_routes
from eventd.core.troubles import Trouble, troubles
from eventd.service.status import StatusService, TargetFilter

Order = Literal["name", "trouble", "backlog", "dead"]
Facts = dict[str, Any]

_TOTALS = ("delivered", "retried", "backlog", "dead")
_SEVERITY = {"ok": 0, "paused": 2}  # Any other state is worse, and dead letters add one.
_RANKS: dict[Order, Callable[[Facts], int]] = {
    "name": lambda _: 0,
    "trouble": lambda x: -_SEVERITY.get(x["state"], 4) - bool(x["dead"]),
    "backlog": lambda x: -x["backlog"],
    "dead": lambda x: -x["dead"],
}


class Reading:
    def __init__(self, status: Facts) -> None:
        self.status = status
        self.targets: dict[str, Facts] = status["targets"]
        self.at_s = time.monotonic()
        self._orders: dict[Order, list[tuple[int, str]]] = {}

    def in_order(self, order: Order) -> list[tuple[int, str]]:
        """Each target's rank, which is 0 if it has none of what the order is by, and its name."""
        if order not in self._orders:
            rank = _RANKS[order]
            self._orders[order] = sorted([(rank(x), name) for name, x in self.targets.items()])
        return self._orders[order]

    @cached_property
    def totals(self) -> dict[str, int]:
        return {key: sum([x[key] for x in self.targets.values()]) for key in _TOTALS}

    @cached_property
    def troubles(self) -> list[Trouble]:
        """The urgent ones first."""

        def in_utc(text: str) -> str:
            is_today = text[:10] == self.status["time"][:10]
            return f"{text[11:19]} UTC" if is_today else f"{text[:10]} {text[11:16]} UTC"

        return sorted(troubles(self.status, in_utc, is_brief=True), key=lambda x: not x.is_urgent)


class OverviewService:
    def __init__(self, catalog: Catalog, status: StatusService) -> None:
        self._catalog = catalog
        self._status = status
        self._turn = asyncio.Lock()
        self._reading: Reading | None = None
        self._began_s = self._changed_s = 0.0
        self._graph: tuple[int, Graph] | None = None

    async def reading(self, max_age_ms: int) -> Reading:
        """One that began at most so long before the call, and since the last `note_change`."""
        wanted_s = max(time.monotonic() - max_age_ms / 1000, self._changed_s)
        if self._reading is None or self._began_s < wanted_s:
            async with self._turn:
                if self._reading is None or self._began_s < wanted_s:
                    began_s = time.monotonic()
                    status = await self._status.snapshot(TargetFilter(is_whole=True), flush=True)
                    self._reading, self._began_s = Reading(status), began_s
        return self._reading

    @property
    def size(self) -> int:
        """How many targets and queues the last reading had, wherever they were made."""
        last = self._reading
        return len(last.targets) + len(last.status["queues"]) if last else 0

    def note_change(self) -> None:
        """Whoever has just paused a target must not be shown it running."""
        self._changed_s = time.monotonic()

    def routes(self) -> Facts:
        catalog = self._catalog
        return describe_routes(
            catalog.buses,
            catalog.all_rules(),
            catalog.config.schedules.values(),
            catalog.config.targets,
            catalog.target_for,
            catalog.summary_of,
            catalog.queues.values(),
            with_sources(catalog),
            {name: source.summary for name, source in catalog.config.sources.items()},
        )

    def graph(self) -> Graph:
        if self._graph is None or self._graph[0] != self._catalog.revision:
            self._graph = self._catalog.revision, Graph(links_of(self.routes()))
        return self._graph[1]
