"""Costly events and rules are routed rightly, and their costs add up instead of multiplying.

The `unkind` benchmark times the wait that they cause.
"""

import signal
from contextlib import contextmanager, suppress
from subprocess import TimeoutExpired

import pytest

from scripts.bench.daemon import rule, toml
from tests.support.costly import QUANTITY_TESTS, item_pattern, long_order, or_detail, or_pattern
from tests.support.daemon import event
from tests.support.resource_limits import cap_cpu
from tests.support.steady_load import steady_load

OUT = {"out": {"type": "file", "path": "out.jsonl"}}
SMALL = {"small": rule({"source": ["test"]}, "out")}
# Many times what the work needs, and a fraction of what it takes if the costs multiply.
CPU_DEADLINE_S = 15


@contextmanager
def within_cpu_deadline(daemon):
    cap_cpu(daemon, CPU_DEADLINE_S)
    try:
        yield
    except Exception:
        with suppress(TimeoutExpired):
            assert daemon.process.wait(1) != -signal.SIGKILL, "the daemon used up its CPU time"
        raise


@pytest.mark.parametrize("quantity_test", QUANTITY_TESTS)
def test_a_long_array_is_not_scanned_again_for_each_rule(start, quantity_test):
    rules = {f"sku-{n}": rule(item_pattern(n, quantity_test)) for n in range(5000)}
    daemon = start(toml(rules=rules))
    with within_cpu_deadline(daemon):
        (order,) = daemon.put(long_order(30_000, 5000, [7, 4999]))
    assert sorted(daemon.trace(order)["rules"]) == ["sku-4999", "sku-7"]


def test_a_rule_is_not_compiled_again_for_each_combination(start):
    rules = {f"or-{n}": rule(or_pattern(10) | {"source": [f"or-{n}"]}) for n in range(50)}
    daemon = start()
    with within_cpu_deadline(daemon):
        daemon.reload(toml(rules=rules))
        ids = daemon.put(*(event(or_detail(9, 9, 9), name) for name in rules))
    assert [daemon.trace(id_)["rules"] for id_ in ids] == [[name] for name in rules]


@pytest.mark.parametrize("quantity_test", QUANTITY_TESTS)
def test_a_long_array_meets_only_its_rules_and_keeps_its_place(start, quantity_test):
    rules = {f"sku-{n}": rule(item_pattern(n, quantity_test), "out") for n in range(100)}
    daemon = start(toml(targets=OUT, rules=rules | SMALL))
    with steady_load(daemon, at_once=1) as others:
        before, order, after = daemon.put(event(), long_order(10_000, 100, [7, 99]), event())
    daemon.wait()
    assert sorted(daemon.trace(order)["rules"]) == ["sku-7", "sku-99"]
    written = [line["id"] for line in daemon.written()]
    assert [id_ for id_ in written if id_ in (before, order, after)] == [
        before,
        order,
        order,
        after,
    ]
    assert len(written) == len(others) + 4


def test_a_rule_of_a_thousand_combinations_is_whole_once_the_reload_returns(start):
    daemon = start(toml(targets=OUT, rules=SMALL))
    with steady_load(daemon, at_once=1) as others:
        daemon.reload(toml(targets=OUT, rules=SMALL | {"or": rule(or_pattern(10), "out")}))
        hits = [or_detail(0, 0, 0), or_detail(3, 9, 5), or_detail(9, 9, 9)]
        misses = [or_detail(3, 10, 5), or_detail(3, 9, 5) | {"f59": "other"}]
        ids = daemon.put(*(event(detail, "or") for detail in hits + misses))
    daemon.wait()
    assert sorted(line["id"] for line in daemon.written()) == sorted(others + ids[:3])
