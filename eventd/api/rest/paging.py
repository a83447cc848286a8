"""Pages and their cursors. A page ends at its limit of items, bytes or time, whichever is first."""

import base64
from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from time import monotonic
from typing import Annotated, TypeVar, cast

import msgspec
from msgspec import Meta, Raw

from eventd.api.rest.call import Arguments, Call
from eventd.client.answers import Page
from eventd.client.routes import MAX_PAGE_ITEMS
from eventd.core.errors import ControlError

T = TypeVar("T")
Place = TypeVar("Place")

PAGE_BYTES = 1024**2
PAGE_S = 0.25

Number = Annotated[int, Meta(ge=0, le=2**62)]  # In a cursor: what a store can be asked for.
Cursor = Annotated[str, Meta(description="The `next` of the answer before.")]
_encode = msgspec.json.Encoder().encode


class Paged(Arguments, frozen=True, kw_only=True):
    cursor: Cursor | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ITEMS)] = 100


def cursor_at(place: object) -> str | None:
    return None if place is None else base64.urlsafe_b64encode(_encode(place)).decode().rstrip("=")


def place_of(cursor: str | None, kind: type[Place]) -> Place | None:
    if cursor is None:
        return None
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=kind)
    except (ValueError, RecursionError):
        raise ControlError("cursor: it is not the `next` of an answer to this request") from None


def timed(call: Call, place: tuple[int, int] | None) -> tuple[int, int, int] | None:
    """With when the listing began, so that `since=1h` does not move from page to page."""
    return None if place is None else (*place, call.now_ms())


def resume_timed(call: Call, cursor: str | None) -> tuple[int, int] | None:
    """Call it before reading the request's times."""
    if (place := place_of(cursor, tuple[Number, Number, Number])) is None:
        return None
    call.began_ms = place[2]
    return place[:2]


async def page_of(
    walk: AsyncGenerator[tuple[object, T | None]], limit: int, *, in_steps: bool = False
) -> Page[T]:
    """`walk` gives each item with the place after it; and, while it finds none, places alone.

    One that reads `in_steps` ends each with a place alone, and time ends the page only there.
    Otherwise a busy daemon would read a whole step for every item.
    """
    items: list[T] = []
    left_bytes, ends_s = PAGE_BYTES, monotonic() + PAGE_S
    async with aclosing(walk):
        async for place, item in walk:
            if item is not None:
                items.append(cast(T, Raw(text := _encode(item))))
                left_bytes -= len(text)
            is_late = (item is None or not in_steps) and monotonic() > ends_s
            if len(items) >= limit or left_bytes <= 0 or is_late:
                return {"items": items, "next": cursor_at(place)}
    return {"items": items, "next": None}


def places_after(places: list[tuple[int, str]], cursor: str | None) -> list[tuple[int, str]]:
    """Of those that are in order already."""
    after = place_of(cursor, tuple[int, str])
    return places if after is None else places[bisect_right(places, after) :]


async def page_in_order(
    everything: Iterable[T], key: Callable[[T], tuple[int, str]], given: Paged
) -> Page[T]:
    """For what is all in memory."""
    after = place_of(given.cursor, tuple[int, str])
    rest = sorted([each for each in everything if after is None or key(each) > after], key=key)

    async def walk() -> AsyncGenerator[tuple[object, T]]:
        for each in rest:
            yield None if each is rest[-1] else key(each), each

    return await page_of(walk(), given.limit)
