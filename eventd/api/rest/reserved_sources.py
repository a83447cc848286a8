"""The sources that a caller over TCP may not publish as, either at once or by a schedule."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from eventd.api.rest.call import Call
from eventd.config.catalog import PUT_EVENTS_ARN
from eventd.config.values import ConfigError
from eventd.core.envelope import OWN_SOURCE, Envelope, decode_envelope
from eventd.core.model import Event, Refused, Route
from eventd.core.payload import sample_scheduler_input
from eventd.core.resources import Schedule
from eventd.runtime.entries import AWS_SOURCE_REFUSED

_OWN_SOURCE_REFUSED = Refused(
    AWS_SOURCE_REFUSED.error, f"the source {OWN_SOURCE} is for the daemon's own events"
)
_NO_DETAIL = (b"{}", b'"{}"')  # Scheduler's own is text.


class _PutEvents(msgspec.Struct, rename="pascal"):
    entries: list[msgspec.Raw]


class _Entry(msgspec.Struct, rename="pascal"):
    source: str


def unless_reserved(call: Call, event: Event) -> Event | Refused:
    if b'"source":"eventd"' not in event.body and b'"source":"aws.' not in event.body:
        return event  # An envelope's own fields are encoded afresh, so have only this spelling.
    return _refusal(call, decode_envelope(event.body).source) or event


def check_schedule(call: Call, schedule: Schedule) -> None:
    """Raises ConfigError."""
    if call.is_local:
        return
    event = call.services.envelopes.read(schedule.event)
    assert isinstance(event, Event)
    envelope = decode_envelope(event.body)
    is_given = not (schedule.routes and _is_scheduled_event(envelope))
    if is_given and (refused := _refusal(call, envelope.source)):
        raise ConfigError(f"event: {refused.message}")
    for route in schedule.routes:
        for source in _sources_sent_by(route):
            if refused := _refusal(call, source):
                raise ConfigError(f"aws.Target: {refused.message}")


def _refusal(call: Call, source: str) -> Refused | None:
    if source.startswith("aws.") and not call.services.catalog.config.daemon.allow_aws_sources:
        return AWS_SOURCE_REFUSED
    return _OWN_SOURCE_REFUSED if source == OWN_SOURCE else None


def _is_scheduled_event(envelope: Envelope) -> bool:
    """What a schedule with targets sends if it is given no event. A listing spells it out."""
    kind, is_empty = (envelope.source, envelope.detail_type), bytes(envelope.detail) in _NO_DETAIL
    return is_empty and kind == ("aws.scheduler", "Scheduled Event")


def _sources_sent_by(route: Route) -> Iterator[str]:
    """Scheduler's targets can publish too: to a bus, or by calling PutEvents."""
    if source := route.parameters.get("EventBridgeParameters", {}).get("Source"):
        yield source
    if route.input is not None and route.arn == PUT_EVENTS_ARN:
        with suppress(ValueError, RecursionError):  # What cannot be read is never published.
            text = sample_scheduler_input(route.input)
            for entry in msgspec.json.decode(text, type=_PutEvents).entries:
                with suppress(ValueError):
                    yield msgspec.json.decode(entry, type=_Entry).source
