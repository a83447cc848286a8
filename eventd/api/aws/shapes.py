"""Requests checked against botocore's service models.

Each shape is compiled once into a function that returns the value without its nulls and unknown
members. So an operation can trust every type, and stores nothing that the model does not name.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from botocore.loaders import Loader

from eventd.api.aws.call import Members
from eventd.api.aws.errors import ApiError, invalid, unreadable
from eventd.core.units import LAST_MS, shorten

MAX_ITEMS = 10_000  # In a list or map for which the model has no limit.
MAX_BREACHES = 20
_FIRST_S = -62_135_596_800  # The year 1.

_IN_ANY_CASE = ("ConnectionOAuthHttpMethod",)  # Choices that AWS takes in lower case too.

# The parent's place and a member's name or an item's number: spelt out only if there is a breach.
_Place: TypeAlias = "tuple[_Place, str | int] | None"
_Check: TypeAlias = Callable[[Any, _Place, list[str]], Any]

# The models' pattern for a header value takes exponential time to refuse a line of spaces.
# Pipes' has a JSON path as its other choice, which is such a line too.
_WORDS = re.compile(r"\^?\[ \\t\]\*(\[[^]]+\])\+\(\[ \\t\]\+\1\+\)\*\[ \\t\]\*(?:\$|\|\(\\\$.*)")


def compile_pattern(java: str) -> re.Pattern[str]:
    if words := _WORDS.fullmatch(java):
        return re.compile(rf"\t*+{words[1]}(?:\t|{words[1]})*+")  # The class holds the space.
    if r"\p{" in java:
        return re.compile(re.sub(r"\\p\{[LN]\}", r"\\w", java).replace(r"\p{Z}", r"\s"))
    return re.compile(java, re.ASCII)


class Model:
    def __init__(self, service: str, open_choices: Sequence[str] = ()) -> None:
        """Any text passes for the shapes in `open_choices`."""
        self._open_choices = open_choices
        # Only botocore's own copy: never one from the user's ~/.aws/models.
        loader = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
        model = loader.load_service_model(service, "service-2")
        self.operations: dict[str, Any] = dict(model["operations"])
        self.shapes: dict[str, Any] = dict(model["shapes"])
        self._check_for = cache(self._compile)

    def members(self, operation: str, side: str) -> dict[str, Any]:
        """The members of an operation's "input" or "output"."""
        return dict(self.shapes[self.operations[operation][side]["shape"]]["members"])

    def required(self, operation: str) -> list[str]:
        return list(self.shapes[self.operations[operation]["input"]["shape"]].get("required", ()))

    def check(self, operation: str, given: object) -> Members:
        breaches: list[str] = []
        check = self._check_for(self.operations[operation]["input"]["shape"])
        members: Members = check(given, None, breaches)
        if breaches:
            raise _refusal(breaches)
        return members

    def _compile(self, name: str) -> _Check:
        shape = self.shapes[name]
        match shape["type"]:
            case "structure":
                members = {key: self._check_for(m["shape"]) for key, m in shape["members"].items()}
                return _structure(members, shape.get("required", ()))
            case "list":
                return _list(shape, self._check_for(shape["member"]["shape"]))
            case "map":
                return _map(shape, *(self._check_for(shape[x]["shape"]) for x in ("key", "value")))
            case "string" if name in self._open_choices:
                return _string({})
            case "string" if name in _IN_ANY_CASE:
                return _in_upper_case(_string(shape))
            case "string":
                return _string(shape)
            case "boolean":
                return _number("a boolean", (bool,), 0, 1)
            case "timestamp":
                return _number("seconds since 1970", (int, float), _FIRST_S, LAST_MS // 1000)
            case "integer" | "long":
                top = 2**31 if shape["type"] == "integer" else 2**63
                low, high = shape.get("min", -top), shape.get("max", top - 1)
                return _number("a whole number", (int,), low, high)
        return lambda value, _place, _breaches: value  # A blob, which its reader checks.


def _structure(members: dict[str, _Check], required: list[str]) -> _Check:
    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        if type(value) is not dict:
            raise _wrong_type(place, "an object")
        kept = {}
        for name, member in value.items():
            if member is not None and name in members:
                kept[name] = members[name](member, (place, name), breaches)
        for name in required:
            if name not in kept:
                _note(breaches, (place, name), "not be null", "null ")
        return kept

    return check


def _list(shape: Members, item: _Check) -> _Check:
    low, high = shape.get("min", 0), shape.get("max", MAX_ITEMS)

    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        if type(value) is not list:
            raise _wrong_type(place, "an array")
        if not low <= len(value) <= high:
            return _note(breaches, place, _range("length", len(value), low, high))
        return [item(each, (place, number), breaches) for number, each in enumerate(value, 1)]

    return check


def _map(shape: Members, key: _Check, item: _Check) -> _Check:
    low, high = shape.get("min", 0), shape.get("max", MAX_ITEMS)

    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        if type(value) is not dict:
            raise _wrong_type(place, "an object")
        if not low <= len(value) <= high:
            return _note(breaches, place, _range("length", len(value), low, high))
        return {
            key(name, place, breaches): item(each, (place, name), breaches)
            for name, each in value.items()
            if each is not None
        }

    return check


def _string(shape: Members) -> _Check:
    low, high, choices = shape.get("min", 0), shape.get("max", 2**63), shape.get("enum")
    fits = compile_pattern(shape["pattern"]).fullmatch if "pattern" in shape else None

    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        if type(value) is not str:
            raise _wrong_type(place, "a string")
        if not low <= len(value) <= high:
            rule = _range("length", len(value), low, high)
        elif fits is not None and not fits(value):
            rule = f"satisfy regular expression pattern: {shape['pattern']}"
        elif choices is not None and value not in choices:
            rule = f"satisfy enum value set: [{', '.join(choices)}]"
        else:
            return value
        _note(breaches, place, rule, "" if shape.get("sensitive") else f"'{shorten(value, 300)}' ")
        return value

    return check


def _in_upper_case(inner: _Check) -> _Check:
    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        return inner(value.upper() if type(value) is str else value, place, breaches)

    return check


def _number(kind: str, types: tuple[type, ...], low: int, high: int) -> _Check:
    def check(value: Any, place: _Place, breaches: list[str]) -> Any:
        if type(value) not in types:
            raise _wrong_type(place, kind)
        if not low <= value <= high:
            _note(breaches, place, _range("value", value, low, high), f"'{value}' ")
        return value

    return check


def _range(measure: str, found: float, low: int, high: int) -> str:
    side, bound = ("greater", low) if found < low else ("less", high)
    return f"have {measure} {side} than or equal to {bound}"


def _note(breaches: list[str], place: _Place, rule: str, shown: str = "") -> None:
    breaches.append(
        f"Value {shown}at '{_spell(place)}' failed to satisfy constraint: Member must {rule}"
    )
    if len(breaches) == MAX_BREACHES:
        raise _refusal(breaches)


def _refusal(breaches: list[str]) -> ApiError:
    count = f"{len(breaches)} validation error{'s' if len(breaches) > 1 else ''}"
    return invalid(f"{count} detected: {'; '.join(breaches)}")


def _wrong_type(place: _Place, wanted: str) -> ApiError:
    where = f"The value at '{_spell(place)}'" if place else "The request"
    return unreadable(f"{where} must be {wanted}.")


def _spell(place: _Place) -> str:
    """As AWS does: `targets.1.member.retryPolicy`."""
    steps = []
    while place is not None:
        place, step = place
        steps.append(f"{step}.member" if isinstance(step, int) else step[:1].lower() + step[1:80])
    return ".".join(reversed(steps))
