"""The index agrees with the reference matcher, and that with a brute-force reading of the rules."""

from itertools import product

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eventd.core.patterns import RuleSet, first_miss, matches, parse_pattern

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


@settings(quick, max_examples=25)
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
            wanted = sorted(name for name, pattern in expected.items() if matches(pattern, event))
            assert rules.match(event) == wanted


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


@settings(quick, max_examples=25)
@given(randoms)
def test_a_match_picks_one_element_of_each_array_and_every_miss_is_explained(rng):
    events = [{"a": some_value(rng, 1)} | some_object(rng) for _ in range(12)]
    for _ in range(12):
        pattern = parse_pattern(rng.choice((some_pattern(rng), {"a": some_pattern(rng, 1)})))
        rules = RuleSet()
        rules.add("rule", pattern)
        for event in events:
            expected = any(brute_force(clause, event) for clause in pattern.clauses)
            assert matches(pattern, event) == expected
            assert bool(rules.match(event)) == expected
            assert (first_miss(pattern, event) is None) == expected
