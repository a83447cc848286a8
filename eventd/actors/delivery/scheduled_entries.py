"""Scheduler's universal target `eventbridge:putEvents`, on eventd's own buses.

Where only some entries are bad, the good ones are published, and in the same commit the others
become a delivery of their own. That one is dead-lettered, so a redrive repeats no good entry.
"""

import uuid
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.core.arn import split_arn
from eventd.core.envelope import Envelope, decode_envelope, parse_body
from eventd.core.model import Delivery, Event, Origin, Outcome, Refused, Verdict
from eventd.core.regions import MARK, region_of
from eventd.core.units import LAST_MS, parse_time_ms, shorten
from eventd.runtime.entries import entry_bytes, read_entry

MAX_ENTRIES = 10


class _Request(Struct, rename="pascal", forbid_unknown_fields=True):
    entries: Annotated[list[Raw], Meta(min_length=1, max_length=MAX_ENTRIES)]


class _Entry(Struct, rename="pascal", forbid_unknown_fields=True, omit_defaults=True):
    source: str | None = None
    detail_type: str | None = None
    detail: str | None = None
    time: str | Annotated[float, Meta(ge=0, le=LAST_MS // 1000)] | None = None
    resources: list[str] | None = None
    event_bus_name: str | None = None
    trace_header: str | None = None


def put_entries(context: Context, delivery: Delivery) -> list[Event] | Outcome:
    route = delivery.route
    if not route.from_scheduler:  # A rule could feed itself for ever.
        return _refused("only a schedule can call a universal target")
    if route.input is None:
        return _refused('the schedule has no Input; give it {"Entries": [...]}')
    try:
        entries = msgspec.json.decode(delivery.payload, type=_Request).entries
    except (ValueError, RecursionError) as error:
        return _refused(f"Input is not a PutEvents request: {shorten(str(error), 200)}")
    results = [_event(context, delivery, place, text) for place, text in enumerate(entries)]
    events = [result for result in results if isinstance(result, Event)]
    bad = [(text, r) for text, r in zip(entries, results, strict=True) if isinstance(r, Refused)]
    if not events:
        reasons = "; ".join(f"{shorten(bytes(t).decode(), 80)}: {r.message}" for t, r in bad[:3])
        code = "NO_RESOURCE" if bad[0][1].error == "UnknownBus" else "INVALID_PARAMETER"
        count = "1 entry was" if len(bad) == 1 else f"{len(bad)} entries were"
        return Outcome(Verdict.REFUSED, f"{count} not published: {reasons}", code)
    if bad:
        rest = replace(route, input=msgspec.json.encode(_Request([t for t, _ in bad])).decode())
        events.append(Event(delivery.id, delivery.event, origin=Origin.DIRECT, routes=(rest,)))
    return events


def _event(context: Context, delivery: Delivery, place: int, text: Raw) -> Event | Refused:
    envelope = _envelope(context, delivery, text)
    if isinstance(envelope, Refused):
        return envelope
    # A firing's entries can span two commits, so one that a crash repeats must keep its id.
    envelope.id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{delivery.id} {place} {bytes(text)!r}"))
    (event,) = context.envelopes.complete([envelope])
    if isinstance(event, Refused):
        return event
    if isinstance(problem := parse_body(event.body), Refused):
        return problem
    if event.bus not in context.catalog.buses:
        return Refused("UnknownBus", f"there is no bus {shorten(event.bus)!r}")
    return event


def _envelope(context: Context, delivery: Delivery, text: Raw) -> Envelope | Refused:
    settings = context.catalog.config.daemon
    try:
        entry: dict[str, Any] = msgspec.to_builtins(msgspec.json.decode(text, type=_Entry))
    except (ValueError, RecursionError) as error:
        return Refused("InvalidArgument", shorten(str(error), 200))
    if isinstance(entry.get("Time"), str):
        try:
            entry["Time"] = parse_time_ms(entry["Time"]) / 1000
        except ValueError as error:
            return Refused("InvalidArgument", f"Time: {error}")
    region, bus = decode_envelope(delivery.event).region, entry.get("EventBusName", "")
    if settings.aws_strict or region is None:
        region = region_of(delivery.route.bus) or settings.region
    arn = split_arn(bus)
    is_elsewhere = bool(arn.service) and (arn.region, arn.account) != (region, settings.account)
    if MARK in bus or (settings.aws_strict and is_elsewhere):
        return Refused("UnknownBus", f"there is no bus {shorten(bus, 200)!r} in {region}")
    return read_entry(entry, entry_bytes(entry), region, settings)


def _refused(reason: str) -> Outcome:
    return Outcome(Verdict.REFUSED, reason, "INVALID_PARAMETER")
