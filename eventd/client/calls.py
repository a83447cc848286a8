"""The Python clients' calls of the HTTP API. Each is written once, for both clients to run.

A call yields what it wants: for a `Request` it is sent the decoded answer, or has the refusal
raised in it; an `Item` goes to the caller, who is iterating.
"""

from collections.abc import Generator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import msgspec

from eventd.client import answers
from eventd.client.routes import MAX_PAGE_ITEMS
from eventd.client.wire import ApiError, Request, encode, request_for
from eventd.core.units import format_time, parse_time_ms

T = TypeVar("T")


class Item(NamedTuple, Generic[T]):
    value: T


Call: TypeAlias = Generator[Request, Any, T]
Listing: TypeAlias = Generator[Request | Item[T], Any, None]
Moment: TypeAlias = str | datetime | timedelta
Json: TypeAlias = Mapping[str, Any] | str | bytes


def schedule(
    name: str,
    *,
    at: datetime | str | None = None,
    expression: str | None = None,
    event: Json | None = None,
    targets: Sequence[str] | None = None,
    group: str = "default",
    **settings: Any,
) -> Call[answers.Schedule]:
    """Add a schedule, or replace the one of that name. It is on disk when this returns.

    With no `event` or `targets`, it moves one that exists. `settings` are a schedule's other keys.
    One made with `at` is deleted once it has fired.
    """
    if (at is None) == (expression is None):
        raise TypeError("give either at or expression")
    is_new = event is not None or targets is not None
    table: dict[str, Any] = {"expression": expression}
    if at is not None:
        # An expression holds whole seconds, and a reminder must not be early.
        due = format_time(parse_time_ms(as_text(at)) + 999)
        table = {"expression": f"at({due[:-1]})", "timezone": "UTC"}
        table |= {"delete_after_completion": True} if is_new else {}
        settings.pop("timezone", None)  # `at` has its own.
    if event is not None:
        table["event"] = msgspec.Raw(event) if isinstance(event, str | bytes) else dict(event)
    if targets is not None:
        table["targets"] = targets
    operation = "schedule/save" if is_new else "schedule/change"
    saved = yield request_for(operation, {"name": name, "group": group}, [encode(table | settings)])
    return cast(answers.Schedule, saved)


def cancel(name: str, *, group: str = "default") -> Call[bool]:
    """Delete a schedule, and say whether there was one."""
    try:
        yield request_for("schedule/delete", {"name": name, "group": group})
    except ApiError as error:
        if error.code != "NotFound":
            raise
        return False
    return True


def search(
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    pattern: Json | None = None,
    text: str | None = None,
    bus: str | None = None,
    target: str | None = None,
    state: answers.DeliveryState | None = None,
    limit: int | None = None,
) -> Listing[answers.Found]:
    """Past events, newest first, fetched as they are iterated. A duration is that long ago."""
    filters = {"text": text, "bus": bus, "target": target, "state": state}
    filters["since"] = None if since is None else as_text(since)
    filters["until"] = None if until is None else as_text(until)
    pattern = encode(dict(pattern)) if isinstance(pattern, Mapping) else pattern
    filters["pattern"] = pattern.decode() if isinstance(pattern, bytes) else pattern
    cursor, left = None, limit
    while left is None or left > 0:
        most = min(MAX_PAGE_ITEMS, left or MAX_PAGE_ITEMS)
        page = yield request_for("search", filters | {"cursor": cursor, "limit": most})
        for found in page["items"]:
            yield Item(found)
        if (cursor := page["next"]) is None:
            return
        left = left and left - len(page["items"])


def trace(event_id: str) -> Call[list[answers.Trace]]:
    """Where an event went, with every attempt: one for each time the id was published."""
    found, cursor = [], None
    while True:
        page = yield request_for("trace", {"id": event_id, "cursor": cursor})
        found += page["items"]
        if (cursor := page["next"]) is None:
            return found


def as_text(moment: Moment) -> str:
    if isinstance(moment, timedelta):
        return f"{moment // timedelta(milliseconds=1)}ms"
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise ValueError(f"{moment} has no time zone; for UTC, give it tzinfo=datetime.UTC")
        return moment.astimezone(UTC).isoformat()
    return moment
