"""What each part of the pattern language means, on the plain matcher and on the index."""

import pytest

from eventd.core.patterns import RuleSet, matches, parse_pattern, uses_wildcard

ABSENT = {"exists": False}


def answer(pattern, event):
    alone, crowded = RuleSet(), RuleSet()
    alone.add("rule", pattern)
    for number in range(12):  # Enough copies to be filed in tables, not just checked.
        crowded.add(str(number), pattern)
    expected = matches(parse_pattern(pattern), event)
    assert len(alone.match(event)) == expected
    assert len(crowded.match(event)) == 12 * expected
    return expected


@pytest.mark.parametrize(
    ("item", "accepted", "refused"),
    [
        ("a*", ["a*"], ["ab", "A*"]),
        (1, [1, 1.0], ["1", True, 1.5]),
        (0, [0, -0.0], [False, None, ""]),
        (True, [True], [1, "true"]),
        (None, [None], ["null", 0, False]),
        (2**53 + 1, [2**53 + 1], [2**53]),
        (10**30, [10**30, 1e30], [1e31]),
        ({"exactly": "a"}, ["a"], ["ab"]),
        ({"prefix": "ab"}, ["ab", "abc"], ["a", "Abc", 1]),
        ({"prefix": ""}, ["", "a"], [1, None]),
        ({"suffix": "yz"}, ["yz", "xyz"], ["z", "yzx"]),
        ({"suffix": ""}, ["", "a"], [1]),
        ({"prefix": {"equals-ignore-case": "ÉC"}}, ["école"], ["ecole"]),
        ({"suffix": {"equals-ignore-case": ".PNG"}}, ["a.png"], ["png"]),
        ({"equals-ignore-case": "Привет"}, ["пРИВЕТ"], ["привет!", 1]),
        ({"wildcard": "a*b*c"}, ["abc", "a\nbbc"], ["acb", "abcd", 1]),
        ({"wildcard": "ab*ba"}, ["abba"], ["aba"]),
        ({"wildcard": "*b?*"}, ["b?", "ab?c"], ["bc"]),
        ({"wildcard": r"a\*\\"}, ["a*\\"], ["ab\\", "a*\\b"]),
        ({"anything-but": "a"}, ["b", 1, None, False], ["a"]),
        ({"anything-but": [1, 2]}, [3, "1", True], [1, 2.0]),
        ({"anything-but": {"prefix": ["a", "b"]}}, ["c", 1], ["ax", "bx"]),
        ({"anything-but": {"suffix": "z"}}, ["za", None], ["az"]),
        ({"anything-but": {"equals-ignore-case": ["a"]}}, ["b"], ["A"]),
        ({"anything-but": {"wildcard": "*-x-*"}}, ["x"], ["a-x-b"]),
        ({"numeric": ["=", 5]}, [5, 5.0], [6, "5"]),
        ({"numeric": [">", 0]}, [5e-324, 10**400], [0, True, float("nan")]),
        ({"numeric": ["<=", -1.5]}, [-1.5, -(10**400)], [-1, float("nan")]),
        ({"numeric": [">", 0, "<=", 64]}, [0.5, 64], [0, 64.1, True, 10**400, float("inf")]),
        ({"numeric": [">=", -0.01, "<", 0.01]}, [-0.01, 0], [0.01, 1e308, 10**400]),
        ({"cidr": "10.1.2.3/16"}, ["10.1.0.0"], ["10.2.0.0", "10.1.0", "10.1.0.x", "10.1.", 10]),
        ({"cidr": "10.0.0.16/28"}, ["10.0.0.31"], ["10.0.0.32", "10.0.0.16\0", "\ud800"]),
        ({"cidr": "0.0.0.0/0"}, ["1.2.3.4"], ["::1"]),
        ({"cidr": "2001:db8::/32"}, ["2001:0DB8:0:0:0:0:0:1"], ["2001:db9::", "1.2.3.4"]),
        ({"exists": True}, [None, "", 0], []),
    ],
    ids=ascii,
)
def test_a_value_or_operator_accepts_just_its_leaves(item, accepted, refused):
    pattern = {"a": {"b": [item]}}
    for leaf in accepted:
        assert answer(pattern, {"a": {"b": leaf}}), leaf
        assert answer(pattern, {"a": [{"b": [*refused, [leaf]]}]}), leaf
    for value in [*refused, refused, {}, [], {"c": accepted}]:
        assert not answer(pattern, {"a": {"b": value}}), value
    assert not answer(pattern, {"a": {}})


@pytest.mark.parametrize("event", [{}, {"a": 1}, {"a": {"b": []}}, {"a": {"b": {"c": 1}}}])
def test_a_field_with_no_leaf_is_absent(event):
    assert answer({"a": {"b": [ABSENT]}}, event)


@pytest.mark.parametrize("event", [{"a": {"b": None}}, {"a.b": 1}, {"a": [{}, {"b": 1}]}])
def test_a_leaf_anywhere_is_not_absent(event):
    assert not answer({"a": {"b": [ABSENT]}}, event)


SPELLINGS = [
    lambda leaf: {"a": {"b": {"c": leaf}}},
    lambda leaf: {"a.b": {"c": leaf}},
    lambda leaf: {"a": {"b.c": leaf}},
    lambda leaf: {"a.b.c": leaf},
]


@pytest.mark.parametrize("pattern", SPELLINGS)
@pytest.mark.parametrize("event", SPELLINGS)
def test_dotted_keys_and_nesting_are_interchangeable(pattern, event):
    assert answer(pattern([1]), event(1))
    assert answer(pattern([1]), {"a": {"b": {"c": 2}}} | event(1))
    assert not answer(pattern([1]), event(2))


@pytest.mark.parametrize(
    ("second", "event", "expected"),
    [
        (2, {"v": [{"a": 0}, {"a": 1, "b": 2}]}, True),
        (2, {"v": [{"a": 1}, {"a": 0, "b": 2}]}, False),
        (2, {"v": [[{"a": 1}, {"b": 2}]]}, False),
        (2, {"v": {"a": [0, 1], "b": [2, 0]}}, True),
        (2, {"v": [{"a": 1}], "v.b": [0, 2]}, True),
        (ABSENT, {"v": [{"a": 1}, {"b": 2}]}, True),
        (ABSENT, {"v": [{"a": 1, "b": 2}, {}]}, False),
        (ABSENT, {"v": [{"a": 1}], "v.b": 2}, False),
    ],
)
def test_fields_in_one_array_match_in_one_element(second, event, expected):
    assert answer({"v": {"a": [1], "b": [second]}}, event) == expected


def test_or_needs_one_whole_branch_and_the_fields_beside_it():
    pattern = {"k": [0], "$or": [{"a": [1], "b": [2]}, {"$or": [{"c": [3]}, {"d": [4]}]}]}
    assert answer(pattern, {"k": 0, "a": 1, "b": 2, "c": 3, "d": 4})
    assert answer(pattern, {"k": 0, "d": 4})
    assert not answer(pattern, {"k": 0, "a": 1})
    assert not answer(pattern, {"d": 4})


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {"b": [1], "b": [2]}}',
        '{"a.b": [1], "a": {"b": [2]}}',
        '{"a.b": [1], "a": {"b": [1]}, "a.b": [2]}',
        '{"a.b": [1], "$or": [{"a.b": [2]}, {"c": [3]}]}',
    ],
)
def test_the_last_mention_of_a_path_wins(text):
    assert answer(text, {"a": {"b": 2}})
    assert not answer(text, {"a": {"b": 1}})


def test_wildcards_are_noticed_wherever_they_are():
    inside = {"$or": [{"a": [1]}, {"b": [{"anything-but": {"wildcard": "x*"}}]}]}
    assert uses_wildcard(parse_pattern(inside))
    assert uses_wildcard(parse_pattern({"a": [{"wildcard": "x"}]}))
    assert not uses_wildcard(parse_pattern({"wildcard": ["x*", {"prefix": "x"}]}))
