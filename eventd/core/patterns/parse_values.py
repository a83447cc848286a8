"""Reads one field's list: its exact values and its operators."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from itertools import chain
from sys import float_info
from typing import Any

from eventd.core.patterns.effort import Result, Work, finish
from eventd.core.patterns.model import (
    AnythingBut,
    Cidr,
    Condition,
    Equals,
    Exists,
    IgnoreCase,
    Numeric,
    Operator,
    Path,
    PatternError,
    Prefix,
    Suffix,
    Wildcard,
    address_number,
    exact_key,
)
from eventd.core.patterns.wording import invalid, show

CHUNK_ITEMS = 256  # Of one list, read between two reports of work.
ITEM_WORK = 30

_WILDCARD_TOKEN = re.compile(r"[^*\\]+|\*+|\\.?", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST = int(float_info.max)
_LARGEST_DECIMAL = Decimal(_LARGEST)  # Or each comparison would convert all 309 digits.
_NUMBER = int | float | Decimal
_NO_VALUES: frozenset[Any] = frozenset()  # Each empty set would take 216 bytes.
_MASK = re.compile("[0-9]{1,3}")


class JsonObject(dict[str, Any]):
    """An object that remembers every member in the order written, repeated keys included."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def parse_condition(path: Path, items: list[Any]) -> Work[Condition]:
    values: list[Any] = []
    operators: list[Operator] = []
    or_absent = False
    try:
        _check_unicode("".join(path))
        if not items:
            raise PatternError('an empty list matches nothing; give a value, as in ["on"]')
        for number, item in enumerate(items, 1):
            if not number % CHUNK_ITEMS:
                yield ITEM_WORK * CHUNK_ITEMS
            if not isinstance(item, dict):
                values += _exact_keys(item)
                continue
            name, argument = _only_member(item)
            if name == "exists" and argument is False:
                or_absent = True
            elif name == "exactly":
                values.append(_string(name, argument))
            elif name == "anything-but":
                operators.append((yield from _anything_but(argument)))
            else:
                operators.append(_operator(name, argument))
    except PatternError as error:
        raise invalid(path, str(error)) from None
    yield ITEM_WORK * (1 + len(items) % CHUNK_ITEMS)
    distinct = dict.fromkeys(operators) if len(operators) > 1 else operators
    return Condition(path, frozenset(values) or _NO_VALUES, tuple(distinct), or_absent)


def _exact_keys(value: object) -> list[Any]:
    if (type(value) is str and value.isascii()) or (type(value) is int and abs(value) < 2**63):
        return [value]
    if isinstance(value, str):
        return [_string("a value", value)]
    if value is None or isinstance(value, bool):
        return [exact_key(value)]
    if isinstance(value, list):
        raise PatternError(f"lists cannot be nested; write {show(value)}, not {show([value])}")
    if not isinstance(value, int | float | Decimal):
        raise PatternError(f"{show(value)} is not a JSON value; write it as a string")
    double = _double(value)
    if isinstance(value, float):
        return [double]
    if isinstance(value, Decimal) and value != value.to_integral_value():
        return [double]
    # An integer keeps every digit, but past 64 bits an event's parser may have rounded it.
    whole = int(value)
    return [whole] if -(2**63) <= whole < 2**64 else [whole, double]


def _double(number: int | float | Decimal) -> float:
    if isinstance(number, Decimal):
        is_double = not number.is_nan() and number.copy_abs() <= _LARGEST_DECIMAL
    else:
        is_double = abs(number) <= _LARGEST  # Also false for NaN.
    if not is_double:
        raise PatternError(f"{show(number)} is not a finite number within the range of a double")
    return float(number)


def _check_unicode(text: str) -> None:
    if not text.isascii() and _SURROGATE.search(text):
        raise PatternError(f"{show(text)} holds half of a surrogate pair; write whole characters")


def _string(name: str, argument: object) -> str:
    if not isinstance(argument, str):
        raise PatternError(
            f'{name} takes one string; write {{"{name}": "text"}}, not {show({name: argument})}'
        )
    _check_unicode(argument)
    return str.__str__(argument)  # The plain text of a subclass, such as an enum's member.


def _only_member(item: dict[Any, Any]) -> tuple[Any, Any]:
    members = item.pairs if isinstance(item, JsonObject) else list(item.items())
    if len(members) != 1:
        raise PatternError(
            "an operator is an object with one key; "
            f'write [{{"prefix": "a"}}, {{"suffix": "z"}}] for either, not {show(item)}'
        )
    return members[0]


def _operator(name: object, argument: object) -> Operator:
    if name in _PARSERS:
        return _PARSERS[name](argument)
    if isinstance(name, str) and name.lower() in _PARSERS:
        raise PatternError(f'operators are lower case; write "{name.lower()}", not {show(name)}')
    raise PatternError(
        f"{show(name)} is not an operator; use one of {', '.join(map(str, _PARSERS))}, "
        f"or for a field inside an array drop the list and write {{{show(name)}: [...]}}"
    )


def _affix(name: str, kind: type[Prefix | Suffix], argument: object) -> Operator:
    if not isinstance(argument, dict) or list(argument) != ["equals-ignore-case"]:
        return kind(_string(name, argument))
    text = _string(*_only_member(argument))
    return IgnoreCase(kind(text.casefold()), text)


def _equals_ignore_case(argument: object) -> Operator:
    text = _string("equals-ignore-case", argument)
    return IgnoreCase(Equals(text.casefold()), text)


def _wildcard(argument: object) -> Operator:
    text = _string("wildcard", argument)
    pieces: list[list[str]] = [[]]
    for token in _WILDCARD_TOKEN.findall(text):
        if token == "*":
            pieces.append([])
        elif token[0] == "*":
            raise PatternError(f"wildcard {show(text)} has stars in a row; write * once")
        elif token in (r"\*", r"\\"):
            pieces[-1].append(token[1])
        elif token[0] == "\\":
            raise PatternError(
                f"in wildcard {show(text)} a backslash escapes only * or itself; double it"
            )
        else:
            pieces[-1].append(token)
    head, *rest = map("".join, pieces)
    return Wildcard(head, tuple(rest[:-1]), rest[-1] if rest else None, text)


def _numeric(argument: object) -> Operator:
    terms: list[Any] = [None, None]
    if isinstance(argument, list) and len(argument) in (2, 4):
        terms = argument
    signs, numbers = terms[::2], terms[1::2]
    allowed = [("=", "<", "<=", ">", ">=")] if len(signs) == 1 else [(">", ">="), ("<", "<=")]
    if not (all(map(tuple.__contains__, allowed, signs)) and all(map(_is_number, numbers))):
        raise PatternError(
            "numeric takes one comparison (=, <, <=, >, >=) or a bottom and then a top; "
            f'write [">", 0] or [">", 0, "<=", 5], not {show(argument)}'
        )
    bounds = [_bound(number) for number in numbers]
    written = " and ".join(f"{sign} {show(n)}" for sign, n in zip(signs, numbers, strict=True))
    if len(bounds) == 2 and bounds[0] >= bounds[1]:
        raise PatternError(f'in numeric {written}, put the bottom below the top, or use "="')
    low, high = -math.inf, math.inf
    for sign, bound in zip(signs, bounds, strict=True):
        if sign in ("=", ">=", ">"):
            low = math.nextafter(bound, math.inf) if sign == ">" else bound
        if sign in ("=", "<=", "<"):
            high = math.nextafter(bound, -math.inf) if sign == "<" else bound
    return Numeric(low, high, written)


def _is_number(value: object) -> bool:
    return isinstance(value, _NUMBER) and not isinstance(value, bool)


def _bound(number: int | float | Decimal) -> float:
    if type(number) is int and abs(number) <= 2**53:
        return float(number)
    double = _double(number)
    if not isinstance(number, float) and Decimal(repr(double)) != number:
        raise PatternError(f"numeric compares doubles; write {double!r}, not {show(number)}")
    return double


def _cidr(argument: object) -> Operator:
    text = _string("cidr", argument)
    host, _, mask = text.partition("/")
    address, width = address_number(host), 128 if ":" in host else 32
    if address is None or not _MASK.fullmatch(mask) or int(mask) > width:
        raise PatternError(
            f'cidr takes an address and a mask; write "10.0.0.0/24" or "2001:db8::/32", '
            f"not {show(text)}"
        )
    host_bits = width - int(mask)
    if not host_bits:
        raise PatternError(f"cidr cannot name one address; write [{show(host)}] instead")
    return Cidr(host_bits, address >> host_bits, text)


def _exists(argument: object) -> Operator:
    if argument is not True:
        raise PatternError(f"exists takes true or false, without quotes, not {show(argument)}")
    return Exists()


def _anything_but(argument: object) -> Work[Operator]:
    if isinstance(argument, dict):
        return (yield from _anything_but_operator(*_only_member(argument)))
    items = argument if isinstance(argument, list) else [argument]
    if not (items and (all(isinstance(i, str) for i in items) or all(map(_is_number, items)))):
        raise PatternError(
            "anything-but takes strings, numbers (not both) or one operator; "
            f'write "a", ["a", "b"], [1, 2] or {{"prefix": "a"}}, not {show(argument)}'
        )
    keys = yield from _parse_each(_exact_keys, items)
    return AnythingBut(values=frozenset(chain.from_iterable(keys)))


def _anything_but_operator(name: Any, argument: object) -> Work[Operator]:
    if name not in ("prefix", "suffix", "equals-ignore-case", "wildcard"):
        raise PatternError(
            f"inside anything-but use prefix, suffix, equals-ignore-case or wildcard, "
            f"not {show(name)}"
        )
    items = argument if isinstance(argument, list) and argument else [argument]
    texts = dict.fromkeys(_string(name, item) for item in items)
    if name in ("prefix", "suffix") and "" in texts:
        raise PatternError(f"an empty {name} in anything-but excludes every string; give some text")
    return AnythingBut(operators=tuple((yield from _parse_each(_PARSERS[name], list(texts)))))


def _parse_each(parse: Callable[[Any], Result], items: list[Any]) -> Work[list[Result]]:
    parsed: list[Result] = []
    for start in range(0, len(items), CHUNK_ITEMS):
        some = items[start : start + CHUNK_ITEMS]
        parsed += map(parse, some)
        yield ITEM_WORK * len(some)
    return parsed


_PARSERS: dict[object, Callable[[object], Operator]] = {
    "prefix": lambda argument: _affix("prefix", Prefix, argument),
    "suffix": lambda argument: _affix("suffix", Suffix, argument),
    "equals-ignore-case": _equals_ignore_case,
    "wildcard": _wildcard,
    "anything-but": lambda argument: finish(_anything_but(argument)),
    "numeric": _numeric,
    "cidr": _cidr,
    "exists": _exists,
}
OPERATOR_NAMES = frozenset({*_PARSERS, "exactly", "=", "<", "<=", ">", ">="})
