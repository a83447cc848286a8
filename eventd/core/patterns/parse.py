"""Turns a pattern's text or dict into clauses, within stated limits."""

import json  # Only this parser shows repeated keys.
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import chain, product
from typing import Any, NamedTuple

import msgspec

from eventd.core.characters import hidden_cause
from eventd.core.patterns.effort import CHUNK_VALUES, Work, finish
from eventd.core.patterns.model import (
    AnythingBut,
    Clause,
    Condition,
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
MAX_PLAIN_CHARS = 4096  # A text this short has too few fields and values to pass a limit.
MAX_KEPT_LIST_BYTES = 256

PatternSource = Pattern | Mapping[str, Any] | str | bytes

_EXAMPLE = '{"source": ["shop"]}'
_TOO_LARGE = f"the pattern is over the limit of {MAX_PATTERN_BYTES:,} bytes; split it into rules"
_TOO_DEEP = f"the pattern is nested over the limit of {MAX_DEPTH} levels"
_TOO_MANY_VALUES = (
    f"the pattern is over the limit of {MAX_VALUES:,} values, counted in every $or combination; "
    "split it into rules"
)

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


class _Expansion(NamedTuple):
    """A part of a pattern, multiplied out, with totals that would be slow to count again."""

    clauses: list[Clause]
    values: int
    paths: set[Path]


def parse_pattern(pattern: PatternSource) -> Pattern:
    """Validate a dict or JSON text. Raises PatternError, and nothing else, for a bad one."""
    return finish(parse_in_steps(pattern))


def parse_in_steps(pattern: PatternSource) -> Work[Pattern]:
    if isinstance(pattern, Pattern):
        return pattern
    if isinstance(pattern, str) and (plain := parse_plain(pattern)):
        yield 2 * len(pattern)
        return plain
    if isinstance(pattern, str | bytes):
        root = load_json(pattern)
        yield len(pattern) // 4
    else:
        root = dict(pattern) if isinstance(pattern, Mapping) else pattern
        yield from _check_size(root)
    if not isinstance(root, dict):
        raise PatternError(f"a pattern is a JSON object, such as {_EXAMPLE}, not {show(root)}")
    expansion = yield from _parse_object((), root, or_depth=0)
    return Pattern(tuple(expansion.clauses))


def parse_plain(text: str) -> Pattern | None:
    """`parse_pattern`, if the text is *plain*: short, valid, with no `$or` and no repeated key."""
    if len(text) > MAX_PLAIN_CHARS or '"$or"' in text or "\\u003" in text:
        return None
    conditions: dict[Path, Condition] = {}
    try:
        root = _decode(text)
        # Decoding drops a repeated key, and its colon with it. Only \u003a could make up for that.
        if _encode(root).count(b":") == text.count(":") and _read_plain((), root, conditions):
            return Pattern((tuple(conditions.values()),))
    except (ValueError, InvalidOperation, RecursionError):
        pass  # The full parser says what is wrong.
    return None


def load_json(source: str | bytes) -> Any:
    if len(source) > MAX_PATTERN_BYTES:
        raise PatternError(_TOO_LARGE)
    try:
        data = source.encode() if isinstance(source, str) else source
        if len(data) > MAX_PATTERN_BYTES:
            raise PatternError(_TOO_LARGE)
        return _DECODER.decode(data.decode("utf-8-sig"))
    except UnicodeError as error:
        raise PatternError(f"the pattern is not valid UTF-8: {error}") from None
    except json.JSONDecodeError as error:
        cause = hidden_cause(error.doc, error.pos)
        raise PatternError(f"the pattern is not JSON like {_EXAMPLE}: {error}{cause}") from None
    except InvalidOperation:
        raise PatternError("a number in the pattern is beyond the range of a double") from None
    except RecursionError:
        raise PatternError(_TOO_DEEP) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else JsonObject(pairs)


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 20 else Decimal(digits)  # `int` refuses the longest.


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Decimal, parse_int=_integer)


def _check_size(root: object) -> Work[None]:
    """Refuse a dict whose JSON would be too long, or endless, without writing it out."""
    size, count = 0, 0
    pending = [root]
    for number, value in enumerate(pending, 1):
        if not number % CHUNK_VALUES:
            yield 2 * CHUNK_VALUES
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


def _read_plain(path: Path, node: object, conditions: dict[Path, Condition]) -> bool:
    """A quicker `_parse_object`, which gives up on a pattern that is not plain."""
    if type(node) is not dict or not node or "$or" in node:
        return False
    for key, value in node.items():
        if type(value) is list:
            text = _encode(value)
            read = _kept_condition if len(text) <= MAX_KEPT_LIST_BYTES else _plain_condition
            condition = read(path, key, text)
            if condition.path in conditions:
                return False
            conditions[condition.path] = condition
        elif not _read_plain(_extend_plain(path, key), value, conditions):
            return False
    return True


@lru_cache(maxsize=1024)
def _extend_plain(path: Path, key: str) -> Path:
    return _extend(path, key, or_depth=0)


def _plain_condition(parent: Path, key: str, text: bytes) -> Condition:
    path, items = _extend_plain(parent, key), _decode(text)
    if set(map(type, items)) == {str}:
        return Condition(path, frozenset(items), (), or_absent=False)
    return finish(parse_condition(path, items))


# Rules that are written together have many conditions in common.
_kept_condition = lru_cache(maxsize=1024)(_plain_condition)


def _parse_object(path: Path, node: dict[Any, Any], or_depth: int) -> Work[_Expansion]:
    if not node:
        raise invalid(path, f"an empty object is not allowed; name a field, as in {_EXAMPLE}")
    factors: list[_Expansion] = []
    combinations, values = 1, 0
    for key, value in node.pairs if isinstance(node, JsonObject) else node.items():
        if key == "$or":
            factor = yield from _parse_or(path, value, or_depth + 1)
        elif isinstance(value, dict):
            factor = yield from _parse_object(_extend(path, key, or_depth), value, or_depth)
        else:
            factor = yield from _parse_list(_extend(path, key, or_depth), value)
        factors.append(factor)
        values = values * len(factor.clauses) + factor.values * combinations
        combinations *= len(factor.clauses)
        _check_expansion(path, combinations, values)
    return factors[0] if len(factors) == 1 else (yield from _multiply(path, factors, values))


def _multiply(path: Path, factors: list[_Expansion], values: int) -> Work[_Expansion]:
    paths: set[Path] = set()
    mentions = 0
    choices: list[list[Clause]] = []
    plain: list[Condition] = []  # Neighbours outside any `$or` are joined once, not in each clause.
    for factor in factors:
        paths |= factor.paths
        mentions += len(factor.paths)
        if len(factor.clauses) == 1:
            plain += factor.clauses[0]
        else:
            choices += [tuple(plain)], factor.clauses
            plain = []
    choices.append([tuple(plain)])
    yield mentions
    clauses = []
    weights: dict[Condition, int] = {}
    for parts in product(*choices):
        clause = sum(parts, ())
        if mentions > len(paths):
            clause, dropped = _last_mentions(clause)
            for condition in dropped:
                if condition not in weights:
                    weights[condition] = _weight(condition) + condition.or_absent
                values -= weights[condition]
            yield 2 * len(clause)
        if len(clause) > MAX_FIELDS:
            raise invalid(path, f"the pattern is over the limit of {MAX_FIELDS:,} fields")
        clauses.append(clause)
    yield 10 * len(clauses)
    return _Expansion(clauses, values, paths)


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


def _parse_list(path: Path, value: object) -> Work[_Expansion]:
    if not isinstance(value, list):
        raise invalid(path, f"values go in a list; write [{show(value)}], not {show(value)}")
    if len(value) > MAX_VALUES:
        raise invalid(path, _TOO_MANY_VALUES)
    condition = yield from parse_condition(path, value)
    return _Expansion([(condition,)], _weight(condition) + condition.or_absent, {path})


def _parse_or(path: Path, branches: object, or_depth: int) -> Work[_Expansion]:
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
    paths: set[Path] = set()
    values = 0
    for branch in branches:
        added = yield from _parse_object(path, branch, or_depth)
        clauses += added.clauses
        paths |= added.paths
        values += added.values
        _check_expansion(path, len(clauses), values)
        yield len(added.paths)
    return _Expansion(clauses, values, paths)


def _last_mentions(clause: Clause) -> tuple[Clause, list[Condition]]:
    """Of two conditions on one path, the later wins. This gives the winners and the losers."""
    by_path: dict[Path, Condition] = {}
    dropped = []
    for condition in clause:
        if condition.path in by_path:
            dropped.append(by_path[condition.path])
        by_path[condition.path] = condition
    return tuple(by_path.values()), dropped


def _weight(part: Condition | AnythingBut) -> int:
    weight = len(part.values) + len(part.operators)
    for operator in part.operators:
        if type(operator) is AnythingBut:
            weight += _weight(operator) - 1
        elif type(operator) is Wildcard:
            weight += len(operator.middles)
    return weight


def _check_expansion(path: Path, combinations: int, values: int) -> None:
    if combinations > MAX_COMBINATIONS:
        raise invalid(
            (*path, "$or"),
            f"over the limit of {MAX_COMBINATIONS:,} $or combinations; "
            "list one field's alternatives together, or split the pattern into rules",
        )
    if values > MAX_VALUES:
        raise invalid(path, _TOO_MANY_VALUES)
