"""The index agrees with the reference matcher, and that with a brute-force reading of the rules."""

import json
from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eventd.core.patterns import (
    PatternError,
    RuleSet,
    SteppedRuleSet,
    branches,
    columns,
    effort,
    entries,
    first_miss,
    matches,
    nodes,
    parse,
    parse_pattern,
    parse_values,
    sorted_leaves,
    survey,
    text_tables,
)
from eventd.core.patterns.reference import holds

# Few keys and values, so that rules overlap one another and often match.
KEYS = ["a", "a", "a", "b", "b", "b", "c", "a.b", "b.a", "a.a.b", ""]
LEAVES = ["x", "xy", "XY", "yxz", "", "10.0.0.1", "::1", "1", 0, 1, 1.0, 2.5, -7, True, False, None]
OPERATORS = [
    *({name: text} for name in ("prefix", "suffix") for text in ("", "x", "xy")),
    *({name: {"equals-ignore-case": "xY"}} for name in ("prefix", "suffix")),
    {"equals-ignore-case": "Xy"},
    *({"wildcard": text} for text in ("*", "x", "x*", "*y", "*x*", "y*x*z")),
    *({"anything-but": but} for but in ("x", [0, 1], {"prefix": "x"}, {"wildcard": ["*y"]})),
    *({"numeric": [sign, 1]} for sign in ("=", "<", "<=", ">", ">=")),
    *({"numeric": [">", low, "<=", high]} for low, high in ((0, 1), (-9, 2.5), (-1e308, 1e308))),
    *({"cidr": block} for block in ("10.0.0.0/8", "10.0.0.0/9", "0.0.0.0/0", "::/64")),
    *[{"exists": True}, {"exists": False}] * 6,
]

# A drawn Random is far quicker than drawing each key and leaf, which buys many more cases.
randoms = st.randoms(use_true_random=True)
quick = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


# With these limits, small rules and events take the paths that are meant for large ones.
NO_ROOM = [(effort, "SHARED_ROOM", 0), (effort, "OWN_ROOM", 0), (effort, "STEP_WORK", 1)]
SMALL_PARTS = [
    (effort, "CHUNK_VALUES", 3),
    (columns, "MAX_SORTED_LEAVES", 7),
    (sorted_leaves, "STRIDE", 1),
    (sorted_leaves, "SEARCH_WORK", 0),
    (sorted_leaves, "LOOK_UP_WORK", 0),
]
LARGE_RULES = [
    (branches, "MIN_CONDITIONS", 0),
    (branches, "MIN_REPEATS", 1),
    (branches, "MAX_FILED_VALUES", 6),
    (entries, "MAX_OPERATORS", 1),
    (entries, "MAX_FILED_VALUES", 12),
    (entries, "MAX_RECOMPILED_CONDITIONS", 1),
    (parse_values, "CHUNK_ITEMS", 2),
]
LIMITS = {
    "usual": [],
    "little room": [
        (effort, "SHARED_ROOM", 12),
        (effort, "OWN_ROOM", 3),
        (effort, "LONG_TEXT_CHARS", 2),
    ],
    "no room": NO_ROOM + SMALL_PARTS,
    "by children": [
        *NO_ROOM,
        (nodes, "CHILD_WORK", 0),
        (survey, "MAX_KEPT_BITS", 9),
        (survey, "MAX_COMBINED_WAYS", 2),
    ],
    "large rules": [*LARGE_RULES, (effort, "STEP_WORK", 1)],
    "large rules, no room": LARGE_RULES + NO_ROOM,
}


@pytest.fixture(params=LIMITS)
def limits(request, monkeypatch):
    for module, name, value in LIMITS[request.param]:
        monkeypatch.setattr(module, name, value)


def by_reference(patterns, event):
    return sorted(n for n, p in patterns.items() if any(holds(c, event) for c in p.clauses))


def some_pattern(rng, depth=0):
    pattern = {}
    for key in rng.choices(KEYS, k=rng.choice((1, 1, 2, 2, 3))):
        if depth < 2 and rng.random() < 0.4:
            pattern[key] = some_pattern(rng, depth + 1)
        else:
            pattern[key] = rng.choices(LEAVES + OPERATORS, k=rng.choice((1, 1, 2, 5)))
    if depth < 2 and rng.random() < 0.1:
        pattern["$or"] = [some_pattern(rng, depth + 1), some_pattern(rng, depth + 1)]
    return pattern


def some_object(rng, depth=0):
    return {key: some_value(rng, depth + 1) for key in rng.choices(KEYS, k=rng.randint(0, 4))}


def some_value(rng, depth):
    shape = rng.random()
    if depth > 3 or shape < 0.4:
        return rng.choice(LEAVES)
    if shape < 0.7:
        return some_object(rng, depth)
    element = rng.choice((some_object, some_value))
    return [element(rng, depth + (element is some_value)) for _ in range(rng.randint(0, 3))]


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=15)
@given(randoms, st.sampled_from([3, 20, 60]))
def test_the_index_agrees_with_the_reference_as_rules_come_and_go(rng, size):
    rules, expected = RuleSet(), {}
    shared = [{}, {"c": ["x"]}, some_pattern(rng), some_pattern(rng)]  # These deepen the tree.
    for _ in range(3):
        for _ in range(size):
            name, pattern = f"r{rng.randrange(2 * size)}", rng.choice(shared) | some_pattern(rng)
            expected[name] = parse_pattern(pattern)
            rules.add(name, pattern)
        for name in rng.sample(sorted(expected), rng.randrange(len(expected))):
            rules.remove(name)
            del expected[name]
        assert len(rules) == len(expected)
        for _ in range(15):
            event = rng.choice(({}, {"c": "x"})) | some_object(rng)
            assert rules.match(event) == by_reference(expected, event)


@settings(quick, max_examples=10)
@given(randoms)
def test_wildcards_are_found_by_whichever_piece_they_are_filed_under(rng):
    def text(most):
        return "".join(rng.choices("//..-xy", k=rng.randint(1, most)))

    rules, expected, long = RuleSet(), {}, "z" * text_tables.MAX_SLICED_CHARS
    for _ in range(150):
        name = f"r{rng.randrange(60)}"
        if expected.pop(name, None):
            rules.remove(name)
        else:
            head, tail = (rng.choice(("", "", text(2))) for _ in range(2))
            middles = [text(rng.choice((4, 4, 15))) for _ in range(rng.randint(1, 2))]
            wildcard = "*".join([head, *middles, tail])
            expected[name] = parse_pattern({"a": [{"wildcard": wildcard}]})
            rules.add(name, expected[name])
            assert name in rules.match({"a": wildcard.replace("*", text(3))})
        event = {"a": rng.choice((text(30), [text(12), text(12)], long + text(30)))}
        assert rules.match(event) == by_reference(expected, event)


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=10)
@given(randoms)
def test_members_of_one_element_are_checked_together(rng):
    def element():
        members = {key: rng.choice(("x", "x", 1, 1, ["x", 1], {}, None)) for key in "bc"}
        return rng.choice((members, members, members, [members], {"b": "x"}, "x"))

    items = ["x", 1, {"prefix": "x"}, {"anything-but": "x"}, {"exists": True}, {"exists": False}]
    expected, rules = {}, RuleSet()
    for number in range(12):
        inner = {"a": {key: rng.choices(items, k=rng.randint(1, 2)) for key in "bc"}}
        expected[f"r{number}"] = parse_pattern(rng.choice((inner, {"a": inner})))
        rules.add(f"r{number}", expected[f"r{number}"])
    for _ in range(40):
        event = {"a": [element() for _ in range(rng.randint(0, 3))]}
        event |= rng.choice(({}, {}, {"a.b": "x"}, {"a.c": 1}))
        event = rng.choice((event, {"a": event}, {"a": event, "a.a.c": 1}, {"a": [event]}))
        assert rules.match(event) == by_reference(expected, event)


@settings(quick, max_examples=5)
@given(randoms)
def test_a_short_text_is_parsed_as_a_long_one_is(rng):
    for _ in range(100):
        text = json.dumps(some_pattern(rng))
        assert parse_pattern(text) == parse_pattern(text + " " * parse.MAX_PLAIN_CHARS)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": [1], "a": [2]}',
        '{"a": {"b": [1]}, "a": {"c": [2]}}',
        r'{"a": {"b": [1]}, "a": {"c": ["\u003a\u003A"]}}',
        '{"a": {"b": [1]}, "a.b": [2]}',
        '{"a": [{"prefix": "x", "prefix": "y"}]}',
        r'{"\u0024or": [{"a": [1]}, {"b": [2]}]}',
        '{"a": [1.10, "1.10", 1e2, 1e23, -0, true, 123456789012345678901234567890]}',
        '{"a": [{"numeric": [">", 0.10000000000000000001]}]}',
        '{"a": [{"numeric": [">", 9007199254740993]}]}',
        '{"a": [1e9999999999999999999999]}',
        '{"a": [' + "9" * 400 + "]}",
        '{"a": [NaN]}',
        r'{"a": ["\ud800"]}',
        r'{"\udc00": ["x"]}',
        '{"a": ["\ud800"]}',
        '\ufeff{"a": ["x"]}',
        '{"a": ' + "[" * 2000 + "]" * 2000 + "}",
    ],
    ids=lambda text: ascii(text[:50]),
)
def test_so_is_one_that_a_quick_decoder_might_misread(text):
    def outcome(text):
        try:
            return parse_pattern(text)
        except PatternError as error:
            return str(error)

    assert outcome(text) == outcome(text + " " * parse.MAX_PLAIN_CHARS)


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=4)
@given(randoms)
def test_rules_added_together_agree_with_the_reference_at_every_step(rng):
    rules, expected = SteppedRuleSet(), {}
    shared = [{}, {"c": ["x"]}, some_pattern(rng)]
    for turn in range(3):
        new = {f"{turn}-{n}": rng.choice(shared) | some_pattern(rng) for n in range(15)}
        for _ in rules.add_new_in_steps(new):
            if rng.random() < 0.05:
                event = {"c": "x"} | some_object(rng)
                names = [name for name in rules.match(event) if name not in new]
                assert names == by_reference(expected, event)
        expected |= {name: parse_pattern(pattern) for name, pattern in new.items()}
        for event in ({"c": "x"} | some_object(rng) for _ in range(5)):
            assert rules.match(event) == by_reference(expected, event)


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=6)
@given(randoms)
def test_matches_between_steps_are_right_for_every_other_rule(rng):
    rules, expected = SteppedRuleSet(), {}
    shared = [{}, {"c": ["x"]}, some_pattern(rng)]

    def check(changing):
        event, other = ({"c": "x"} | some_object(rng) for _ in range(2))
        steps = rules.match_in_steps(event)
        try:
            while True:
                next(steps)
                if rng.random() < 0.05:
                    assert [n for n in rules.match(other) if n != changing] == by_reference(
                        expected, other
                    )
        except StopIteration as stop:
            names = stop.value
        assert [n for n in names if n != changing] == by_reference(expected, event)

    for _ in range(40):
        name, pattern = f"r{rng.randrange(60)}", rng.choice(shared) | some_pattern(rng)
        removing = expected.pop(name, None)
        for _ in rules.remove_in_steps(name) if removing else rules.add_in_steps(name, pattern):
            if rng.random() < 0.2:
                check(name)
        if not removing:
            expected[name] = parse_pattern(pattern)
        check(None)


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=6)
@given(randoms)
def test_a_survey_of_long_arrays_agrees_with_the_reference(rng):
    event = {key: [some_value(rng, 1) for _ in range(rng.randrange(60))] for key in ("a", "b")}
    shared = survey.Survey(event)
    for _ in range(60):
        for clause in parse_pattern({rng.choice("ab"): some_pattern(rng, 1)}).clauses:
            assert effort.finish(shared.holds(clause)) == holds(clause, event)


@pytest.mark.usefixtures("limits")
def test_sorted_leaves_accept_what_each_operator_does():
    leaves = [*LEAVES, "yxz", "yz", "xx", "10.128.0.0", "ß", 10**400, float("nan")] * 2
    places = list(range(3, 3 + 2 * len(leaves), 2))
    block = sorted_leaves.SortedLeaves(leaves, places, sum(1 << place for place in places))
    wildcards = [{"wildcard": text} for text in ("x*x", "y*z", "*zx*", "*y*x*")]
    for item in LEAVES + OPERATORS + wildcards:
        [[condition]] = parse_pattern({"a": [item]}).clauses
        wanted = sum(
            1 << p for p, leaf in zip(places, leaves, strict=True) if condition.accepts(leaf)
        )
        assert effort.finish(block.accepted(condition)) << block.first == wanted


@pytest.mark.parametrize("outside", [{"a.b.x": 1}, {"a.b": [{"x": 1}, {"y": 1}]}])
def test_a_field_spelt_twice_can_pick_an_element_under_each_spelling(outside):
    [clause] = parse_pattern({"a.b": {"x": [1], "y": [{"exists": False}]}}).clauses
    event = {"a": [{"b": {"x": 1}}, {"b": {"y": 1}}]} | outside
    assert holds(clause, event)
    assert effort.finish(survey.Survey(event).holds(clause))


def flatten(value, path=(), place=(), picks=()):
    """Each leaf with its path, and the element it lies in of each array on the way."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from flatten(member, (*path, *key.split(".")), (*place, key), picks)
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from flatten(element, path, (*place, index), (*picks, (place, index)))
    else:
        yield path, value, set(picks)


def brute_force(clause, event):
    leaves = list(flatten(event))

    def consistent(picks):
        return len(dict(picks)) == len(picks)

    options = [
        [picks for path, leaf, picks in leaves if path == c.path and c.accepts(leaf)]
        + [None] * c.or_absent
        for c in clause
    ]
    for choice in product(*options):
        picked = set().union(*filter(None, choice))
        absent = {c.path for c, picks in zip(clause, choice, strict=True) if picks is None}
        seen = any(path in absent and consistent(picked | picks) for path, _, picks in leaves)
        if consistent(picked) and not seen:
            return True
    return False


@pytest.mark.usefixtures("limits")
@settings(quick, max_examples=12)
@given(randoms)
def test_a_match_picks_one_element_of_each_array_and_every_miss_is_explained(rng):
    events = [{"a": some_value(rng, 1)} | some_object(rng) for _ in range(12)]
    for _ in range(12):
        pattern = parse_pattern(rng.choice((some_pattern(rng), {"a": some_pattern(rng, 1)})))
        rules = RuleSet()
        rules.add("rule", pattern)
        for event in events:
            expected = any(brute_force(clause, event) for clause in pattern.clauses)
            assert bool(by_reference({"rule": pattern}, event)) == expected
            assert matches(pattern, event) == expected
            assert bool(rules.match(event)) == expected
            assert (first_miss(pattern, event) is None) == expected
