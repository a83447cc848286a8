"""Rule sets that give an index little to hold on to."""

from random import Random

from scripts.bench.harness import SEED
from scripts.bench.matching import beside_floor, matching_turn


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


def measure(run):
    for case in _cases(run):
        yield beside_floor(run, *case)


def turns_in_process(run):
    for case in _cases(run):
        yield matching_turn(run, *case)


def _cases(run):
    size, chance = run.size(5_000, 20), Random(SEED)
    events = [
        event | {"detail": event["detail"] | awkward_fields(chance.randrange(size))}
        for event in run.workload.events(run.size(1_000, 20), size, SEED)
    ]
    for title, pattern in AWKWARD.items():
        rules = [{"name": f"rule-{i}", "pattern": pattern(i)} for i in range(size)]
        yield f"{size:,} rules: {title}", rules, events
