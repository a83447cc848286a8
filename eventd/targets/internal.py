"""Targets inside eventd. Each settles its deliveries in the very transaction that stores them."""

from collections.abc import Callable, Container, Sequence

import orjson

from eventd.core.envelope import decode_envelope, encode_envelope, parse_body
from eventd.core.model import DELIVERED, TO_BUS, Delivery, Event, Origin, Outcome, Refused, Verdict
from eventd.runtime.mailbox import Publish
from eventd.store.sqlite import archives
from eventd.store.sqlite.database import Database, StorageFull, Transaction
from eventd.targets.sink import Sink

Settle = Callable[[Transaction, Sequence[Delivery]], None]

_SECOND_HOP = Outcome(
    Verdict.REFUSED,
    "the event already came from another bus, and only one hop is allowed",
    "THIRD_ACCOUNT_HOP_DETECTED",
)


class BusSink(Sink):
    batch_count = 500
    batch_bytes = 256 * 1024

    def __init__(
        self,
        bus: str,
        buses: Container[str],
        read: Callable[[bytes], Event | Refused],
        publish: Publish,
        settle: Settle,
    ) -> None:
        self._bus = bus
        self._buses = buses
        self._read = read
        self._publish = publish
        self._settle = settle

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        if self._bus not in self._buses:
            missing = Outcome(Verdict.REFUSED, f"there is no bus {self._bus!r}", "NO_RESOURCE")
            return [missing] * len(deliveries)
        results = [self._forwarded(delivery) for delivery in deliveries]
        events = [result for result in results if isinstance(result, Event)]
        going = [
            d for d, result in zip(deliveries, results, strict=True) if isinstance(result, Event)
        ]
        outcome = DELIVERED
        try:
            await self._publish(events, lambda step: self._settle(step, going), even_if_full=True)
        except StorageFull as error:
            outcome = Outcome(Verdict.RETRY, str(error), "INTERNAL_ERROR")
        return [outcome if isinstance(result, Event) else result for result in results]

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
        event = self._read(orjson.dumps(entry))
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

    def __init__(
        self, archive: str, database: Database, settle: Settle, archived: Callable[[str], None]
    ) -> None:
        self._archived = archived
        self._archive = archive
        self._database = database
        self._settle = settle

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        def archive(transaction: Transaction) -> None:
            archives.append(transaction, self._archive, deliveries)
            self._settle(transaction, deliveries)

        await self._database.write(archive, then=lambda: self._archived(self._archive))
        return [DELIVERED] * len(deliveries)


class MissingSink(Sink):
    batch_count = 500

    def __init__(self, reason: str) -> None:
        self._outcome = Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        return [self._outcome] * len(deliveries)
