"""100,000 rules: the memory they take, and adding one more."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import orjson

from scripts.bench.aws_client import AwsClient
from scripts.bench.daemon import WITH_API, Daemon, memory_mb, rule, toml
from scripts.bench.harness import SEED, Row, Sample, Turn, compare, expect, latency
from scripts.bench.matching import build, time_s
from scripts.bench.traffic import RULES, encode


def measure(run):
    size, changes = run.size(100_000, 1_000), run.size(500, 10)
    rules = list(run.workload.rules(size + changes, SEED))
    rules, spare = rules[:size], rules[size:]
    events = list(run.workload.events(changes, size, SEED))
    as_text = [each | {"pattern": orjson.dumps(each["pattern"]).decode()} for each in rules]

    # A fresh process has no freed memory to reuse, which would hide some of the cost.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        held, many, few = pool.submit(_matcher_alone, as_text, spare, events).result()
    yield Row(f"Memory, the matcher with {size:,} rules", "MB", held)
    title = f"Add one rule among {size:,}, then match"
    yield compare(title, "ms", [many], f"among {RULES}", [few])

    with _daemon_with(Daemon, rules) as large, _daemon_with(Daemon, rules[:RULES]) as small:
        large.publish(list(map(encode, events)))
        notes = {"MB at the peak": large.peak_memory_mb(), "s to start": large.start_s}
        held = Sample(large.memory_mb(), notes=notes)
        yield Row(f"Memory, the whole daemon with {size:,} rules", "MB", held)
        ours, theirs = run.interleave(
            lambda: _put_rules(large, spare[:100]), lambda: _put_rules(small, spare[:100])
        )
    yield compare(f"PutRule among {size:,}, median", "ms", ours, f"among {RULES}", theirs)


def turns(run, new_daemon):
    for size in RULES, run.size(100_000, 1_000):
        rules = list(run.workload.rules(size + run.size(30, 5), SEED))
        with _daemon_with(new_daemon, rules[:size]) as daemon:
            take = partial(_put_rules, daemon, rules[size:])
            yield Turn(f"PutRule among {size:,}, median", "ms", take)


def _daemon_with(new_daemon, rules):
    config = toml(rules={each["name"]: rule(each["pattern"]) for each in rules})
    return new_daemon(config, *WITH_API)


def _put_rules(daemon, rules):
    before = daemon.status()["rules"]
    with AwsClient(daemon.http_port) as client:
        with daemon.cpu_meter() as cpu:
            times_s = [time_s(client.put_rule, each["name"], each["pattern"]) for each in rules]
        expect("rules in the daemon", daemon.status()["rules"], before + len(rules))
        for each in rules:
            client.send(client.encode("DeleteRule", Name=each["name"]))
    return latency(times_s, cpu.each("a rule", len(rules)))


def _matcher_alone(rules, spare, events):
    before_mb = memory_mb()
    many = build(rules)
    for event in events:
        many.match(event)
    held = Sample(memory_mb() - before_mb)
    few = build(rules[:RULES])

    def add_and_match(rule_set, added, event):
        rule_set.add(added["name"], added["pattern"])
        rule_set.match(event)  # In case adding left any work for later.

    many_s, few_s = [], []
    for added, event in zip(spare, events, strict=True):
        turns = [(many, many_s), (few, few_s)]
        for rule_set, times_s in turns if len(many_s) % 2 else reversed(turns):
            times_s.append(time_s(add_and_match, rule_set, added, event))
            rule_set.remove(added["name"])
    return held, latency(many_s), latency(few_s)
