"""The `Target` of a schedule that the file or a command made.

Such a schedule publishes an event, or sends it to configured targets. Scheduler can spell only part
of that, so an update changes the part that was shown and keeps the rest.
"""

import re

import msgspec
from msgspec.structs import replace

from eventd.api.aws.call import Call, Members, pick
from eventd.api.aws.errors import bad_parameter
from eventd.api.aws.routes import route_to, shown_arn
from eventd.core.arn import split_arn
from eventd.core.envelope import decode_envelope, encode_envelope, parse_body, too_large
from eventd.core.model import Event, Refused, Route
from eventd.core.resources import Schedule

# What Scheduler's model takes. To show more would have the update refused.
_SOURCE = re.compile(r"(?!aws\.)[/.\w-].{0,255}", re.ASCII)
_MAX_DETAIL_TYPE_CHARS = 128
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_own(schedule: Schedule) -> bool:
    return not (schedule.routes and schedule.routes[0].from_scheduler)


def arn_of(call: Call, schedule: Schedule) -> str:
    """Its first target, or else the bus it publishes to."""
    if schedule.routes:
        return shown_arn(call, schedule.routes[0])
    return call.arn(f"event-bus/{_event(call, schedule).bus}")


def show(call: Call, schedule: Schedule) -> Members:
    # SDKs send no update without a role, so it is shown one that it never uses.
    target: Members = {"RoleArn": f"arn:aws:iam::{call.settings.account}:role/eventd"}
    if schedule.routes:
        text = schedule.routes[0].input
        return target | ({"Input": text} if text else {})
    envelope = decode_envelope(_event(call, schedule).body)
    target["Input"] = bytes(envelope.detail).decode()
    if _SOURCE.fullmatch(envelope.source) and len(envelope.detail_type) <= _MAX_DETAIL_TYPE_CHARS:
        names = {"Source": envelope.source, "DetailType": envelope.detail_type}
        target["EventBridgeParameters"] = names
    return target


def is_kept(call: Call, old: Schedule, target: Members) -> bool:
    """Whether an update leaves it pointing where it did, in whichever region it was read."""
    if not is_own(old):
        return False
    text = target.get("Input", "")
    if not old.routes and "<aws.scheduler." in text and text != show(call, old)["Input"]:
        return False  # Only Scheduler's own kind of target fills in placeholders.
    shown = split_arn(arn_of(call, old))
    return split_arn(target["Arn"])._replace(region=shown.region) == shown


def amend(call: Call, old: Schedule, target: Members) -> Schedule:
    """`old`, with the event and routes that a kept target asks for."""
    shown = show(call, old)
    parts = pick(target, "Input", "EventBridgeParameters")
    changed = {name: value for name, value in parts.items() if value != shown.get(name)}
    if not old.routes:
        return replace(old, event=_edited_event(call, old, changed)) if changed else old
    # The API reaches a configured target only through its `arn` glob.
    policy = route_to(target)
    if changed or policy.dead_letter_arn:
        raise bad_parameter(
            next(iter(changed), "DeadLetterConfig"),
            "the target is a configured one; change it with `eventd schedule import`",
        )
    return with_retries_of(policy, old)


def with_retries_of(policy: Route, schedule: Schedule) -> Schedule:
    """Its configured targets all take the one `RetryPolicy`."""
    routes = (
        replace(route, max_retries=policy.max_retries, max_age_ms=policy.max_age_ms)
        for route in schedule.routes
    )
    return replace(schedule, routes=tuple(routes))


def _edited_event(call: Call, old: Schedule, changed: Members) -> bytes:
    event = _event(call, old)
    envelope = decode_envelope(event.body)
    envelope.id = envelope.time = None  # Each firing has its own.
    envelope.bus = event.bus
    written = _decode_fields(old.event)
    for name in ("account", "region"):
        if name not in written:  # Then it follows the daemon's settings.
            setattr(envelope, name, None)
    if names := changed.get("EventBridgeParameters"):
        envelope.source, envelope.detail_type = names["Source"], names["DetailType"]
    if "Input" in changed:
        try:
            envelope.detail = msgspec.json.decode(changed["Input"], type=msgspec.Raw)
        except (ValueError, RecursionError):
            raise bad_parameter("Input", "an event's detail must be a JSON object") from None
    text, limit_bytes = encode_envelope(envelope), call.settings.max_event_bytes
    edited = (
        too_large(limit_bytes) if len(text) > limit_bytes else call.services.envelopes.read(text)
    )
    problem = edited if isinstance(edited, Refused) else parse_body(edited.body)
    if isinstance(problem, Refused):
        raise bad_parameter("Input", problem.message)
    return text


def _event(call: Call, schedule: Schedule) -> Event:
    event = call.services.envelopes.read(schedule.event)
    assert isinstance(event, Event), f"schedule {schedule.key} was stored with a bad event"
    return event
