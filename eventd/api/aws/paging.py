"""Listings in name order. A token holds the last name given, so changes between pages are safe."""

import base64
import heapq
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from eventd.api.aws.call import Members
from eventd.api.aws.errors import bad_parameter

T = TypeVar("T")
DEFAULT_LIMIT = 100


def page_size(given: Members) -> int:
    return int(given.get("Limit") or given.get("MaxResults") or DEFAULT_LIMIT)


def resume_after(listing: str, given: Members) -> str:
    if "NextToken" not in given:
        return ""
    try:
        text = base64.urlsafe_b64decode(given["NextToken"]).decode()
    except ValueError:
        text = ""
    if not text.startswith(f"{listing}:"):
        raise bad_parameter("NextToken", "it did not come from this listing")
    return text.removeprefix(f"{listing}:")


def page(
    listing: str, given: Members, named: Iterable[tuple[str, T]], describe: Callable[[T], Any]
) -> Members:
    """One page under the member `listing`, of those whose name has the `NamePrefix`."""
    after, prefix = resume_after(listing, given), given.get("NamePrefix", "")
    wanted = (pair for pair in named if pair[0] > after and pair[0].startswith(prefix))
    first = heapq.nsmallest(page_size(given) + 1, wanted, key=lambda pair: pair[0])
    return page_of(listing, given, first, describe)


def page_of(
    listing: str, given: Members, ordered: list[tuple[str, T]], describe: Callable[[T], Any]
) -> Members:
    """`ordered` runs past the page's size if there is another page."""
    size = page_size(given)
    answer: Members = {listing: [describe(item) for _, item in ordered[:size]]}
    if len(ordered) > size:
        last = f"{listing}:{ordered[size - 1][0]}"
        answer["NextToken"] = base64.urlsafe_b64encode(last.encode()).decode()
    return answer
