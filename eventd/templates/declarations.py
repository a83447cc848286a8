"""A template's resources as it declares them, and the order in which to make them."""

import heapq
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from eventd.core.units import shorten
from eventd.templates.document import Map
from eventd.templates.errors import Mistake
from eventd.templates.intrinsics import function_in
from eventd.templates.values import as_text, text_in

MAX_RESOURCES = 10_000
_LOGICAL_ID = re.compile(r"[A-Za-z0-9_-]{1,255}")


@dataclass
class Declared:
    id: str
    kind: str  # Once SAM's types have become CloudFormation's.
    line: int
    properties: Map
    written_kind: str = ""  # Empty for one that SAM adds.
    condition: str | None = None
    depends_on: list[str] = field(default_factory=list)
    asset_path: str | None = None
    why_skipped: str | None = None
    subject: str = ""  # How errors name it, if not by its id.


class Circle(Exception):
    def __init__(self, names: list[str]) -> None:
        super().__init__(shorten(" -> ".join(names), 500))
        self.first = names[0]


def read_declared(resources: Map, key: str) -> Declared:
    line = resources.line_of(key)
    if key.startswith("Fn::"):
        why = f"eventd does not work out {'::'.join(key.split('::')[:2])}"
        return Declared(key, key, line, Map(line), key, why_skipped=why)
    if not _LOGICAL_ID.fullmatch(key):
        raise Mistake("a resource's id has only ASCII letters and digits")
    given = resources.section(key)
    properties = given.section("Properties")
    if (function := function_in(properties)) not in (None, "Fn::Transform"):
        raise Mistake(
            f"Properties must be a map of keys and values, not {function}", properties.line
        )
    kind, depends_on = text_in(given, "Type"), given.get("DependsOn") or []
    return Declared(
        key,
        kind,
        line,
        properties,
        written_kind=kind,
        condition=text_in(given, "Condition", "") or None,
        depends_on=[
            as_text(each, "DependsOn", given.line_of("DependsOn"))
            for each in (depends_on if isinstance(depends_on, list) else [depends_on])
        ],
        asset_path=text_in(given.section("Metadata"), "aws:asset:path", "") or None,
    )


def in_order(needs: Mapping[str, Collection[str]], rank: Callable[[str], int]) -> list[str]:
    """Each after all that it needs; otherwise by rank, and then as written. Raises Circle."""
    sorter, places = TopologicalSorter(needs), {name: place for place, name in enumerate(needs)}
    try:
        sorter.prepare()
    except CycleError as error:
        raise Circle(error.args[1][::-1]) from None
    ready: list[tuple[int, int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (rank(name), places[name], name))
        order.append(heapq.heappop(ready)[-1])
        sorter.done(order[-1])
    return order
