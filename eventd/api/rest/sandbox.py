"""Trying a pattern, a transform or a schedule's expression, without changing anything."""

from contextlib import aclosing
from itertools import islice
from typing import Annotated, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Name, Pattern, as_stored
from eventd.api.rest.events import read_event
from eventd.api.rest.paging import PAGE_BYTES
from eventd.client import answers
from eventd.core.errors import ControlError
from eventd.core.expression import ExpressionError, Rate, parse_expression, times_after
from eventd.core.units import LAST_MS, format_time
from eventd.core.zones import local_time
from eventd.runtime.turns import Slices
from eventd.service.sandbox import Sandbox
from eventd.service.search import NEWEST, Wanted

_MAX_STEPS = 50  # Of reading history, in looking for a quiet bus's events.


class Trial(Arguments, frozen=True, kw_only=True):
    pattern: Pattern | None = None
    input: str | None = None
    input_path: str | None = None
    input_paths: dict[str, str] | None = None
    input_template: str | None = None
    event: Annotated[str, Meta(description="An event, as JSON text.")] | None = None
    recent: Annotated[int, Meta(ge=1, le=100, description="With no event, how many to try.")] = 20
    bus: Name | None = None


class Preview(Arguments, frozen=True):
    expression: Annotated[str, Meta(examples=["cron(0 9 ? * MON-FRI *)"])]
    timezone: str = "UTC"
    count: Annotated[int, Meta(ge=1, le=100)] = 10


async def try_out(call: Call, given: Trial) -> answers.Trials:
    """Try a pattern and a transform on one event, or on the latest of history.

    With no pattern every event matches. A payload is cut at 65,536 characters.
    """
    sandbox = Sandbox(
        given.pattern,
        input=given.input,
        input_path=given.input_path,
        input_paths=given.input_paths,
        input_template=given.input_template,
    )
    if given.event is None:
        events = await _recent(call, given)
    else:
        events = [(read_event(call, given.event.encode()).body, call.now_ms())]
    results, slices = [], Slices()
    for body, at_ms in events:
        result = {"event": as_stored(body)} | sandbox.try_on(body, at_ms)
        results.append(cast(answers.Trial, result))
        await slices.pause()
    return {"items": results, "warnings": sandbox.warnings}


async def preview(call: Call, given: Preview) -> answers.Preview:
    """List the next times that an expression would fire, in UTC and in its time zone."""
    try:
        expression = parse_expression(given.expression, given.timezone)
        times = [
            answers.Occurrence(time=format_time(ms), local=local_time(ms, given.timezone))
            for ms in islice(times_after(expression, call.now_ms()), given.count)
        ]
    except ExpressionError as error:
        raise ControlError(str(error)) from None
    warning = None if isinstance(expression, Rate) else expression.warning
    return {"times": times, "warnings": [warning] if warning else []}


async def _recent(call: Call, given: Trial) -> list[tuple[bytes, int]]:
    call.check_bus(given.bus)
    events: list[tuple[bytes, int]] = []
    left_bytes, left_steps = PAGE_BYTES, _MAX_STEPS
    async with (
        call.services.search.search(Wanted(0, LAST_MS, bus=given.bus)) as search,
        aclosing(search.events(NEWEST)) as walk,
    ):
        async for _, found in walk:
            if found is None:
                left_steps -= 1
            else:
                events.append((found.body, found.accepted_ms))
                left_bytes -= len(found.body)
            if len(events) == given.recent or left_bytes <= 0 or not left_steps:
                break
    return events
