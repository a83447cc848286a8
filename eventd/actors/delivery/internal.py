"""Targets inside eventd. Each settles its deliveries in the very transaction that stores them."""

from collections.abc import Sequence

import orjson

from eventd.actors.context import Context
from eventd.config.targets import ArchiveTarget, BusTarget, MissingTarget, Target
from eventd.core.envelope import decode_envelope, encode_envelope, parse_body
from eventd.core.errors import StorageFull
from eventd.core.model import DELIVERED, TO_BUS, Delivery, Event, Origin, Outcome, Refused, Verdict
from eventd.store.deliveries import Lease, Results
from eventd.store.events import Admission, Forwarded
from eventd.targets.sink import Sink

NO_ROOM = "STORAGE_FULL"
_SECOND_HOP = Outcome(
    Verdict.REFUSED,
    "the event already came from another bus, and only one hop is allowed",
    "THIRD_ACCOUNT_HOP_DETECTED",
)


def internal_sink(context: Context, lease: Lease, settings: Target) -> Sink | None:
    match settings:
        case BusTarget(bus=bus):
            return BusSink(context, lease, bus)
        case ArchiveTarget(archive=archive):
            return ArchiveSink(context, lease, archive)
        case MissingTarget(reason=reason):
            return MissingSink(reason)
    return None


class BusSink(Sink):
    batch_count = 500
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False  # The forward would be stored all the same.

    def __init__(self, context: Context, lease: Lease, bus: str) -> None:
        self._context = context
        self._lease = lease
        self._bus = bus

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        if self._bus not in self._context.catalog.buses:
            missing = Outcome(Verdict.REFUSED, f"there is no bus {self._bus!r}", "NO_RESOURCE")
            return [missing] * len(deliveries)
        results = [self._forwarded(delivery) for delivery in deliveries]
        outcomes = [DELIVERED if isinstance(result, Event) else result for result in results]
        events = [result for result in results if isinstance(result, Event)]
        places = [place for place, outcome in enumerate(outcomes) if outcome is DELIVERED]
        try:
            while events:
                progress = Forwarded(self._lease, [deliveries[place] for place in places])
                stored = await self._context.ingest.publish(events, Admission.MOVE, progress)
                events, places = events[stored:], places[stored:]
        except StorageFull as error:
            for place in places:
                outcomes[place] = _without_room(error)
        return outcomes

    def _forwarded(self, delivery: Delivery) -> Event | Outcome:
        route = delivery.route
        if route.from_scheduler:
            return self._from_scheduler(delivery)
        if route.target.startswith(TO_BUS):  # Not a hop: it is only now reaching its own bus.
            return Event(delivery.id, delivery.event, self._bus, origin=Origin(delivery.origin))
        if delivery.origin == Origin.FORWARDED:
            return _SECOND_HOP
        return Event(delivery.id, delivery.event, self._bus, origin=Origin.FORWARDED)

    def _from_scheduler(self, delivery: Delivery) -> Event | Outcome:
        """Scheduler calls PutEvents, with the schedule's input as the detail."""
        route = delivery.route
        given = route.parameters.get("EventBridgeParameters", {})
        entry = {
            "Source": given.get("Source", "aws.scheduler"),
            "DetailType": given.get("DetailType", "Scheduled Event"),
            "Detail": "{}" if route.input is None else delivery.payload.decode(),
            "Resources": [route.rule_arn],
            "EventBusName": self._bus,
        }
        event = self._context.envelopes.read(orjson.dumps(entry))
        problem = event if isinstance(event, Refused) else parse_body(event.body)
        if isinstance(problem, Refused):
            return Outcome(Verdict.REFUSED, problem.message, "INVALID_JSON")
        assert isinstance(event, Event)
        envelope = decode_envelope(event.body)
        envelope.region = decode_envelope(delivery.event).region  # The schedule's own.
        event.body = encode_envelope(envelope)
        return event


class ArchiveSink(Sink):
    batch_count = 250
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False

    def __init__(self, context: Context, lease: Lease, archive: str) -> None:
        self._context = context
        self._lease = lease
        self._archive = archive

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        now_ms = self._context.clock.now_ms()
        results = Results(
            now_ms=now_ms, is_urgent=True, delivered=list(deliveries), archive=self._archive
        )
        try:
            await self._context.store.settle(self._lease, results)
        except StorageFull as error:
            return [_without_room(error)] * len(deliveries)
        return [DELIVERED] * len(deliveries)


class MissingSink(Sink):
    batch_count = 500
    descriptors = 0

    def __init__(self, reason: str) -> None:
        self._outcome = Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        return [self._outcome] * len(deliveries)


def _without_room(error: StorageFull) -> Outcome:
    return Outcome(Verdict.POSTPONED, str(error), NO_ROOM)
