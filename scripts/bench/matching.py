"""Parse plus match in one thread, beside the floor: `orjson.loads` alone on the same events."""

import hashlib
from itertools import cycle
from time import perf_counter, process_time

import orjson

from eventd.core.patterns import RuleSet, matches, parse_pattern
from scripts.bench.harness import SEED, Sample, Turn, compare, expect, p99_ms

CHUNK_EVENTS = 500
CHECKED_PAIRS = 50_000  # Of a rule and an event, for the reference matcher, which is slow.
SIZES = (300, 10_000, 100_000)


def measure(run):
    for case in _cases(run):
        yield beside_floor(run, *case)


def turns_in_process(run):
    for case in _cases(run):
        yield matching_turn(run, *case)


def _cases(run):
    for full_size in SIZES:
        size = run.size(full_size, full_size // 100)
        events = run.workload.events(run.size(20_000, 100), size, SEED)
        yield f"Parse and match, {size:,} rules", list(run.workload.rules(size, SEED)), events


def build(rules):
    rule_set = RuleSet()
    for rule in rules:
        rule_set.add(rule["name"], rule["pattern"])
    return rule_set


def answers(rule_set, events):
    """How many matches there are, and a SHA-256 of each event's number and matching names."""
    digest, total = hashlib.sha256(), 0
    for number, event in enumerate(events):
        names = rule_set.match(event)
        total += len(names)
        digest.update(f"{number} {','.join(sorted(names))}\n".encode())
    return {"total_matches": total, "sha256": digest.hexdigest()}


def beside_floor(run, title, rules, events):
    lines = list(map(orjson.dumps, events))
    started_s = process_time()
    rule_set = build(rules)
    notes = {"s to build": process_time() - started_s}
    _check(run, rule_set, rules, lines)
    notes["matches an event"] = sum(len(rule_set.match(orjson.loads(x))) for x in lines) / len(
        lines
    )
    slow_ms = p99_ms([time_s(lambda x: rule_set.match(orjson.loads(x)), line) for line in lines])
    (rates,) = run.interleave(lambda: _rates(rule_set, lines))
    ours = [Sample(rate, slow_ms, notes) for rate, _ in rates]
    return compare(title, "events/s", ours, "floor", [Sample(floor) for _, floor in rates])


def matching_turn(run, title, rules, events):
    lines, rule_set = list(map(orjson.dumps, events)), build(rules)
    _check(run, rule_set, rules, lines)
    _rates(rule_set, lines)  # To warm up on every event, as a turn has only one chunk.
    chunks = cycle(lines[at : at + CHUNK_EVENTS] for at in range(0, len(lines), CHUNK_EVENTS))
    return Turn(title, "events/s", lambda: Sample(_rates(rule_set, next(chunks))[0]))


def time_s(function, *arguments):
    started_s = perf_counter()
    function(*arguments)
    return perf_counter() - started_s


def _check(run, rule_set, rules, lines):
    count = max(2, run.size(CHECKED_PAIRS, 2_000) // len(rules))
    patterns = {rule["name"]: parse_pattern(rule["pattern"]) for rule in rules}
    for event in map(orjson.loads, lines[:count]):
        wanted = sorted(name for name, pattern in patterns.items() if matches(pattern, event))
        expect("the rules matched", sorted(rule_set.match(event)), wanted)


def _rates(rule_set, lines):
    """Events a CPU-second with matching and without, in alternate chunks."""
    loads, match = orjson.loads, rule_set.match
    floor_s = routed_s = 0.0
    for start in range(0, len(lines), CHUNK_EVENTS):
        chunk = lines[start : start + CHUNK_EVENTS]
        before = process_time()
        for line in chunk:
            loads(line)
        between = process_time()
        for line in chunk:
            match(loads(line))
        routed_s += process_time() - between
        floor_s += between - before
    return len(lines) / routed_s, len(lines) / floor_s
