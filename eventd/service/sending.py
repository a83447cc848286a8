"""Sending to one target by hand: a past event again, or a test event."""

from collections import Counter
from functools import partial
from time import perf_counter

import anyio
import orjson

from eventd.actors.context import Context
from eventd.actors.delivery.actor import OpenSink
from eventd.actors.delivery.attempts import CLOSE_TIMEOUT_S, try_sink
from eventd.actors.messages import FindRoutes
from eventd.config.targets import INSIDE, EndpointTarget, MissingTarget
from eventd.core.envelope import OWN_SOURCE
from eventd.core.errors import Conflict, LimitExceeded
from eventd.core.model import AttemptRecord, Delivery, Event, Origin, Route
from eventd.service.history import HistoryService
from eventd.store.events import Admission, EventTrace

MAX_TESTS = 16
MAX_TESTS_OF_ENDPOINT = 2  # Or one customer's impatience would use up everyone's.
RESEND_RULE, TEST_RULE = "resend", "test"


class SendingService:
    def __init__(self, context: Context, history: HistoryService, open_sink: OpenSink) -> None:
        self._context = context
        self._history = history
        self._open_sink = open_sink
        self._tests = Counter[str]()

    async def resend(self, event_id: str, target: str) -> int:
        """Returns how many deliveries are on disk: one for each rule that leads to the target."""
        copies = [
            each for each in await self._history.trace(event_id) if each.accepted_ms is not None
        ]
        if not copies:
            raise Conflict("that event is held until its deliver-at, and has not been sent yet")
        self._check_is_served(target)
        copy, routes = await self._choose(event_id, copies, target)
        event = Event(event_id, copy.body, copy.bus, origin=Origin.RESENT)
        if not routes and target in self._context.catalog.endpoints:  # Another customer's event.
            raise Conflict(f"that event never went to {target}, and does not match its pattern")
        event.routes = tuple(routes or [Route(target=target, rule=RESEND_RULE, bus=copy.bus)])
        await self._context.ingest.publish([event], Admission.NEW)
        return len(event.routes)

    async def test(self, target: str) -> tuple[str, AttemptRecord]:
        """One attempt, past any pause, breaker or backlog. Nothing is stored, and its id is new."""
        self._check_is_served(target)
        settings, now_ms = self._context.catalog.settings_for(target), self._context.clock.now_ms()
        if isinstance(settings, MissingTarget):
            raise Conflict(f"{target}: {settings.reason}")
        if isinstance(settings, INSIDE):
            raise Conflict(f"{target} is inside eventd, so there is no answer to show; use put")
        if isinstance(settings, EndpointTarget) and self._tests[target] >= MAX_TESTS_OF_ENDPOINT:
            raise LimitExceeded(f"{self._tests[target]} tests of {target} are under way; wait")
        if self._tests.total() >= MAX_TESTS:
            raise LimitExceeded(f"{MAX_TESTS} tests are under way, which is the limit")
        given = {"source": OWN_SOURCE, "detail-type": "Test Event", "detail": {"target": target}}
        event = self._context.envelopes.read(orjson.dumps(given))
        assert isinstance(event, Event)
        route = Route(
            target=target, rule=TEST_RULE, arn=target if target.startswith("arn:") else ""
        )
        delivery = Delivery(0, 0, event.body, route, now_ms, now_ms, payload=event.body)
        sink, started_s = self._open_sink(target, settings), perf_counter()
        self._tests[target] += 1
        try:
            with anyio.CancelScope(shield=not sink.may_be_cut_short):
                (outcome,) = await try_sink(target, sink, [delivery])
            return event.id, AttemptRecord.of(outcome, now_ms, perf_counter() - started_s)
        finally:
            self._tests -= Counter([target])
            if not sink.must_stay_open:
                with anyio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
                    await sink.close()

    def _check_is_served(self, target: str) -> None:
        settings = self._context.catalog.settings_for(target)
        if isinstance(settings, MissingTarget) and not settings.holds_backlog:
            raise Conflict(f"{target}: {settings.reason}")

    async def _choose(
        self, event_id: str, copies: list[EventTrace], target: str
    ) -> tuple[EventTrace, list[Route]]:
        """The latest copy that went to the target, else one that today's rules would take there.

        A replay's copy comes after the others, since its `replay-name` may get it ignored. A
        resend's counts only once the rest are gone, or it would hide later copies and new rules.
        """
        copies = [each for each in copies if each.origin != Origin.RESENT] or copies
        copies.sort(key=lambda each: each.origin == Origin.REPLAYED)
        latest: dict[str, EventTrace] = {}  # By bus.
        for copy in copies:
            if routes := self._routes_taken(copy, target):
                return copy, routes
            latest.setdefault(copy.bus, copy)
        for copy in latest.values():
            event = Event(event_id, copy.body, copy.bus, origin=Origin.RESENT)
            if routes := await self._routes_today(event, target):
                return copy, routes
        return copies[0], []

    def _routes_taken(self, copy: EventTrace, target: str) -> list[Route]:
        """As they are today, so that a mended transform applies."""
        catalog, routes = self._context.catalog, []
        for _, _, route in copy.routed:
            if catalog.target_for(route.target) == target:
                if current := catalog.current_route(route, redriven=True):
                    routes.append(current)
                elif not route.arn or route.from_scheduler:
                    routes.append(route)
        return routes

    async def _routes_today(self, event: Event, target: str) -> list[Route]:
        (routes,) = await self._context.matcher.ask(partial(FindRoutes, [event]))
        return [each for each in routes if self._context.catalog.target_for(each.target) == target]
