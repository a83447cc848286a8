"""Sends history or an archive through today's rules again.

Each page of events commits together with the replay's place, so a restart resumes it exactly.
"""

import asyncio
import time
from functools import partial

import anyio
import orjson
import structlog
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.messages import FindRoutes
from eventd.config.targets import BusTarget
from eventd.core.envelope import with_replay_name
from eventd.core.errors import StorageFull, TryLater
from eventd.core.model import DEFAULT_BUS, Event, Origin, Route, event_id
from eventd.core.patterns import SteppedRuleSet
from eventd.core.regions import plain
from eventd.core.resources import Replay
from eventd.core.retry import Pacer
from eventd.runtime.turns import Slices, finish
from eventd.store.catalog import Edit
from eventd.store.cluster import ReplayChanged
from eventd.store.events import Admission, EventQuery, ReplayAdvanced, StoredEvent

PAGE_EVENTS = 250
FULL_RETRY_S = 1.0

log = structlog.get_logger()


class ReplayJob:
    """It counts as work in progress from its making to its end."""

    def __init__(self, context: Context, replay: Replay) -> None:
        self.replay = replay
        self._context = context
        self._pattern = SteppedRuleSet()
        if replay.pattern is not None:
            self._pattern.add("wanted", replay.pattern)
        self._direct = self._direct_routes()
        self._origins = {Origin.PUBLISHED, Origin.DELAYED, Origin.OWN}
        if replay.bus is not None:
            self._origins.add(Origin.FORWARDED)  # Otherwise the original's replay forwards it anew.
        self._unsent: list[StoredEvent] = []
        self._cancelled = asyncio.Event()
        self._ended = asyncio.Event()
        self._is_left = False
        context.idle.begin(self)

    async def cancel(self) -> None:
        self._cancelled.set()
        await self._ended.wait()

    def leave(self) -> None:
        """Stop, without ending the replay: another node has ended it, or will go on with it."""
        self._is_left = True
        self._cancelled.set()

    async def run(self) -> None:
        replay = self.replay
        try:
            state = "completed" if await self._play() else "cancelled"
        except ReplayChanged:
            self._is_left = True
        if self._is_left:
            self._ended.set()
            self._context.idle.end(self)
            return
        ended = replace(self.replay, state=state, ended_ms=self._context.clock.now_ms())
        if state == "completed" and ended.scanned < ended.total:
            ended = replace(ended, reason="some events were swept before the replay reached them")
        while not await self._try_to_end(ended):  # noqa: ASYNC110 - nothing announces disk space
            await anyio.sleep(FULL_RETRY_S)
        log.info(f"replay {state}", replay=replay.name, sent=ended.sent)

    async def _try_to_end(self, ended: Replay) -> bool:
        try:
            await self._context.store.change_catalog(Edit(save=[ended]), None)
        except StorageFull:
            return False
        finally:
            self.replay = ended
            self._ended.set()
            self._context.idle.end(self)
        return True

    async def _play(self) -> bool:
        """Says whether it reached the end."""
        pacer = None if self.replay.rate is None else Pacer(self.replay.rate)
        while not self._cancelled.is_set():
            if not self._unsent:
                self._unsent = await self._context.store.search(
                    query_of(self.replay, self.replay.last_seq), self.replay.cursor
                )
                if not self._unsent:
                    return True
            allowance = PAGE_EVENTS if pacer is None else pacer.allowance(time.monotonic())
            wait_s = 0.0 if pacer is None else pacer.wait_s(time.monotonic())
            if allowance:
                try:
                    sent = await self._send(min(allowance, PAGE_EVENTS))
                except TryLater:
                    sent, wait_s = 0, FULL_RETRY_S
                if pacer is not None and sent:
                    pacer.spend(sent, time.monotonic())
            if wait_s or not allowance:
                with anyio.move_on_after(wait_s + 0.001):
                    await self._cancelled.wait()
        return False

    async def _send(self, allowance: int) -> int:
        replay, slices = self.replay, Slices()
        chosen: list[tuple[int, Event]] = []  # Each with how many stored events come before it.
        scanned = 0
        while scanned < len(self._unsent) and len(chosen) < allowance:
            if event := await self._wanted(self._unsent[scanned], slices):
                chosen.append((scanned, event))
            scanned += 1
            await slices.pause()
        await self._find_routes(chosen)
        chosen = [(place, event) for place, event in chosen if event.routes]

        def after(places: int, sent: int) -> Replay:
            cursor = self._unsent[places - 1].cursor if places else replay.cursor
            return replace(
                replay, cursor=cursor, scanned=replay.scanned + places, sent=replay.sent + sent
            )

        before_each = [after(place, sent) for sent, (place, _) in enumerate(chosen)]
        progress = ReplayAdvanced(after(scanned, len(chosen)), before_each, replay)
        events = [event for _, event in chosen]
        sent = await self._context.ingest.publish(events, Admission.NEW, progress)
        self.replay = progress.replay if sent == len(events) else before_each[sent]
        del self._unsent[: self.replay.scanned - replay.scanned]
        return sent

    async def _wanted(self, stored: StoredEvent, slices: Slices) -> Event | None:
        replay, current = self.replay, self._context.catalog.config.daemon.current_name
        bus = current((replay.bus or DEFAULT_BUS) if replay.archive else stored.bus)
        if stored.body is None or stored.origin not in self._origins:
            return None
        if replay.bus is not None and current(replay.bus) != bus:
            return None
        body = with_replay_name(stored.body, plain(replay.name))
        if replay.pattern is not None:
            if not await finish(self._pattern.match_in_steps(orjson.loads(body)), slices.pause):
                return None
        return Event(event_id(body), body, bus, origin=Origin.REPLAYED, routes=self._direct)

    async def _find_routes(self, chosen: list[tuple[int, Event]]) -> None:
        """To reach one target it looks through a forward, which would reach others as well."""
        if self._direct is not None:
            return
        catalog, replay = self._context.catalog, self.replay
        asking = [
            (event, event, self._unsent[place].origin != Origin.FORWARDED)
            for place, event in chosen
        ]
        while asking:
            events = [as_asked for _, as_asked, _ in asking]
            found = await self._context.matcher.ask(partial(FindRoutes, events))
            asked, asking, slices = asking, [], Slices()
            for (event, _, may_hop), routes in zip(asked, found, strict=True):
                kept = list(event.routes or ())
                for route in routes:
                    target = catalog.target_for(route.target)
                    if replay.target in (None, target):
                        if replay.rules is None or route.rule in replay.rules:
                            kept.append(route)
                    elif may_hop and isinstance(hop := catalog.settings_for(target), BusTarget):
                        bus = catalog.bus_reached(route, hop.bus)
                        if not (route.arn and bus == event.bus):  # Those rules have been asked.
                            asking.append((event, replace(event, bus=bus), False))
                event.routes = tuple(kept)
                await slices.pause()

    def _direct_routes(self) -> tuple[Route, ...] | None:
        """A target that no rule sends to gets every event, as there is no rule to choose them."""
        catalog, target = self._context.catalog, self.replay.target
        routes = (route for rule in catalog.all_rules() for route in rule.routes)
        if target is None or any(catalog.target_for(route.target) == target for route in routes):
            return None
        return (Route(target=target, rule=f"replay:{self.replay.name}"),)


def query_of(replay: Replay, last_seq: int | None = None) -> EventQuery:
    query = EventQuery(replay.since_ms, replay.until_ms, replay.archive)
    return query if last_seq is None else query._replace(last_seq=last_seq)
