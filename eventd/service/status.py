"""How the daemon and its targets are doing."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from eventd.actors.context import Context
from eventd.config.targets import MissingTarget
from eventd.core.errors import Unavailable
from eventd.core.regions import qualified, region_of
from eventd.core.resources import Queue
from eventd.core.units import time_or_none
from eventd.runtime.clock import ManualClock
from eventd.runtime.source_counts import SourceCounts
from eventd.runtime.stats import LiveTarget
from eventd.runtime.turns import Slices
from eventd.service.cluster import ClusterService
from eventd.service.pipes import PipeService
from eventd.service.queues import QueueService
from eventd.service.schedules import ScheduleService
from eventd.store.catalog import BEFORE_ALL
from eventd.store.deliveries import UNUSED_TARGET, TargetRecord, TargetStatus

_AS_ASKED = ("ok", "stopped")
LISTED_ENDPOINTS = 1_000  # With more, a listing that names none has only those in trouble.


class TargetFilter(NamedTuple):
    name: str | None = None
    glob: str | None = None
    problems: bool = False  # Only those that are not ok, or have dead letters.
    is_whole: bool = False  # With endpoints that are well, however many there are.

    def takes(self, name: str, facts: dict[str, Any]) -> bool:
        if self.problems and facts["state"] == "ok" and not facts["dead"]:
            return False
        return self.names(name)

    def names(self, target: str) -> bool:
        return self.name in (None, target) and (self.glob is None or fnmatchcase(target, self.glob))


class StatusService:
    def __init__(
        self,
        context: Context,
        schedules: ScheduleService,
        cluster: ClusterService,
        queues: QueueService,
        pipes: PipeService,
    ) -> None:
        self._pipes = pipes
        self._cluster = cluster
        self._queues = queues
        self._context = context
        self._schedules = schedules

    async def why_refusing(self) -> str | None:
        if why_away := self._cluster.why_away:
            return f"the database is away: {why_away}"
        try:
            async with self._cluster.request():
                return (await self._context.store.usage()).why_full
        except Unavailable as error:
            return str(error)

    async def warnings(self) -> list[str]:
        """Signs that the data directory was last run in another way, and a cluster's troubles."""
        found = await self._cluster.warnings()
        store, catalog = self._context.store, self._context.catalog
        if catalog.config.is_absent and catalog.shared is None:
            stored = (await store.targets()).items()
            is_held = any(each.counts.backlog and catalog.is_held(name) for name, each in stored)
            if is_held or await self._schedules.has_any_from_file():
                found.append(
                    "an earlier file's deliveries and schedules are held; start with --config"
                )
        if ((await store.usage()).manual_clock_ms or 0) > self._context.clock.now_ms():
            found.append("a manual clock ran ahead of now; stored schedules and retries go by it")
        return found

    async def snapshot(self, wanted: TargetFilter, *, flush: bool = False) -> dict[str, Any]:
        context, store, stats = self._context, self._context.store, self._context.stats
        if flush:
            await store.flush()
        live = await self._cluster.live()
        targets = await self._targets(live.targets, wanted)
        usage, upcoming = await store.usage(), await store.upcoming(BEFORE_ALL, 1)
        return {
            "time": time_or_none(context.clock.now_ms()),
            "clock": "manual" if isinstance(context.clock, ManualClock) else "real",
            "accepted": usage.accepted,
            "unmatched": usage.unmatched,
            "refused": live.refused,
            "rules": len(context.catalog.rules),
            "endpoints": len(context.catalog.endpoints),
            "targets": targets,
            "queues": await self.queues(list(context.catalog.queues.values())),
            "dead_letter_queues": sorted(
                {
                    qualified(queue.dead_letter_queue, region_of(queue.name))
                    for queue in context.catalog.queues.values()
                    if queue.dead_letter_queue
                }
            ),
            "pipes": self._pipes_for(wanted),
            "sources": _sources_for(wanted, live.sources),
            "schedules": {
                "fired": usage.fired,
                "skipped": usage.skipped,
                "next_due": time_or_none(upcoming[0][0] if upcoming else None),
                "wheel": {"held": stats.wheel_held, "touches": stats.wheel_touches},
            },
            "storage": {
                "state": "full" if usage.why_full else "nearly-full" if usage.is_tight else "ok",
                "used_bytes": usage.used_bytes,
                "max_bytes": usage.max_bytes,
                "history_bytes": usage.history_bytes,
                "history_since": time_or_none(usage.history_start_ms),
                "disk_free_bytes": usage.disk_free_bytes,
            },
            "mailboxes": {
                "ingest": len(context.ingest.inbox),
                "matcher": len(context.matcher),
                "dlq": len(context.dlq),
                "tick": len(context.tick),
            },
        } | await self._cluster.describe()

    async def of_targets(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        """For endpoints, which have one shard each."""
        stored = await self._context.store.targets(names, with_ages=True)
        has_work = any(each.counts.backlog for each in stored.values())
        elsewhere = await self._cluster.live_elsewhere() if has_work else {}
        here = self._context.stats.targets
        return {
            name: self._target(
                name, stored.get(name, UNUSED_TARGET), here.get((name, 0), elsewhere.get(name))
            )
            for name in names
        }

    async def queues(self, queues: list[Queue]) -> dict[str, dict[str, Any]]:
        found, now_ms = await self._queues.counts(queues), self._context.clock.now_ms()
        return {
            queue.name: {
                "visible": counts.visible,
                "in_flight": counts.in_flight,
                "delayed": counts.delayed,
                "expired": counts.expired,
                "oldest_age_s": _age_s(counts.oldest_ms, now_ms),
            }
            for queue, counts in zip(queues, found, strict=True)
        }

    def _pipes_for(self, wanted: TargetFilter) -> dict[str, dict[str, Any]]:
        found = self._pipes.describe(wanted.names).items()
        return {name: x for name, x in found if not wanted.problems or x["state"] not in _AS_ASKED}

    async def _targets(
        self, live: dict[str, LiveTarget], wanted: TargetFilter
    ) -> dict[str, dict[str, Any]]:
        names = None if wanted.name is None else [wanted.name]
        store, slices, targets = self._context.store, Slices(), {}
        is_crowded = len(self._context.catalog.endpoints) > LISTED_ENDPOINTS
        if names is None and is_crowded and not wanted.is_whole:
            # An age takes several queries, and one event can give every endpoint a backlog.
            names = self._listed(await store.targets(), live, wanted.glob, is_cut=not wanted.glob)
        stored = await store.targets(names, with_ages=True)
        for name in self._listed(stored, live, wanted.glob) if names is None else names:
            facts = self._target(name, stored.get(name, UNUSED_TARGET), live.get(name))
            if wanted.takes(name, facts):
                targets[name] = facts
            await slices.pause()
        return targets

    def _listed(
        self,
        stored: dict[str, TargetStatus],
        live: dict[str, LiveTarget],
        glob: str | None,
        *,
        is_cut: bool = False,
    ) -> list[str]:
        """With `is_cut`, endpoints that are well are left out."""
        catalog = self._context.catalog
        configured = dict.fromkeys([*catalog.config.targets, *catalog.routed_targets])
        endpoints = [
            name
            for name, endpoint in catalog.endpoints.items()
            if not (is_cut and endpoint.enabled and _is_well(stored.get(name), live.get(name)))
        ]
        others = [
            name
            for name, each in stored.items()
            if name not in catalog.endpoints and name not in configured
            if self._is_in_use(name, each, name in live)
        ]
        names = [*configured, *sorted(endpoints), *sorted(others)]
        return names if glob is None else [name for name in names if fnmatchcase(name, glob)]

    def _is_in_use(self, name: str, status: TargetStatus, has_actor: bool) -> bool:
        counts = status.counts
        # A schedule may go on using the actor of an ARN that has left every rule.
        is_delivering = counts.delivered and has_actor
        is_used_arn = name.startswith("arn:") and (status.was_leased or is_delivering)
        return bool(counts.backlog or counts.dead or is_used_arn)

    def _target(self, name: str, status: TargetStatus, live: LiveTarget | None) -> dict[str, Any]:
        """A running actor knows more of the target's failures than it has stored."""
        counts, record = status.counts, status.record
        catalog, now_ms = self._context.catalog, self._context.clock.now_ms()
        is_endpoint = name in catalog.endpoints and catalog.endpoints[name].enabled
        settings = None if is_endpoint else catalog.settings_for(name)  # Theirs are slow to make.
        last_error, error_ms = (live or record).last_error, (live or record).error_since_ms
        failing_ms, is_down = (live or record).failing_since_ms, _is_down(record, live)
        if isinstance(settings, MissingTarget) and not (
            settings.holds and self._cluster.is_served_elsewhere(name)
        ):
            word, last_error, error_ms = "missing", settings.reason, None
        else:
            word = _state(record, live)
        next_ms = live.next_try_ms if live and counts.backlog else None
        return {
            "state": word,
            "delivered": counts.delivered,
            "backlog": counts.backlog,
            "dead": counts.dead,
            "last_error": last_error,
            "last_error_since": time_or_none(error_ms),
            "retried": counts.retried,
            "dead_lettered": counts.dead_lettered,
            "dropped": counts.dropped,
            "breaker": "open" if is_down else "closed",
            "failing_since": time_or_none(failing_ms or record.down_since_ms),
            "paused_since": time_or_none(record.paused_ms),
            "disabled_reason": record.disabled_reason,
            "catch_up_rate": record.catch_up_rate,
            "next_try": time_or_none(None if next_ms is None else max(next_ms, now_ms)),
            "oldest_age_s": _age_s(status.oldest_ms, now_ms),
            "in_flight": live.in_flight if live else 0,
            "mailbox": len(live.inbox) if live else 0,
        }


def _is_down(record: TargetRecord, live: LiveTarget | None) -> bool:
    return live.is_down if live else record.down_since_ms is not None


def _state(record: TargetRecord, live: LiveTarget | None) -> str:
    if record.paused_ms is not None:
        return "paused" if record.disabled_reason is None else "disabled"
    if _is_down(record, live):
        return "down"
    return "ok" if (live or record).failing_since_ms is None else "failing"


def _is_well(status: TargetStatus | None, live: LiveTarget | None) -> bool:
    return status is None or (_state(status.record, live) == "ok" and not status.counts.dead)


def _sources_for(wanted: TargetFilter, found: dict[str, SourceCounts]) -> dict[str, Any]:
    if wanted.name is not None or wanted.glob is not None:
        return {}
    return {name: x.describe() for name, x in found.items() if x.is_refusing or not wanted.problems}


def _age_s(since_ms: int | None, now_ms: int) -> float | None:
    return None if since_ms is None else max(0, now_ms - since_ms) / 1000
