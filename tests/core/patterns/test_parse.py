"""Parsing gives a pattern or a PatternError that helps, within stated limits."""

import json
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.patterns import PatternError, RuleSet, first_miss, matches, parse_pattern


def refusal(pattern):
    with pytest.raises(PatternError) as caught:
        parse_pattern(pattern)
    return str(caught.value)


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("on", 'values go in a list; write ["on"], not "on"'),
        ([], 'give a value, as in ["on"]'),
        ({}, "name a field"),
        ([["on"]], 'write ["on"], not [["on"]]'),
        ([{"Prefix": "a"}], 'write "prefix", not "Prefix"'),
        ([{"sku": ["a"]}], 'drop the list and write {"sku": [...]}'),
        ([{"prefix": "a", "suffix": "z"}], "an operator is an object with one key"),
        ([{"prefix": ["a"]}], 'write {"prefix": "text"}'),
        ([{"exists": "true"}], "true or false, without quotes"),
        ([{"wildcard": "a**"}], "write * once"),
        ([{"wildcard": "a\\b"}], "double it"),
        ([{"numeric": [">", "5"]}], 'write [">", 0]'),
        ([{"numeric": [">=", 5, "<=", 5]}], "put the bottom below the top"),
        ([{"numeric": [">", 2**53 + 1]}], "write 9007199254740992.0"),
        ([{"cidr": "10.0.0.1"}], 'write "10.0.0.0/24"'),
        ([{"cidr": "10.0.0.1/32"}], 'write ["10.0.0.1"] instead'),
        ([{"anything-but": ["a", 1]}], "(not both)"),
        ([{"anything-but": {"prefix": ""}}], "give some text"),
        ([{"anything-but": {"exists": True}}], "use prefix, suffix"),
        ([float("nan")], "not a finite number"),
        ([10**5000], "not a finite number"),
        (["\ud800"], "write whole characters"),
        ([date(2026, 1, 1)], "write it as a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_path_and_shows_the_fix(value, fix):
    message = refusal({"detail": {"state": value}})
    assert message.startswith("detail.state: ")
    assert fix in message


def test_bad_json_is_placed_by_line_and_column():
    assert "line 2 column 8" in refusal('{\n  "a": on}')


def test_text_as_people_save_it_is_the_same_pattern():
    saved = '\ufeff\r\n{\r\n  "a": [1.0, "é"]\r\n}\r\n'
    assert parse_pattern(saved) == parse_pattern(saved.encode()) == parse_pattern({"a": ["é", 1]})


def test_a_pattern_is_immutable_and_detached_from_its_source():
    source = {"a": [1]}
    pattern = parse_pattern(source)
    source["a"].append(2)
    assert not matches(pattern, {"a": 2})
    with pytest.raises(AttributeError):
        pattern.clauses = ()


def nested(depth, wrap=lambda inner: {"a": inner}, inner=None):
    value = inner or [1]
    for _ in range(depth):
        value = wrap(value)
    return value


def ors(*counts):
    return {f"f{i}": {"$or": [{"v": [n]} for n in range(count)]} for i, count in enumerate(counts)}


def or_in_or(depth):
    return nested(depth, lambda inner: {"$or": [{"b": [1]}, inner]}, {"a": [1]})


@pytest.mark.parametrize(
    ("make", "most", "named"),
    [
        (lambda n: '{"a":["' + "x" * (n - 10) + '"]}', 2**20, "1,048,576 bytes"),
        (nested, 100, "100 levels"),
        (lambda n: {".".join("a" * n): [1]}, 100, "100 levels"),
        (or_in_or, 100, "100 levels"),
        (lambda n: {"a" * n: [1]}, 4096, "4,096 characters"),
        (ors, 1000, "1,000 $or combinations"),
        (lambda n: ors(10, 10, n), 10, "1,000 $or combinations"),
        (lambda n: {f"f{i}": [1] for i in range(n)}, 1000, "1,000 fields"),
        (lambda n: ors(100) | {"a": list(range(n))}, 999, "100,000 values"),
    ],
)
def test_a_limit_admits_its_figure_and_refuses_one_more(make, most, named):
    rules = RuleSet()
    rules.add("largest", make(most))
    assert rules.match({"other": 1}) == []
    assert named in refusal(make(most + 1))


def test_patterns_that_would_never_finish_are_refused():
    circular = {}
    circular["a"] = circular
    doubling = nested(80, lambda inner: {"a": inner, "b": inner})
    for pattern in (circular, doubling, ors(*[2] * 200), nested(5000), '{"a":' * 100_000):
        assert "over the limit" in refusal(pattern)
    assert "1,048,576 bytes" in refusal({"a": ["x" * 2**20]})


WORDS = st.sampled_from(
    "$or prefix suffix equals-ignore-case wildcard anything-but numeric cidr exists exactly "  # noqa: SIM905
    "= < <= > >= a a.b * \\ ** 10.0.0.0/8 ::/0 1.2.3.4/٣ \ud800 \x1b[2J".split()
)
ODD = st.sampled_from(
    [10**400, -(10**4000), 5e-324, Decimal("sNaN"), Decimal("1e999"), b"x", (1,), {1}, 1j, object]
)
SCALARS = (
    WORDS | ODD | st.text(max_size=4) | st.floats() | st.integers() | st.booleans() | st.none()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(WORDS | st.sampled_from([1, None, (1,)]), inner, max_size=2)
    ),
    max_leaves=6,
)
NEAR_PATTERNS = st.builds(lambda key, name, value: {key: [{name: value}]}, WORDS, WORDS, VALUES)


def parse_or_refuse(source):
    try:
        pattern = parse_pattern(source)
    except PatternError as error:
        message = str(error)
    else:
        miss = first_miss(pattern, {"a": "x"})
        message = miss.reason if miss else ""
    assert message.isprintable()
    assert len(message) < 1000


@settings(derandomize=True, deadline=None, max_examples=300)
@given(VALUES | NEAR_PATTERNS)
def test_any_python_value_gives_a_pattern_or_a_short_printable_refusal(value):
    parse_or_refuse(value)


@pytest.mark.parametrize("name", ["exactly", "prefix", "anything-but", "numeric", "cidr", "exists"])
def test_any_number_anywhere_gives_a_pattern_or_a_refusal(name):
    for number in ("NaN", "-Infinity", "1e999", "1e-999999999", "1e" + "9" * 30, "9" * 100_000):
        for argument in (number, f"[{number}]", f'[">", {number}]', f"[{number}, {number}]"):
            parse_or_refuse(f'{{"a": [{{"{name}": {argument}}}]}}')
        parse_or_refuse(f'{{"a": [{number}]}}')


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 120), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_text_gives_a_pattern_or_a_refusal(start, length, filler):
    text = json.dumps(
        {"$or": [{"a": [{"numeric": [">", 1.5, "<", 9]}]}, {"b": [{"cidr": "::/8"}, "é", None]}]}
    ).encode()
    parse_or_refuse(text[:start] + filler + text[start + length :])
