"""The measuring tools run at a tiny size, and their checks can fail. No speed is asserted."""

import importlib.util
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.bench import against, flaky_fan_out, report, revision, soak, workload
from scripts.bench.__main__ import BENCHMARKS
from scripts.bench.daemon import Daemon
from scripts.bench.harness import Row, Run, Sample, Turn, Unavailable, WrongResult, compare
from scripts.bench.load import pump
from scripts.bench.traffic import Traffic

ROOT = Path(__file__).parent.parent


def run_tool(module, *arguments):
    command = [sys.executable, "-m", f"scripts.{module}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=False)


def need(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is only in the bench dependency group")


@pytest.mark.parametrize(
    "name",
    [
        x if x in ("matching", "wide") else pytest.param(x, marks=pytest.mark.slow)
        for x in BENCHMARKS
    ],
)
def test_each_benchmark_does_its_work_and_reports_it(name, tmp_path):
    if name in ("ingest", "ack", "queues") and not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    if module := {"timers": "apscheduler", "queues": "redis"}.get(name):
        need(module)
    done = run_tool("bench", name, "--quick", "--json", tmp_path / "results.json")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "results.json").read_text())["benchmarks"][name]["rows"]
    assert rows
    assert all(row["title"] in done.stdout for row in rows)


def test_another_workload_is_used_and_wrong_work_fails_the_run(tmp_path):
    (tmp_path / "bad.py").write_text(
        "from scripts.bench.workload import rules\n"
        "def events(m, n_rules, seed):\n"
        "    return [{'source': 'shop', 'detail': {}}] * m\n"
    )
    done = run_tool("bench", "delivery", "--quick", "--workload", tmp_path / "bad.py")
    assert done.returncode == 1
    assert "delivery FAILED" in done.stdout
    assert "detail-type is missing" in done.stdout


def test_events_that_reach_no_file_give_no_figure():
    with Daemon() as unrouted, pytest.raises(WrongResult, match="lines in the files: got 0"):
        Traffic(workload, 50).throughput(unrouted, 50)


def test_the_load_generator_keeps_to_its_window():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.shutdown(socket.SHUT_WR)
        with pytest.raises(WrongResult, match="hung up after 0 of 10"):
            pump(ours, [b"a\n", b"b\n"], 10, in_flight=3)
        assert theirs.recv(100) == b"a\nb\na\n"


def test_contenders_take_turns_and_are_compared_round_by_round():
    clock = iter([1, 2, 3, 12, 5, 50])
    run = Run(workload, quick=True, rounds=3, schedules=1)
    ours, theirs = run.interleave(lambda: Sample(next(clock)), lambda: Sample(next(clock)))
    row = compare("title", "unit", ours, "other", theirs)
    assert (row.ratios, row.figure) == ((0.5, 4, 0.1), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "unit"), [("ack", "ms"), ("timers", "µs to insert")])
def test_a_revision_is_measured_side_by_side(name, unit, tmp_path):
    try:
        commit = revision.commit_of("HEAD")
    except Unavailable as reason:
        pytest.skip(f"there is no git history: {reason}")
    done = run_tool("bench", name, "--quick", "--against", "HEAD", "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Above 1, this checkout is better than {commit}" in done.stdout
    row = json.loads((tmp_path / "out.json").read_text())["benchmarks"][name]["rows"][0]
    assert (row["unit"], row["baseline_name"]) == (unit, commit)
    assert row["figure"] == pytest.approx(row["baseline"]["value"] / row["ours"]["value"])


def test_a_daemon_runs_the_tree_it_is_given_or_not_at_all(tmp_path):
    tree = revision.Tree(tmp_path)
    with pytest.raises(AssertionError, match=r"imported .* instead of"), tree.daemon():
        pass
    (tmp_path / "eventd").mkdir()
    (tmp_path / "eventd/__init__.py").touch()
    (tmp_path / "eventd/__main__.py").write_text("raise SystemExit('the other tree ran')")
    with pytest.raises(AssertionError, match="the other tree ran"), tree.daemon():
        pass


def test_side_by_side_cancels_drift_and_puts_the_better_side_above_one():
    slowdown = (1.1**step for step in range(100))

    def turn(cost):
        def take():
            now = cost * next(slowdown)
            return Sample(1 / now, notes={"µs": now})

        return Turn("title", "events/s", take)

    rate, cost = against.compare_turns(turn(1), turn(1.05), "other", least_rounds=3, seconds=0)
    assert rate.ratios == pytest.approx([1.05] * 3)
    assert cost.ratios == pytest.approx([1.05] * 3)


@pytest.mark.parametrize(("rounds", "bounds"), [(5, None), (6, (1, 6)), (20, (6, 15))])
def test_the_interval_of_a_median_follows_the_sign_test(rounds, bounds):
    assert report.interval(range(rounds, 0, -1)) == bounds


def test_rows_become_a_markdown_table():
    rows = [
        compare(
            "Rate", "events/s", [Sample(2000, 1.5), Sample(6000, 2.5)], "floor", [Sample(8000)] * 2
        ),
        Row("Memory", "MB", Sample(108)),
    ]
    assert report.as_markdown(rows).splitlines()[2:] == [
        "| Rate | 4,000 events/s (p99 2 ms) | floor: 8,000 | **0.5** (0.25–0.75) |",
        "| Memory | 108 MB | | |",
    ]


@pytest.mark.slow
def test_fan_out_finds_every_miss_in_the_dlq():
    done = run_tool("bench.flaky_fan_out", "--events", 25)
    assert done.returncode == 0, done.stdout + done.stderr
    table = [line.split() for line in done.stdout.splitlines()[2:5]]
    assert [row[2] for row in table] == ["29.76%", "97.63%", "99.95%"]
    assert table[0][3] == table[0][4] != "0"


def test_fan_out_objects_to_a_lost_delivery_and_to_an_unlikely_share():
    ids = [str(number) for number in range(100)]
    everything = [(event_id, target) for event_id in ids for target in flaky_fan_out.TARGETS]
    letter = {"id": "0", "target": "hook-0", "attempts": 2}

    def problems(retries, arrived, letters):
        return flaky_fan_out.judge(retries, ids, arrived, letters)[1]

    assert problems(1, everything[1:], [letter]) == []
    assert problems(1, everything[1:], []) == ["1 missed, and not in the DLQ"]
    assert problems(1, everything, [letter]) == ["1 in the DLQ without a miss"]
    assert problems(0, everything, []) == ["100 of 100 is too far from 29.76% to be chance"]


@pytest.mark.slow
def test_a_short_soak_stays_flat():
    done = run_tool("bench.soak", "--duration", "2s", "--rate", 1500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-2].split()[1:3] == ["3,000", "30"]


@pytest.mark.parametrize("gauge", ["memory_mb", "wal_mb", "descriptors", "stored_mb", "disk_mb"])
def test_the_soak_objects_to_whatever_grows(gauge):
    flat = soak.Reading(0, 0, 0, 90, 8, 50, needed_mb=100, stored_mb=120, disk_mb=140)
    assert soak.judge([flat] * 30) == []
    growing = [flat._replace(**{gauge: getattr(flat, gauge) + 3 * n}) for n in range(30)]
    (problem,) = soak.judge(growing)
    assert problem.startswith(gauge)
