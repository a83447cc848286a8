"""Operations on single events: where one went, why, and sending it again."""

from collections.abc import AsyncGenerator
from typing import Annotated, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Name, as_stored
from eventd.api.rest.deliveries import Describer
from eventd.api.rest.paging import Cursor, Number, Paged, cursor_at, page_of, place_of
from eventd.client import answers
from eventd.core.envelope import parse_body, too_large
from eventd.core.errors import ControlError
from eventd.core.explain import Explanation
from eventd.core.model import Event, Origin, Refused, Route
from eventd.core.payload import render_payload
from eventd.core.resources import Rule
from eventd.core.transform import RenderError
from eventd.core.units import time_or_none
from eventd.runtime.turns import Slices
from eventd.service.history import EventTrace

MAX_PAYLOADS_BYTES = 4 * 1024**2
_COPIES = (Origin.FORWARDED, Origin.REPLAYED, Origin.RESENT)


class ById(Paged, frozen=True, kw_only=True):
    id: Name
    with_payload: Annotated[
        bool, Meta(description="Add each delivery's payload, where that is not the whole event.")
    ] = False


class OfRule(Arguments, frozen=True, kw_only=True):
    rule: Annotated[str, Meta(description="Only the rules of this name.")] | None = None


class OfStored(OfRule, frozen=True, kw_only=True):
    id: Name
    text: Annotated[str, Meta(max_length=512, description="Part of a rule's name.")] = ""
    cursor: Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31, description="Of rules.")] | None = None


class ToTarget(Arguments, frozen=True):
    id: Name
    target: Name


class _Payloads:
    """Made again by the routes that were stored with the event, within one answer's limit."""

    def __init__(self) -> None:
        self._left_bytes = MAX_PAYLOADS_BYTES

    def add_to(self, delivery: answers.Delivery, copy: EventTrace, route: Route) -> None:
        if (route.input, route.input_path, route.input_template) == (None, None, None):
            return
        if self._left_bytes <= 0:
            delivery["payload_error"] = "the payloads before this one have filled the answer"
            return
        try:
            payload = render_payload(route, copy.body, copy.accepted_ms or 0)
            delivery["payload"] = payload.decode()
            self._left_bytes -= len(payload)
        except RenderError as error:
            delivery["payload_error"] = str(error)


async def trace(call: Call, given: ById) -> answers.Page[answers.Trace]:
    """Show where an event went, with every attempt.

    There is an item for each time the id was published, oldest first. Each includes its forwards,
    replays and resends.
    """
    copies = await call.services.history.trace(given.id)
    journeys: list[list[EventTrace]] = []
    for copy in reversed([copy for copy in copies if copy.accepted_ms is not None]):
        if journeys and copy.origin in _COPIES:
            journeys[-1].append(copy)
        else:
            journeys.append([copy])
    journeys += [[copy] for copy in copies if copy.accepted_ms is None]
    (start,) = place_of(given.cursor, tuple[Number]) or (0,)
    describer = Describer(call.services.targets)
    payloads = _Payloads() if given.with_payload else None

    async def walk() -> AsyncGenerator[tuple[object, answers.Trace]]:
        for following, journey in enumerate(journeys[start:], start + 1):
            record = await _describe(call, describer, given.id, journey, payloads)
            yield (following,) if following < len(journeys) else None, record

    return await page_of(walk(), given.limit)


async def explain_stored(call: Call, given: OfStored) -> answers.Explanation:
    """Say which of today's rules match a past event, and why the others miss.

    With a `limit`, the rules of the event's bus come first, and `next` says where to go on.
    """
    copies = await call.services.history.trace(given.id)
    routed = [copy for copy in copies if copy.accepted_ms is not None]
    originals = [copy for copy in routed if copy.origin not in _COPIES]
    found = (originals or routed[::-1] or copies)[0]
    at_ms = found.accepted_ms or call.services.clock.now_ms()
    event, text = Event(given.id, found.body, found.bus), given.text.casefold()
    rules = [x for x in await _rules(call, event, given.rule) if text in x.name.casefold()]
    if given.limit is None:
        return await _explain(event, at_ms, rules, given.rule)
    rules.sort(key=lambda rule: rule.bus != event.bus)
    (start,) = place_of(given.cursor, tuple[Number]) or (0,)
    end = start + given.limit
    answer = await _explain(event, at_ms, rules[start:end], given.rule)
    answer["next"] = cursor_at((end,) if end < len(rules) else None)
    return answer


async def explain_new(call: Call, given: OfRule) -> answers.Explanation:
    """Say which rules would match an event, and why the others would miss. It is not published."""
    event = read_event(call, call.documents[0])
    rules = await _rules(call, event, given.rule)
    return await _explain(event, call.services.clock.now_ms(), rules, given.rule)


async def resend(call: Call, given: ToTarget) -> answers.Resent:
    """Send a past event to one target again, with the same id. It answers once that is on disk."""
    target = await call.services.targets.known(given.target)
    count = await call.services.sending.resend(given.id, target)
    return {"id": given.id, "target": target, "deliveries": count}


def read_event(call: Call, text: bytes) -> Event:
    """As publishing would fill it in. Raises ControlError."""
    if len(text) > (limit_bytes := call.services.catalog.config.daemon.max_event_bytes):
        raise ControlError(too_large(limit_bytes).message)
    if isinstance(event := call.services.envelopes.read(text), Refused):
        raise ControlError(event.message)
    if isinstance(fields := parse_body(event.body), Refused):
        raise ControlError(fields.message)
    return event


async def _rules(call: Call, event: Event, only: str | None) -> list[Rule]:
    rules = [rule for rule in call.services.catalog.rules.values() if only in (None, rule.name)]
    return [*rules, *await call.services.endpoints.to_explain(event, only)]


async def _explain(
    event: Event, at_ms: int, rules: list[Rule], only: str | None
) -> answers.Explanation:
    explanation, slices = Explanation(event.body, event.bus, at_ms), Slices()
    for rule in rules:
        explanation.add(rule)
        await slices.pause()
    return cast(answers.Explanation, explanation.as_json(only))


async def _describe(
    call: Call,
    describer: Describer,
    event_id: str,
    journey: list[EventTrace],
    payloads: _Payloads | None,
) -> answers.Trace:
    first, slices = journey[0], Slices()
    record: answers.Trace = {
        "event": as_stored(first.body),
        "bus": first.bus,
        "accepted_at": time_or_none(first.accepted_ms),
        "rules": list(
            dict.fromkeys(
                rule
                for copy in journey
                for rule in copy.rules
                if copy is first or copy.origin != Origin.RESENT
            )
        ),
        "deliveries": [],
    }
    for copy in journey:
        await describer.look_ahead(copy.deliveries)
        logs = await call.services.history.logs(copy)
        for found, log, routed in zip(copy.deliveries, logs, copy.routed, strict=True):
            record["deliveries"].append(await describer.delivery(event_id, copy, found, log))
            if payloads is not None:
                payloads.add_to(record["deliveries"][-1], copy, routed.route)
            await slices.pause()
    if first.accepted_ms is None:
        record["deliver_at"] = time_or_none(first.deliver_at_ms)
    return record
