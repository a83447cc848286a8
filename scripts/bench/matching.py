"""Measures the matcher. A workload is any module with `rules(n, seed)` and `events(m, n, seed)`.

Times are CPU time, and rates are also given as a ratio to the floor: `orjson.loads` alone on the
same events, timed in alternation with the matcher so that a busy machine slows both alike.
"""

import gc
import hashlib
import tracemalloc
from random import Random
from statistics import median
from time import process_time, thread_time_ns

import orjson

from eventd.core.patterns import RuleSet

CHUNK_EVENTS = 500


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


def throughput(workload, n_rules, n_events=20_000, seed=1, rounds=3):
    """Parse plus match against the floor, the time per event, and the answers' checksum."""
    started = process_time()
    rule_set = build(workload.rules(n_rules, seed))
    build_s = process_time() - started
    lines = [orjson.dumps(event) for event in workload.events(n_events, n_rules, seed)]
    return {
        "rules": n_rules,
        "build_s": build_s,
        **_rates(rule_set, lines, rounds),
        **_percentiles("event", [_time_us(_route, rule_set, line) for line in lines]),
        **answers(rule_set, map(orjson.loads, lines)),
    }


def memory(workload, n_rules, seed=1):
    """What the rules hold, and what stays once all are removed. Tracing makes this slow."""
    gc.collect()
    tracemalloc.start()
    try:
        rule_set = build(workload.rules(n_rules, seed))
        held = tracemalloc.get_traced_memory()[0]
        for rule in workload.rules(n_rules, seed):
            rule_set.remove(rule["name"])
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    return {"rules": n_rules, "held_mb": held / 1e6, "left_after_removal_mb": left / 1e6}


def one_change(workload, n_rules=100_000, changes=1_000, seed=1):
    """Adding one rule among many, the first match after it, and removing it again."""
    rules = workload.rules(n_rules + changes, seed)
    rule_set = build(next(rules) for _ in range(n_rules))
    added, matched, removed = [], [], []
    for rule, event in zip(rules, workload.events(changes, n_rules, seed), strict=True):
        added.append(_time_us(rule_set.add, rule["name"], rule["pattern"]))
        matched.append(_time_us(rule_set.match, event))
        removed.append(_time_us(rule_set.remove, rule["name"]))
    return {
        "rules": n_rules,
        **_percentiles("add", added),
        **_percentiles("next_match", matched),
        **_percentiles("remove", removed),
    }


def _on_key(operator):
    return {"detail": {"key": [operator]}}


# Rule number i of each set. Events carry what `awkward_fields` gives for a random i.
AWKWARD = {
    "one field, exact": lambda i: _on_key(f"logs/eu/job-{i}/part.gz"),
    "one field, prefixes": lambda i: _on_key({"prefix": f"logs/eu/job-{i}/"}),
    "one field, ranges": lambda i: {"detail": {"n": [{"numeric": [">=", i, "<", i + 1 + i % 7]}]}},
    "a field for each rule": lambda i: {"detail": {f"flag-{i}": [True]}},
    "only anything-but": lambda i: _on_key({"anything-but": f"logs/eu/job-{i}/part.gz"}),
    "only wildcards, by prefix": lambda i: _on_key({"wildcard": f"logs/eu/job-{i}/*.gz"}),
    "only wildcards, by middle": lambda i: _on_key({"wildcard": f"logs/*/job-{i}/*.gz"}),
    "same element": lambda i: {"detail": {"parts": {"id": [i], "ok": [True]}}},
}


def awkward_fields(i):
    parts = [{"id": i + step, "ok": step == 1} for step in range(3)]
    return {"key": f"logs/eu/job-{i}/part.gz", "n": i, f"flag-{i}": True, "parts": parts}


def awkward_sets(workload, n_rules=5_000, n_events=1_000, seed=1, rounds=3):
    """Rule sets that give an index little to hold on to, on the workload's events."""
    rng = Random(seed)
    lines = [
        orjson.dumps(event | {"detail": event["detail"] | awkward_fields(rng.randrange(n_rules))})
        for event in workload.events(n_events, n_rules, seed)
    ]
    results = {}
    for title, pattern in AWKWARD.items():
        rule_set = build({"name": f"rule-{i}", "pattern": pattern(i)} for i in range(n_rules))
        total = answers(rule_set, map(orjson.loads, lines))["total_matches"]
        results[title] = {**_rates(rule_set, lines, rounds), "matches_per_event": total / n_events}
    return results


def _rates(rule_set, lines, rounds):
    loads, match = orjson.loads, rule_set.match
    floor_s = routed_s = 0.0
    for _ in range(rounds):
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
    count = rounds * len(lines)
    return {
        "events_per_s": count / routed_s,
        "floor_per_s": count / floor_s,
        "ratio": floor_s / routed_s,
    }


def _route(rule_set, line):
    rule_set.match(orjson.loads(line))


def _time_us(function, *arguments):
    started = thread_time_ns()
    function(*arguments)
    return (thread_time_ns() - started) / 1000


def _percentiles(name, times_us):
    p99 = sorted(times_us)[len(times_us) * 99 // 100]
    return {f"{name}_median_us": median(times_us), f"{name}_p99_us": p99}
