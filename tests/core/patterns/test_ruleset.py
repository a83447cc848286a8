"""Adding, removing and matching many rules."""

import gc
import importlib.util
import json
import sys
from itertools import pairwise

import orjson
import pytest

from eventd.core.patterns import PatternError, RuleSet, first_miss, matches, parse_pattern
from scripts.bench import awkward, matching, workload
from tests.support.shared import SHARED, needs_shared


def test_names_come_once_each_and_sorted():
    rules = RuleSet()
    rules.add("b", '{"$or": [{"x": [1]}, {"y": [2]}]}')
    rules.add("c", b'{"x": [1]}')
    rules.add("a", parse_pattern({"y": [2]}))
    assert rules.match({"x": [1, 1], "y": 2}) == ["a", "b", "c"]


def test_a_name_is_replaced_only_by_a_valid_pattern():
    rules = RuleSet()
    rules.add("rule", {"x": [1]})
    with pytest.raises(PatternError):
        rules.add("rule", {"x": 2})
    assert rules.match({"x": 1}) == ["rule"]
    rules.add("rule", {"x": [2]})
    assert (rules.match({"x": 1}), rules.match({"x": 2}), len(rules)) == ([], ["rule"], 1)


def test_a_removed_rule_is_gone():
    rules = RuleSet()
    rules.add("rule", {"x": [1]})
    assert "rule" in rules
    rules.remove("rule")
    assert ("rule" in rules, len(rules), rules.match({"x": 1})) == (False, 0, [])
    with pytest.raises(KeyError):
        rules.remove("rule")


def test_rules_that_come_and_go_leave_nothing_behind():
    def churn(start):
        batch = [make(i) for make in awkward.AWKWARD.values() for i in range(start, start + 200)]
        for number, pattern in enumerate(batch):
            rules.add(f"passing-{number}", pattern)
        for number in range(len(batch)):
            rules.remove(f"passing-{number}")
        del batch
        gc.collect()
        return sys.getallocatedblocks()

    rules = matching.build(workload.rules(50, 1))
    # Bounded caches take several rounds to fill, but a leak would grow in every one.
    blocks = map(churn, range(1000, 21_000, 1000))
    assert any(after - before < 200 for before, after in pairwise(blocks))  # Of 1,600 rules.


def test_users_text_is_never_run_as_code():
    texts = ["'); 1/0 #", '"""\n1/0', "{0}{x}", "\\", "found", "\0"]
    rules = RuleSet()
    for text in texts:
        rules.add(text, {"k": {text: [text], "p": [{"prefix": text}]}})
    for text in texts:
        assert rules.match({"k": {text: text, "p": text}}) == [text]


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: [{"a": v}]])
def test_deep_events_meet_deep_patterns_without_overflow(wrap):
    value = 1
    for _ in range(1024):
        value = wrap(value)
    rules, patterns = RuleSet(), {}
    for depth in (1, 2, 3, 9, 12, 13, 99):
        path = ".".join("a" * depth)
        patterns[f"{depth}"] = {path: [1]}
        patterns[f"{depth} and absent"] = {path: {"a": [1], "b": [{"exists": False}]}}
        patterns[f"{depth} absent"] = {path: [{"exists": False}]}
    for name, pattern in patterns.items():
        rules.add(name, pattern)
    missed = {n for n, p in patterns.items() if first_miss(parse_pattern(p), {"a": value})}
    assert rules.match({"a": value}) == sorted(patterns.keys() - missed)


def test_a_wildcard_does_not_backtrack():
    pattern = parse_pattern({"a": [{"wildcard": "*a" * 500 + "*b*"}]})
    assert not matches(pattern, {"a": "a" * 200_000})  # Backtracking would outlast the universe.


def test_the_benchmark_workload_gets_the_reference_answers():
    rules = list(workload.rules(200, 1))
    patterns = {rule["name"]: parse_pattern(rule["pattern"]) for rule in rules}
    rule_set, events = matching.build(rules), list(workload.events(60, 200, 1))
    expected = [sorted(n for n, p in patterns.items() if matches(p, event)) for event in events]
    assert list(map(rule_set.match, events)) == expected
    assert sum(map(len, expected)) > len(events)
    assert all(700 < len(orjson.dumps(event)) < 900 for event in events)


@needs_shared
@pytest.mark.parametrize("size", [10, 300, 10_000])
def test_event_rulers_answers_are_reproduced(size):
    spec = importlib.util.spec_from_file_location("ruler_workload", SHARED / "bench/workload.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    recorded = json.loads((SHARED / "bench/checksums.json").read_text())
    rules = matching.build(module.rules(size, recorded["seed"]))
    got = matching.answers(rules, module.events(recorded["events"], size, recorded["seed"]))
    assert got.items() <= recorded["sizes"][str(size)].items()
