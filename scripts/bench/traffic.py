"""The standard load on a daemon: the workload's events, through 300 rules, to ten file targets."""

import time
from functools import cache
from itertools import cycle, islice

import orjson

from eventd.core.patterns import RuleSet
from scripts.bench.daemon import rule, toml
from scripts.bench.harness import SEED, Sample, expect, p99_ms

RULES = 300
FILE_TARGETS = 10


def encode(event):
    return orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)


def file_targets(count):
    return {f"file-{n}": {"type": "file", "path": f"{n}.out"} for n in range(count)}


class Traffic:
    def __init__(self, workload, distinct_events):
        self.rules = {each["name"]: each["pattern"] for each in workload.rules(RULES, SEED)}
        self.events = [
            {key: value for key, value in event.items() if key != "id"}  # The daemon makes it.
            for event in workload.events(distinct_events, RULES, SEED)
        ]
        self.lines = list(map(encode, self.events))
        rule_set = RuleSet()
        for name, pattern in self.rules.items():
            rule_set.add(name, pattern)
        self._matches = [len(rule_set.match(event)) for event in self.events]

    @classmethod
    @cache
    def of(cls, run):
        return cls(run.workload, run.size(20_000, 300))

    def config(self, targets=None, rules=None, **daemon):
        """The standard set-up, and any further targets, rules and daemon settings."""
        files = file_targets(FILE_TARGETS)
        standard = {
            name: rule(pattern, target)
            for (name, pattern), target in zip(self.rules.items(), cycle(files))
        }
        return toml(daemon=daemon, targets=files | (targets or {}), rules=standard | (rules or {}))

    def deliveries(self, count):
        """How many lines the first `count` events put in the files."""
        return sum(islice(cycle(self._matches), count))

    def floor(self):
        """Events a CPU-second for `orjson.loads` alone."""
        loads, passes = orjson.loads, 3
        started_s = time.process_time()
        for line in self.lines * passes:
            loads(line)
        return Sample(passes * len(self.lines) / (time.process_time() - started_s))

    def throughput(self, daemon, count, **pace):
        """Events a second, from the first write until the last delivery is synced."""
        with daemon.cpu_meter() as cpu:
            exchange = daemon.publish(self.lines, count, **pace)
            daemon.wait()
        elapsed_s = time.time() - exchange.started_s
        expect("lines in the files", daemon.new_lines(), self.deliveries(count))
        return Sample(count / elapsed_s, p99_ms(exchange.waits_s), cpu.each("an event", count))
