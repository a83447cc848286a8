"""The longest that a bystander waits while the daemon does one costly thing.

An ack shows what another sender sees. `clock/now` needs only the event loop, so it shows that.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from scripts.bench.daemon import Daemon, event_ids, rule, toml
from scripts.bench.harness import Row, Sample, expect, middle
from scripts.bench.receiver import dead_target
from scripts.bench.traffic import encode
from scripts.bench.unkind_memory import expect_of_each, to_all
from tests.support.costly import QUANTITY_TESTS, item_pattern, long_order, or_detail, or_pattern
from tests.support.daemon import event, eventually
from tests.support.sender import Sender

PAUSE_S = 0.002  # Between a bystander's calls, so that they are not a load themselves.


def measure(run):
    skus, items, ways = run.size(300, 10), run.size(30_000, 100), run.size(10, 2)
    rules, schedules = run.size(30_000, 30), run.size(20_000, 20)
    events, targets = run.size(3000, 30), run.size(5000, 10)
    wide = events, targets, run.size(20, 0.1)
    cases = {
        f"{skus} {test} rules, {items:,} items": partial(long_array, test, skus, items)
        for test in QUANTITY_TESTS
    } | {
        f"a rule of {ways**3:,} combinations": partial(many_combinations, ways),
        f"a reload adds {rules:,} rules": partial(many_rules, rules),
        f"a reload adds {schedules:,} schedules": partial(many_schedules, schedules),
        f"{events:,} events for {targets:,} down targets": partial(wide_fan_out, *wide),
    }
    for title, case in cases.items():
        (samples,) = run.interleave(case)
        yield Row(f"Worst ack, {title}", "ms", middle(samples))


def beside(daemon, work):
    """The bystanders' longest waits while `work` runs."""
    ready, ended = threading.Barrier(3, timeout=60), threading.Event()

    def longest_ms(call):
        call()  # To warm up.
        ready.wait()
        longest_s = 0
        while not (longest_s and ended.wait(PAUSE_S)):
            started_s = time.perf_counter()
            call()
            longest_s = max(longest_s, time.perf_counter() - started_s)
        return longest_s * 1000

    with Sender(daemon) as sender, ThreadPoolExecutor(2) as pool:
        ack = pool.submit(longest_ms, lambda: expect("an ack", list(sender.send(event())), ["id"]))
        loop = pool.submit(longest_ms, daemon.now_ms)
        try:
            ready.wait()
            started_s = time.perf_counter()
            work()
            work_s = time.perf_counter() - started_s
        finally:
            ended.set()
        return Sample(ack.result(), notes={"ms for clock/now": loop.result(), "s in all": work_s})


def beside_reload(daemon, config):
    return beside(daemon, lambda: daemon.reload(config))


def rules_met(daemon, sent):
    return daemon.trace(*daemon.put(sent))["rules"]


def long_array(quantity_test, skus, items):
    rules = {f"sku-{n}": rule(item_pattern(n, quantity_test)) for n in range(skus)}
    line, exchanges = encode(long_order(items, skus, [7])), []
    with Daemon(toml(rules=rules)) as daemon:
        sample = beside(daemon, lambda: exchanges.append(daemon.publish([line])))
        expect("the rules met", daemon.trace(*event_ids(*exchanges))["rules"], ["sku-7"])
    return sample


def many_combinations(ways):
    config = toml(rules={"or": rule(or_pattern(ways))})

    def add_and_use():
        """With an event, since a daemon may put off compiling a rule until one comes near it."""
        daemon.reload(config)
        expect("the rules met", rules_met(daemon, event(or_detail(*[ways - 1] * 3))), ["or"])

    with Daemon() as daemon:
        return beside(daemon, add_and_use)


def many_rules(count):
    def pattern(number):
        return {"source": [f"s{number % 100}"], "detail": {"key": [{"prefix": f"k{number}/"}]}}

    with Daemon() as daemon:
        config = toml(rules={f"r{number}": rule(pattern(number)) for number in range(count)})
        sample = beside_reload(daemon, config)
        expect("the rules", daemon.status()["rules"], count)
        expect("the rules met", rules_met(daemon, event({"key": "k7/a"}, "s7")), ["r7"])
    return sample


def many_schedules(count):
    schedules = {
        f"s{number}": {"expression": f"rate({number + 2} hours)", "start": "2100-01-01T00:00:00Z"}
        | {"event": event({"n": number})}
        for number in range(count)
    }
    with Daemon() as daemon:
        sample = beside_reload(daemon, toml(schedules=schedules))
        expect("the schedules", daemon.control.call("schedule/count"), {"count": count})
    return sample


def wide_fan_out(events, targets, fail_s):
    names = [f"t{number}" for number in range(targets)]

    def publish_and_fail():
        daemon.publish([encode(event(source="wide"))], events)
        # While they go down. `wait` may find no lull, and polling `status` would itself be costly.
        time.sleep(fail_s)

    with (
        dead_target() as dead,
        Daemon(toml(targets=dict.fromkeys(names, dead), rules=to_all(names))) as daemon,
    ):
        sample = beside(daemon, publish_and_fail)
        expect_of_each(daemon, names, backlog=events)
        eventually(lambda: daemon.log("target down"))
    return sample
