import itertools
import json

import pytest
from msgspec.structs import replace

from eventd.core.model import Route
from eventd.core.patterns import parse_pattern
from eventd.core.resources import Bus, Rule
from eventd.core.routing import STAGED_AT_ONCE, RoutingTable


def rule(source, target="t", **rest):
    pattern = json.dumps({"source": [source]})
    return Rule(name="r", pattern=pattern, routes=(Route(target=target),), **rest)


def change(table, saved=(), deleted=()):
    list(table.stage(saved, deleted))
    table.apply()
    list(table.clean())


def targets(table, source, bus="default"):
    names = table.buses[bus].match({"source": source})
    return [route.target for name in names for route in table.routes.get(name, ())]


@pytest.fixture
def table():
    change(table := RoutingTable(), [rule("old")])
    return table


def test_patterns_that_come_parsed_are_used_and_let_go():
    table, given, other = RoutingTable(), rule("given", "t"), '{"source": ["other"]}'
    parsed = {given.pattern: parse_pattern(other), other: parse_pattern(other)}
    list(table.stage([given], [], parsed))
    table.apply()
    assert table.buses[given.bus].match({"source": "other"}) == [given.key]
    assert parsed == {}


def test_a_change_takes_effect_all_at_once(table):
    for _ in table.stage([rule("new", "u")], []):
        assert (targets(table, "old"), targets(table, "new")) == (["t"], [])
    table.apply()
    for _ in itertools.chain([None], table.clean()):
        assert (targets(table, "old"), targets(table, "new")) == ([], ["u"])
    assert len(table.buses["default"]) == 1


def test_many_rules_are_each_indexed_on_their_own_bus():
    sources = [(f"bus{number % 3}", f"s{number}") for number in range(2 * STAGED_AT_ONCE + 1)]
    saved = [replace(rule(source, source, bus=bus), name=source) for bus, source in sources]
    change(table := RoutingTable(), saved)
    for bus, source in sources:
        found = [targets(table, source, each) for each in ("default", bus)]
        assert found == [[], [source]]


def test_new_targets_do_not_index_the_pattern_again(table):
    list(table.stage([rule("old", "u")], []))
    assert len(table.buses["default"]) == 1
    table.apply()
    assert targets(table, "old") == ["u"]


@pytest.mark.parametrize(
    ("saved", "deleted"), [([rule("old", enabled=False)], []), ([], [rule("old")])]
)
def test_a_disabled_or_deleted_rule_leaves_nothing_behind(table, saved, deleted):
    change(table, saved, deleted)
    assert (table.routes, len(table.buses["default"])) == ({}, 0)


def test_a_change_that_is_never_applied_leaves_nothing_behind(table):
    list(table.stage([rule("abandoned")], []))
    change(table)
    assert (targets(table, "old"), len(table.buses["default"])) == (["t"], 1)


def test_a_bus_comes_and_goes_with_its_own_rules(table):
    resources = [Bus(name="b"), rule("old", "u", bus="b")]
    change(table, resources)
    assert (targets(table, "old"), targets(table, "old", "b")) == (["t"], ["u"])
    change(table, deleted=resources)
    assert (list(table.buses), len(table.routes)) == (["default"], 1)


def test_a_rule_with_no_targets_still_records_its_match(table):
    change(table, [Rule(name="bare", pattern='{"source": ["new"]}')])
    assert targets(table, "new") == [""]


def test_a_rule_that_one_change_deletes_and_saves_stays(table):
    change(table, [rule("old", "u")], [rule("old")])
    assert (targets(table, "old"), len(table.buses["default"])) == (["u"], 1)
