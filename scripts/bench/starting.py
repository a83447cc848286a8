"""The time to start with 100,000 rules in the configuration file."""

import time
from functools import partial

from scripts.bench.daemon import Daemon, rule, toml
from scripts.bench.harness import SEED, Sample, Turn, compare, expect
from scripts.bench.traffic import RULES, encode


def measure(run):
    size = run.size(100_000, 1_000)
    with Daemon(_config(run, size)) as large, Daemon(_config(run, RULES)) as small:
        ours, theirs = run.interleave(
            partial(_restart, run, large, size), partial(_restart, run, small, RULES)
        )
    yield compare(f"Start with {size:,} rules", "s", ours, f"with {RULES}", theirs)


def turns(run, new_daemon):
    size = run.size(100_000, 1_000)
    with new_daemon(_config(run, size)) as daemon:
        yield Turn(f"Start with {size:,} rules", "s", partial(_restart, run, daemon, size))


def _config(run, size):
    rules = run.workload.rules(size, SEED)
    return toml(rules={each["name"]: rule(each["pattern"]) for each in rules})


def _restart(run, daemon, size):
    """From the new process's start to its acks for a few events, lest any work be put off."""
    events = list(map(encode, run.workload.events(100, size, SEED)))
    expect("the exit status", daemon.stop(), 0)
    started_s = time.perf_counter()
    daemon.start().publish(events)
    took_s = time.perf_counter() - started_s
    expect("rules in the daemon", daemon.ready["rules"], size)
    return Sample(took_s, notes={"s of daemon CPU": daemon.cpu_s(), "MB": daemon.memory_mb()})
