"""Turns a pattern's text or dict into clauses, within stated limits."""

import json
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from itertools import chain, product
from typing import Any

from eventd.core.patterns.model import (
    AnythingBut,
    Clause,
    Condition,
    Operator,
    Path,
    Pattern,
    PatternError,
    Wildcard,
)
from eventd.core.patterns.parse_values import OPERATOR_NAMES, JsonObject, parse_condition
from eventd.core.patterns.wording import invalid, show

MAX_PATTERN_BYTES = 1024 * 1024
MAX_DEPTH = 100  # Of a path's keys, and separately of `$or` within `$or`.
MAX_PATH_CHARS = 4096
MAX_COMBINATIONS = 1000
MAX_FIELDS = 1000  # In one combination.
MAX_VALUES = 100_000  # A field counts once more for each further combination it is in.

PatternSource = Pattern | Mapping[str, Any] | str | bytes

_EXAMPLE = '{"source": ["shop"]}'
_TOO_LARGE = f"the pattern is over the limit of {MAX_PATTERN_BYTES:,} bytes; split it into rules"
_TOO_DEEP = f"the pattern is nested over the limit of {MAX_DEPTH} levels"
_TOO_MANY_VALUES = (
    f"the pattern is over the limit of {MAX_VALUES:,} values, counted in every $or combination; "
    "split it into rules"
)


def parse_pattern(pattern: PatternSource) -> Pattern:
    """Validate a dict or JSON text. Raises PatternError, and nothing else, for a bad one."""
    if isinstance(pattern, Pattern):
        return pattern
    if isinstance(pattern, str | bytes):
        root = _load(pattern)
    else:
        root = dict(pattern) if isinstance(pattern, Mapping) else pattern
        _check_size(root)
    if not isinstance(root, dict):
        raise PatternError(f"a pattern is a JSON object, such as {_EXAMPLE}, not {show(root)}")
    clauses = _parse_object((), root, or_depth=0)
    return Pattern(tuple(clauses))


def _load(source: str | bytes) -> Any:
    if len(source) > MAX_PATTERN_BYTES:
        raise PatternError(_TOO_LARGE)
    try:
        data = source.encode() if isinstance(source, str) else source
        if len(data) > MAX_PATTERN_BYTES:
            raise PatternError(_TOO_LARGE)
        # Not orjson: repeated keys and the digits as written both matter here.
        return _DECODER.decode(data.decode("utf-8-sig"))
    except UnicodeError as error:
        raise PatternError(f"the pattern is not valid UTF-8: {error}") from None
    except json.JSONDecodeError as error:
        raise PatternError(f"the pattern is not JSON like {_EXAMPLE}: {error}") from None
    except InvalidOperation:
        raise PatternError("a number in the pattern is beyond the range of a double") from None
    except RecursionError:
        raise PatternError(_TOO_DEEP) from None


_DECODER = json.JSONDecoder(object_pairs_hook=JsonObject, parse_float=Decimal, parse_int=Decimal)


def _check_size(root: object) -> None:
    """Refuse a dict whose JSON would be too long, or endless, without writing it out."""
    size, count = 0, 0
    pending = [root]
    for value in pending:
        if isinstance(value, str):
            size += 2 + (len(value) if value.isascii() else len(value.encode(errors="replace")))
        elif isinstance(value, dict | list):
            count += len(value)
            size += 1 + len(value)
            if count > 4 * MAX_VALUES:
                raise PatternError(_TOO_MANY_VALUES)
            pending += chain(value, value.values()) if isinstance(value, dict) else value
        if size > MAX_PATTERN_BYTES:
            raise PatternError(_TOO_LARGE)


def _parse_object(path: Path, node: dict[Any, Any], or_depth: int) -> list[Clause]:
    if not node:
        raise invalid(path, f"an empty object is not allowed; name a field, as in {_EXAMPLE}")
    factors: list[list[Clause]] = []
    combinations, values = 1, 0
    for key, value in node.pairs if isinstance(node, JsonObject) else node.items():
        if key == "$or":
            factor = _parse_or(path, value, or_depth + 1)
        else:
            factor = _parse_field(_extend(path, key, or_depth), value, or_depth)
        factors.append(factor)
        values = values * len(factor) + _count_values(factor) * combinations
        combinations *= len(factor)
        _check_expansion(path, combinations, values)
    if len(factors) == 1:
        return factors[0]
    return [_join(path, parts) for parts in product(*factors)]


def _extend(path: Path, key: object, or_depth: int) -> Path:
    if not isinstance(key, str):
        raise invalid(path, f"a field's name is a string, not {show(key)}; put it in quotes")
    if or_depth and key in OPERATOR_NAMES:
        raise invalid(
            path,
            f'inside $or, "{key}" cannot name a field; write {{"field": [{{"{key}": ...}}]}}',
        )
    path = (*path, *key.split(".", MAX_DEPTH))
    if len(path) > MAX_DEPTH:
        raise invalid(path, _TOO_DEEP)
    if len(".".join(path)) > MAX_PATH_CHARS:
        raise invalid(path, f"the path is over the limit of {MAX_PATH_CHARS:,} characters")
    return path


def _parse_field(path: Path, value: object, or_depth: int) -> list[Clause]:
    if isinstance(value, dict):
        return _parse_object(path, value, or_depth)
    if not isinstance(value, list):
        raise invalid(path, f"values go in a list; write [{show(value)}], not {show(value)}")
    if len(value) > MAX_VALUES:
        raise invalid(path, _TOO_MANY_VALUES)
    return [(parse_condition(path, value),)]


def _parse_or(path: Path, branches: object, or_depth: int) -> list[Clause]:
    if or_depth > MAX_DEPTH:
        raise invalid(path, _TOO_DEEP)
    if not (
        isinstance(branches, list)
        and len(branches) >= 2
        and all(isinstance(branch, dict) and branch for branch in branches)
    ):
        raise invalid(
            (*path, "$or"),
            "$or takes a list of two or more non-empty objects; "
            f'write [{{"a": [1]}}, {{"b": [2]}}], not {show(branches)}',
        )
    clauses: list[Clause] = []
    values = 0
    for branch in branches:
        added = _parse_object(path, branch, or_depth)
        clauses += added
        values += _count_values(added)
        _check_expansion(path, len(clauses), values)
    return clauses


def _join(path: Path, parts: Iterable[Clause]) -> Clause:
    """Of two conditions on one path, the later wins."""
    by_path = {condition.path: condition for part in parts for condition in part}
    if len(by_path) > MAX_FIELDS:
        raise invalid(path, f"the pattern is over the limit of {MAX_FIELDS:,} fields")
    return tuple(by_path.values())


def _count_values(clauses: list[Clause]) -> int:
    return sum(_weight(c) + c.or_absent for clause in clauses for c in clause)


def _weight(part: Condition | Operator) -> int:
    if isinstance(part, Condition | AnythingBut):
        return len(part.values) + sum(map(_weight, part.operators))
    return 1 + len(part.middles) if isinstance(part, Wildcard) else 1


def _check_expansion(path: Path, combinations: int, values: int) -> None:
    if combinations > MAX_COMBINATIONS:
        raise invalid(
            (*path, "$or"),
            f"over the limit of {MAX_COMBINATIONS:,} $or combinations; "
            "list one field's alternatives together, or split the pattern into rules",
        )
    if values > MAX_VALUES:
        raise invalid(path, _TOO_MANY_VALUES)
