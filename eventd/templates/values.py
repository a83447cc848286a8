"""A template's values as the types that are wanted. Like CloudFormation, it takes "5" for 5."""

import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from difflib import SequenceMatcher
from typing import Any

from eventd.config.values import suggestion
from eventd.core.units import shorten
from eventd.templates.document import Map, to_json
from eventd.templates.errors import Mistake

Warn = Callable[[str], None]

_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_HOLDS_JSON = ("Pattern", "Policy", "Input", "InputTemplate")
_OTHER_NAMES = {"TagList": "Tags", "PlacementStrategies": "PlacementStrategy"}  # In ECS targets.


def as_text(value: Any, name: str, line: int | None) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, dict | list) and name.endswith(_HOLDS_JSON):
        return to_json(value)
    raise Mistake(f"{name} must be text", line)


def as_number(value: Any, name: str, line: int | None) -> int:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}(\.0*)?", value.strip()):
        return int(value.partition(".")[0])
    raise Mistake(f"{name} must be a whole number", line)


def as_flag(value: Any, name: str, line: int | None) -> bool:
    if isinstance(value, str) and value.lower() in _FLAGS:
        return _FLAGS[value.lower()]
    raise Mistake(f"{name} must be true or false", line)


def as_list(value: Any, name: str, line: int | None) -> list[Any]:
    if isinstance(value, list):
        return value
    raise Mistake(f"{name} must be a list", line)


def as_map(value: Any, name: str, line: int | None) -> Map:
    if isinstance(value, Map):
        return value
    raise Mistake(f"{name} must be a map of keys and values", line)


def text_in(given: Map, key: str, default: str | None = None) -> str:
    """With no default, it is required."""
    if given.get(key) is not None:
        return as_text(given[key], key, given.line_of(key))
    if default is None:
        raise Mistake(f"{key} is required", given.line)
    return default


def number_in(given: Map, key: str, default: int, low: int, high: int) -> int:
    if given.get(key) is None:
        return default
    if not low <= (number := as_number(given[key], key, given.line_of(key))) <= high:
        raise Mistake(f"{key} must be from {low:,} to {high:,}", given.line_of(key))
    return number


def list_in(given: Map, key: str) -> list[Any]:
    return [] if given.get(key) is None else as_list(given[key], key, given.line_of(key))


def check_keys(given: Map, known: Collection[str], warn: Warn) -> None:
    """A key that is nearly a known one is a slip. Any other may be newer than eventd."""
    for key in given:
        if key not in known:
            like = [each for each in known if abs(len(each) - len(key)) <= 2]
            if hint := suggestion(key, [each for each in like if _is_slip(key, each)]):
                raise Mistake(f"there is no property {shorten(key)}{hint}", given.line_of(key))
            warn(f"the property {shorten(key)} is unknown, and ignored")


def _is_slip(one: str, other: str) -> bool:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio() >= 0.85


def to_shape(shapes: dict[str, Any], shape_name: str, given: Map, warn: Warn) -> dict[str, Any]:
    """Properties as a request, by the types in botocore's model."""

    def convert(value: Any, shape: dict[str, Any], name: str, line: int) -> Any:
        match shape["type"]:
            case "structure":
                return structure(as_map(value, name, line), shape["members"])
            case "list":
                item = shapes[shape["member"]["shape"]]
                return [convert(each, item, name, line) for each in as_list(value, name, line)]
            case "map":
                item, members = shapes[shape["value"]["shape"]], as_map(value, name, line)
                return {
                    str(key): convert(each, item, key, members.line_of(key))
                    for key, each in members.items()
                    if each is not None
                }
            case "integer" | "long":
                return as_number(value, name, line)
            case "boolean":
                return as_flag(value, name, line)
            case "timestamp":
                return _as_seconds(as_text(value, name, line), name, line)
        return as_text(value, name, line)

    def structure(given: Map, members: dict[str, Any]) -> dict[str, Any]:
        # The API spells some members of ECS targets in camel case, and templates never do.
        camel = {name.lower(): name for name in members if name[0].islower()}
        names = {
            key: key if key in members else camel.get(key.lower(), _OTHER_NAMES.get(key, key))
            for key in given
        }
        unknown = [key for key, name in names.items() if name not in members]
        check_keys(Map(given.line).take(given, *unknown), members, warn)
        return {
            str(name): convert(given[key], shapes[members[name]["shape"]], key, given.line_of(key))
            for key, name in names.items()
            if name in members and given[key] is not None
        }

    return structure(given, shapes[shape_name]["members"])


def _as_seconds(text: str, name: str, line: int) -> float:
    try:
        time = datetime.fromisoformat(text)
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise Mistake(f"{name} must be a time such as 2030-01-31T09:00:00Z", line) from None
