"""Sends history or an archive through today's rules again.

Each page of events commits together with the replay's place, so a restart resumes it exactly.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import anyio
import orjson
import structlog
from msgspec.structs import replace

from eventd.config.targets import BusTarget, Target
from eventd.core.envelope import with_replay_name
from eventd.core.model import DEFAULT_BUS, Event, Origin, Route, event_id
from eventd.core.patterns import Pattern, matches, parse_pattern
from eventd.core.resources import Replay
from eventd.core.retry import Pacer
from eventd.core.routing import RoutingTable
from eventd.runtime.clock import Clock
from eventd.runtime.idle import Activity, Bell
from eventd.runtime.mailbox import Publish
from eventd.store.sqlite import resources
from eventd.store.sqlite.archives import Archives
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database, StorageFull, Transaction

PAGE_EVENTS = 250
KEPT_REPLAYS = 1_000
FULL_RETRY_S = 1.0

log = structlog.get_logger()


class _Read(NamedTuple):
    cursor: tuple[int, int]
    body: bytes | None  # None if it is left out.
    bus: str
    was_forwarded: bool = False


class Replayer:
    def __init__(
        self,
        database: Database,
        batches: Batches,
        routing: RoutingTable,
        target_for: Callable[[str], str],
        settings_for: Callable[[str], Target],
        publish: Publish,
        clock: Clock,
        activity: Activity,
    ) -> None:
        self.replays = resources.load(database, Replay)
        self._database = database
        self._batches = batches
        self._archives = Archives(database)
        self._routing = routing
        self._target_for = target_for
        self._settings_for = settings_for
        self._publish = publish
        self._clock = clock
        self._activity = activity
        self._bell = Bell(activity)
        self._stops: dict[str, asyncio.Event] = {}

    async def start(self, replay: Replay) -> Replay:
        """`replay` has been checked, and its name is free."""
        if replay.archive is None:
            first_seq, last_seq, total = await self._batches.extent(
                replay.since_ms, replay.until_ms
            )
            cursor = (0, first_seq - 1)
        else:
            total = await self._archives.count(replay.archive, replay.since_ms, replay.until_ms)
            cursor, last_seq = (replay.since_ms, 0), self._database.tally.counters.next_seq - 1
        started = replace(
            replay, cursor=cursor, last_seq=last_seq, total=total, started_ms=self._clock.now_ms()
        )
        ended = [other for other in self.replays.values() if other.state != "running"]
        forgotten = sorted(ended, key=lambda other: other.started_ms)[:-KEPT_REPLAYS]

        def save(transaction: Transaction) -> None:
            resources.save(transaction, started)
            for other in forgotten:
                resources.delete(transaction, other)

        def begin() -> None:
            for other in forgotten:
                self.replays.pop(other.name, None)
            self.replays[started.name] = started
            self._bell.ring()

        await self._database.write(save, refusable=True, then=begin)
        return started

    async def cancel(self, name: str) -> Replay:
        self._stops.setdefault(name, asyncio.Event()).set()
        await self._end(name, state="cancelled")
        return self.replays[name]

    async def run(self) -> None:
        running: set[str] = set()
        self._bell.ring()
        async with anyio.create_task_group() as tasks:
            while True:
                await self._bell.wait()
                for name, replay in self.replays.items():
                    if replay.state == "running" and name not in running:
                        running.add(name)
                        self._activity.begin((self, name))
                        tasks.start_soon(self._play, name, running.discard)

    async def _play(self, name: str, done: Callable[[str], None]) -> None:
        replay, stop = self.replays[name], self._stops.setdefault(name, asyncio.Event())
        pattern = None if replay.pattern is None else parse_pattern(replay.pattern)
        pacer = None if replay.rate is None else Pacer(replay.rate)
        direct = self._direct_routes(replay)
        while not stop.is_set():
            allowance = PAGE_EVENTS if pacer is None else pacer.allowance(time.monotonic())
            wait_s = 0.0 if pacer is None else pacer.wait_s(time.monotonic())
            if allowance:
                try:
                    sent = await self._send_page(name, pattern, direct, allowance)
                except StorageFull:
                    sent, wait_s = 0, FULL_RETRY_S
                if sent is None:
                    await self._end(name, state="completed")
                    break
                if pacer is not None and sent:
                    pacer.spend(sent, time.monotonic())
            if wait_s or not allowance:
                with anyio.move_on_after(wait_s + 0.001):
                    await stop.wait()
        del self._stops[name]
        done(name)
        self._activity.end((self, name))

    def _direct_routes(self, replay: Replay) -> tuple[Route, ...] | None:
        """A target that no rule sends to gets every event, as there is no rule to choose them."""
        routes = (route for routes in self._routing.routes.values() for route in routes)
        if replay.target is None or any(
            self._target_for(r.target) == replay.target for r in routes
        ):
            return None
        return (Route(target=replay.target, rule=f"replay:{replay.name}"),)

    async def _send_page(
        self, name: str, pattern: Pattern | None, direct: tuple[Route, ...] | None, allowance: int
    ) -> int | None:
        """How many events were sent, or None if there are no more to read."""
        replay = self.replays[name]
        source = self._read_archive(replay) if replay.archive else self._read_history(replay)
        if not source:
            return None
        events: list[Event] = []
        scanned = 0
        while scanned < len(source) and len(events) < allowance:
            _, body, bus, was_forwarded = source[scanned]
            scanned += 1
            if body is not None:
                body = with_replay_name(body, name)
                fields = orjson.loads(body)
                if pattern is None or matches(pattern, fields):
                    if routes := direct or self._routes(replay, bus, fields, was_forwarded):
                        events.append(
                            Event(event_id(body), body, bus, origin=Origin.REPLAYED, routes=routes)
                        )
        progress: dict[str, Any] = {
            "cursor": source[scanned - 1][0],
            "scanned": replay.scanned + scanned,
            "sent": replay.sent + len(events),
        }
        # Read when the step runs, so that a cancellation in between is not overwritten.
        await self._publish(
            events, lambda step: resources.save(step, replace(self.replays[name], **progress))
        )
        self.replays[name] = replace(self.replays[name], **progress)
        return len(events)

    def _routes(
        self, replay: Replay, bus: str, fields: dict[str, Any], was_forwarded: bool
    ) -> tuple[Route, ...]:
        """To reach one target it looks through a forward, which would reach others as well."""
        routes: list[Route] = []
        for route in self._routing.match(bus, fields):
            target = self._target_for(route.target)
            if replay.target in (None, target):
                if replay.rules is None or route.rule in replay.rules:
                    routes.append(route)
            elif not was_forwarded and isinstance(hop := self._settings_for(target), BusTarget):
                routes += self._routes(replay, hop.bus, fields, was_forwarded=True)
        return tuple(routes)

    def _read_archive(self, replay: Replay) -> list[_Read]:
        page = self._archives.page(
            replay.archive or "", replay.cursor, replay.until_ms, PAGE_EVENTS
        )
        return [
            _Read(
                (time_ms, seq), body if seq <= replay.last_seq else None, replay.bus or DEFAULT_BUS
            )
            for time_ms, seq, body in page
        ]

    def _read_history(self, replay: Replay) -> list[_Read]:
        batch = self._batches.history_after(replay.cursor[1])
        if batch is None or batch.first_seq > replay.last_seq:
            return []
        origins = {Origin.PUBLISHED, Origin.DELAYED, Origin.OWN}
        if replay.bus is not None:
            origins.add(Origin.FORWARDED)  # Otherwise the original's replay forwards it anew.
        if not replay.since_ms <= batch.at_ms <= replay.until_ms:
            origins.clear()
        events = zip(batch.bodies, batch.buses, batch.origins, strict=True)
        return [
            _Read(
                (batch.at_ms, seq),
                body if origin in origins and replay.bus in (None, bus) else None,
                bus,
                origin == Origin.FORWARDED,
            )
            for seq, (body, bus, origin) in enumerate(events, start=batch.first_seq)
            if seq > replay.cursor[1]
        ]

    async def _end(self, name: str, state: str) -> None:
        replay = self.replays[name]
        if replay.state != "running":
            return
        ended = replace(replay, state=state, ended_ms=self._clock.now_ms())
        if state == "completed" and replay.scanned < replay.total:
            ended = replace(ended, reason="some events were swept before the replay reached them")
        self.replays[name] = ended
        await self._database.write(lambda step: resources.save(step, self.replays[name]))
        log.info(f"replay {state}", replay=name, sent=ended.sent)
