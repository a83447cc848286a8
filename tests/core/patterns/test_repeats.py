import json

import pytest

from eventd.core.patterns import matches, parse_pattern, pattern_warnings


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ('{"detail": {"tags": ["red"], "tags": ["large"]}}', "detail.tags"),
        ('{"detail.state": ["paid"], "detail": {"state": ["sent"]}}', "detail.state"),
        ('{"a": {"b.c": [1]}, "a.b": {"c": [2]}, "a.b.c": [3]}', "a.b.c"),
        ('{"a": {"b": [1]}, "a": {"b": [2]}}', "a.b"),
        ('{"a": [1], "$or": [{"a": [2]}, {"b": [3]}]}', "a"),
        ('{"d": {"$or": [{"a": [1], "\\u0061": [2]}, {"b": [3]}]}}', "d.a"),
    ],
)
def test_a_path_tested_twice_is_named_once(text, path):
    parse_pattern(text)
    (warning,) = pattern_warnings(text)
    assert warning.startswith(f"{path} is given more than once, and only the last counts")


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ('{"d": {"a": [1]}, "d": {"b": [2]}}', "d"),
        ('{"d": {"$or": [{"a": [1]}, {"x": [1]}], "$or": [{"b": [2]}, {"y": [2]}]}}', "d.$or"),
    ],
)
def test_a_key_that_holds_different_fields_each_time_says_that_both_count(text, path):
    (warning,) = pattern_warnings(text)
    assert warning.startswith(f"{path} is given more than once, and both count here")
    assert matches(parse_pattern(text), {"d": {"a": 1, "b": 2}})
    assert not matches(parse_pattern(text), {"d": {"b": 2}})


@pytest.mark.parametrize(
    "text",
    [
        '{"$or": [{"a": [1]}, {"a": [2]}]}',
        '{"a.b": [1], "a": {"c": [2]}, "b": [{"prefix": "x"}, {"prefix": "y"}]}',
    ],
)
def test_an_ordinary_pattern_draws_none(text):
    assert pattern_warnings(text) == []


def test_a_thousand_repeats_are_cut_short():
    fields = json.dumps({f"k{number}": [1] for number in range(1000)})[1:-1]
    warnings = pattern_warnings(f"{{{fields}, {fields}}}")
    assert warnings[10:] == ["990 more keys are given more than once"]
