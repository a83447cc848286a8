"""A miss is told in words."""

import pytest

from eventd.core.patterns import Miss, first_miss, parse_pattern


def miss(pattern, event):
    return first_miss(parse_pattern(pattern), event)


@pytest.mark.parametrize(
    ("items", "value", "found", "wanted"),
    [
        ([{"numeric": [">", 1]}], "42", 'is the string "42"', "a number"),
        (["42"], 42, "is the number 42", "a string"),
        (["on", "off"], "up", 'is the string "up"', '"off" or "on"'),
        ([True], False, "is false", "true"),
        ([1], None, "is null", "a number"),
        ([1], [2, [3]], "holds [2, 3]", "1"),
        ([1], [], "is an empty array", "1"),
        (list(range(9)), 9, "is the number 9", "0, 1, 2, 3, 4 or 4 more"),
        ([{"numeric": [">", 0, "<=", 5]}], 6, "is the number 6", "a number > 0 and <= 5"),
        ([{"prefix": "a"}], "b", 'is the string "b"', 'a string starting with "a"'),
        (
            [{"suffix": {"equals-ignore-case": "A"}}],
            "",
            'is the string ""',
            'a string ending with "A" in any case',
        ),
        ([{"equals-ignore-case": "A"}], "b", 'is the string "b"', '"A" in any case'),
        ([{"wildcard": "a*"}], "b", 'is the string "b"', 'a string matching "a*"'),
        ([{"cidr": "10.0.0.0/8"}], "b", 'is the string "b"', "an IP address in 10.0.0.0/8"),
        ([{"anything-but": [1, 2]}], 1, "is the number 1", "anything but 1 or 2"),
        ([{"exists": True}], {"a": 1}, "is an object", "a string, number, boolean or null"),
        ([{"exists": False}], 1, "is the number 1", "it to be absent"),
        ([1, {"exists": False}], 2, "is the number 2", "1, or no such field"),
    ],
)
def test_the_reason_says_what_is_there_and_what_is_wanted(items, value, found, wanted):
    assert miss({"detail": {"total": items}}, {"detail": {"total": value}}) == Miss(
        "detail.total", f"detail.total {found}; the rule wants {wanted}"
    )


def test_a_match_has_no_miss():
    assert miss({"a": [1]}, {"a": 1}) is None


def test_the_first_field_written_is_the_one_reported():
    found = miss({"ok": [1], "z": [{"exists": True}], "a": [1]}, {"ok": 1})
    assert found == Miss("z", "z is missing; the rule wants it to be present")


def test_a_failed_or_reports_each_branch_unless_a_field_outside_it_missed():
    pattern = {"$or": [{"a": [1]}, {"b": [2]}], "k": [0]}
    assert miss(pattern, {"k": 0, "b": 3}) == Miss(
        "a",
        "no branch of $or matches: (1) a is missing; the rule wants 1; "
        "(2) b is the number 3; the rule wants 2",
    )
    assert miss(pattern, {}).path == "k"


def test_fields_that_match_in_different_elements_are_told_so():
    event = {"v": [{"a": 1}, {"b": 2}]}
    assert miss({"v": {"a": [1], "b": [2]}}, event) == Miss(
        "v.b",
        "v.b matches, but not in the same element of v as v.a; the rule wants 2 in that element",
    )
    event = {"v": [{"a": 1, "b": 2}, {}]}
    assert miss({"v": {"b": [{"exists": False}], "a": [1]}}, event).reason.startswith(
        "v.b is present in the same element of v as v.a"
    )


def test_a_field_absent_from_the_matching_element_is_not_blamed():
    pattern = {"v": {"b": [{"exists": False}], "a": [1]}, "k": [0]}
    assert miss(pattern, {"v": [{"a": 1}, {"b": 2}]}).path == "k"


@pytest.mark.parametrize(
    "value", ["\x1b[2J\u202e" + "x" * 9999, ["y" * 99] * 999, 10**5000], ids=type
)
def test_reasons_are_short_and_printable(value):
    pattern = {"$or": [{"a": [f"{n}" * 99]} for n in range(500)]}
    reason = miss(pattern, {"a": value}).reason
    assert len(reason) < 1000
    assert reason.isprintable()
