"""What a delivery to a bus comes to: an event on that bus, or the reason why there is none."""

import uuid

import orjson
from msgspec import Raw

from eventd.actors.context import Context
from eventd.core.arn import split_arn
from eventd.core.envelope import decode_envelope, encode_envelope, parse_body
from eventd.core.model import DELIVERED, TO_BUS, Delivery, Event, Origin, Outcome, Refused, Verdict
from eventd.core.rawjson import compact
from eventd.core.regions import region_of

_SECOND_HOP = Outcome(
    Verdict.REFUSED,
    "the event already came from another bus, and only one hop is allowed",
    "THIRD_ACCOUNT_HOP_DETECTED",
)
_MERGED = Outcome(
    Verdict.REFUSED,
    "regions were merged while it waited; a redrive runs all of the merged bus's rules, "
    "though some have had the event",
    "NO_RESOURCE",
)


def forward(context: Context, named: str, delivery: Delivery) -> list[Event] | Outcome:
    catalog = context.catalog
    bus = catalog.bus_reached(delivery.route, named)
    if not catalog.has_bus(bus):
        return Outcome(Verdict.REFUSED, f"there is no bus {bus!r}", "NO_RESOURCE")
    event = _event_on(context, bus, delivery)
    if isinstance(event, Outcome):
        return event
    if bus not in catalog.buses:  # Nobody has called its region yet, so it has no rules.
        event.routes = ()
    return [event]


def _event_on(context: Context, bus: str, delivery: Delivery) -> Event | Outcome:
    route, settings = delivery.route, context.catalog.config.daemon
    if route.from_scheduler:
        return _from_scheduler(context, bus, delivery)
    if route.target.startswith(TO_BUS):  # Not a hop: it is only now reaching its own bus.
        return Event(delivery.id, delivery.event, bus, origin=Origin(delivery.origin))
    if delivery.origin == Origin.FORWARDED:
        return _SECOND_HOP
    source = settings.current_name(route.bus)
    if bus == source and route.arn and delivery.origin != Origin.DIRECT:
        if outcome := _back_to_its_own_bus(context, delivery):
            return outcome
    if route.arn and context.catalog.is_repeat(route):
        # A redrive or a replay may have been for this target alone.
        if not delivery.was_redriven and delivery.origin not in (Origin.REPLAYED, Origin.RESENT):
            return _MERGED if context.catalog.was_before_merge(delivery.batch) else DELIVERED
    if region_of(bus) == region_of(source):
        return Event(delivery.id, delivery.event, bus, origin=Origin.FORWARDED)
    envelope = decode_envelope(delivery.event)
    envelope.id = str(uuid.uuid4())  # As on AWS, it gets a new one in the other region.
    return Event(envelope.id, encode_envelope(envelope), bus, origin=Origin.FORWARDED)


def _back_to_its_own_bus(context: Context, delivery: Delivery) -> Outcome | None:
    """For an ARN that is another bus on AWS, but here names the one whose rules have just run."""
    arn, rule = split_arn(delivery.route.arn), split_arn(delivery.route.rule_arn)
    if arn.account != context.catalog.config.daemon.account:
        hint = f'add a target with arn = "{arn}", then redrive'
        return Outcome(Verdict.REFUSED, f"that bus is another account's; {hint}", "NO_RESOURCE")
    if arn.region != rule.region or arn.region != decode_envelope(delivery.event).region:
        if not context.catalog.was_before_merge(delivery.batch):
            return DELIVERED  # That region's rules are on this bus too, and have had the event.
        return None if delivery.was_redriven else _MERGED
    return None


def _from_scheduler(context: Context, bus: str, delivery: Delivery) -> Event | Outcome:
    """Scheduler calls PutEvents, with the schedule's input as the detail."""
    route = delivery.route
    given = route.parameters.get("EventBridgeParameters", {})
    entry = {
        "Source": given.get("Source", "aws.scheduler"),
        "DetailType": given.get("DetailType", "Scheduled Event"),
        "Detail": "{}" if route.input is None else delivery.payload.decode(),
        "Resources": [route.rule_arn],
        "EventBusName": bus,
    }
    event = context.envelopes.read(orjson.dumps(entry))
    problem = event if isinstance(event, Refused) else parse_body(event.body)
    if isinstance(problem, Refused):
        return Outcome(Verdict.REFUSED, problem.message, "INVALID_JSON")
    assert isinstance(event, Event)
    envelope = decode_envelope(event.body)
    envelope.region = decode_envelope(delivery.event).region  # The schedule's own.
    if context.catalog.config.daemon.aws_strict:
        envelope.detail = Raw(compact(bytes(envelope.detail)))
    event.body = encode_envelope(envelope)
    return event
