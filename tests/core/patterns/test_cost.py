"""Work grows no faster than the job, and a long job is done in short steps."""

import sys
from contextlib import contextmanager

import pytest

from eventd.core.patterns import RuleSet, SteppedRuleSet, matches, parse_pattern
from eventd.core.patterns.model import IgnoreCase
from scripts.bench import awkward, matching

MAX_STEP_LINES = 300_000  # Some tens of milliseconds.


@contextmanager
def counting_lines():
    """Work as lines of Python run, which unlike time is the same on every machine."""
    count = [0]

    def trace(frame, event, argument):
        count[0] += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("kind", sorted(awkward.AWKWARD.keys() - {"only anything-but"}))
def test_a_change_and_the_next_match_take_no_more_work_among_more_rules(kind):
    def work(size):
        make = awkward.AWKWARD[kind]
        rules = matching.build({"name": f"{i}", "pattern": make(i)} for i in range(size))
        with counting_lines() as count:
            rules.add("new", make(size))
            rules.match({"detail": awkward.awkward_fields(size)})
            rules.remove("new")
        return count[0]

    assert work(4000) < 2.5 * work(400)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"v": [{"a": i, "b": -i} for i in range(n)]},
        lambda n: {"v": [{"a": 1}] * n, "v.b": list(range(3, n))},
        lambda n: {"v": {f"k.{i}": i for i in range(n)}, "v.a": 1},
    ],
)
def test_work_grows_no_faster_than_the_event(make):
    rules = RuleSet()
    for number in range(10):
        rules.add(f"{number}", {"v": {"a": [number], "b": [2], "c": [{"exists": False}]}})

    def work(size):
        event = make(size)
        with counting_lines() as count:
            assert rules.match(event) == []
        return count[0]

    assert work(1000) < 11 * work(100)


def longest_step(steps):
    """In lines, with the job's result."""
    longest = 0
    while True:
        with counting_lines() as count:
            try:
                next(steps)
            except StopIteration as stop:
                return max(longest, count[0]), stop.value
        longest = max(longest, count[0])


def orders(sku, rule_count, item_count):
    """Rules on two fields of an item, and an event where each is met but not in one item."""
    rules = SteppedRuleSet()
    for number in range(rule_count):
        rules.add(f"{number}", {"items": {"sku": [sku(number)], "qty": [{"numeric": [">", 100]}]}})
    items = [{"sku": f"s{number % rule_count}", "qty": 1} for number in range(item_count)]
    return rules, {"items": [*items, {"sku": "other", "qty": 500}]}


each_kind_of_sku = pytest.mark.parametrize(
    "sku",
    [lambda n: f"s{n}", lambda n: {"anything-but": ["other", f"s{n}"]}],
    ids=["exact", "anything-but"],
)


@each_kind_of_sku
def test_rules_do_not_each_read_a_long_array(sku):
    def work(rule_count, item_count):
        rules, event = orders(sku, rule_count, item_count)
        with counting_lines() as count:
            assert rules.match(event) == []
        return count[0]

    assert work(200, 10_000) < 15 * work(20, 1000)


@each_kind_of_sku
def test_a_long_array_is_matched_in_short_steps(sku):
    rules, event = orders(sku, 300, 30_000)
    event["items"].append({"sku": "s7", "qty": 500})
    lines, names = longest_step(rules.match_in_steps(event))
    assert lines < MAX_STEP_LINES
    assert names == rules.match({"items": event["items"][-1:]}) != []


def test_an_event_that_spells_its_paths_twice_is_matched_in_short_steps():
    rules = SteppedRuleSet()
    rules.add("rule", {"a.b": {f"f{n}": [1] for n in range(9)}})
    items = [{f"f{n % 9}": 1} for n in range(8000)]
    lines, names = longest_step(rules.match_in_steps({"a.b": items, "a": {"b": items}}))
    assert lines < MAX_STEP_LINES
    assert names == []


@pytest.mark.parametrize("event", [{"a": {"b": "É" * 4000}}, {"a.b": "É" * 4000}])
def test_a_long_string_is_not_folded_again_for_each_operator(event, monkeypatch):
    folded = []
    monkeypatch.setattr(IgnoreCase, "accepts", lambda _, leaf: folded.append(leaf))
    names = [{"equals-ignore-case": f"name {n}"} for n in range(500)]
    rules = RuleSet()
    rules.add("rule", {"a.b": [{"exists": False}, *names, {"equals-ignore-case": "é" * 4000}]})
    assert rules.match(event) == ["rule"]
    assert not folded


def test_one_pattern_does_not_try_each_operator_on_each_leaf():
    def work(size):
        pattern = parse_pattern({"a": [{"prefix": f"p{n}/"} for n in range(size)]})
        event = {"a": [f"p{n}" for n in range(size)]}
        with counting_lines() as count:
            assert not matches(pattern, event)
        return count[0]

    assert work(1000) < 15 * work(100)


def thousand_combinations(plain_fields):
    choices = {key: {"$or": [{f"k{n}": [n]} for n in range(10)]} for key in "abc"}
    return {f"f{n}": ["x"] for n in range(plain_fields)} | choices


def test_fields_beside_an_or_are_not_indexed_again_for_each_combination():
    rules = RuleSet()
    with counting_lines() as count:
        rules.add("rule", thousand_combinations(plain_fields=60))
    assert count[0] < 5 * 60 * 1000  # Compiling a field takes over a hundred.
    event = {f"f{n}": "x" for n in range(60)} | {key: {"k9": 9} for key in "abc"}
    assert rules.match(event) == ["rule"]
    assert rules.match(event | {"f59": "y"}) == rules.match(event | {"c": {"k9": 8}}) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: thousand_combinations(plain_fields=60),
        lambda: {"$or": [{f"a{n}": [n], f"b{n}": [n]} for n in range(1000)]},
        lambda: {"a": [{"prefix": f"p{n}/"} for n in range(10_000)]},
        lambda: {"a": [{"anything-but": {"wildcard": [f"p{n}*" for n in range(10_000)]}}]},
    ],
    ids=["repeating $or", "varied $or", "prefixes", "anything-but"],
)
def test_a_large_rule_comes_and_goes_in_short_steps(make):
    rules = SteppedRuleSet()
    assert longest_step(rules.add_in_steps("rule", make()))[0] < MAX_STEP_LINES
    assert "rule" in rules
    assert longest_step(rules.remove_in_steps("rule"))[0] < MAX_STEP_LINES
    assert "rule" not in rules
