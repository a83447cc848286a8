"""One benchmark on two trees, side by side.

A shared host's speed drifts within seconds. So both sides stay alive and take short turns in the
order ABBA, which cancels a steady drift, and each such round gives one ratio.
"""

import gc
import importlib
import time
from contextlib import closing
from statistics import geometric_mean, median

from scripts.bench import worker
from scripts.bench.harness import Row, Sample, Unavailable

IN_PROCESS_SHARE = 0.25  # Of the time. These wait for no disk or socket, so they vary less.


def measure(name, run, trees, other_name, seconds):
    module = importlib.import_module(f"scripts.bench.{name}")
    if hasattr(module, "turns"):
        ours, theirs = (module.turns(run, tree.daemon) for tree in trees)
    elif hasattr(module, "turns_in_process"):
        ours, theirs = (worker.turns(name, run, tree) for tree in trees)
        seconds *= IN_PROCESS_SHARE
    else:
        raise Unavailable("it has no side-by-side form")
    with closing(ours), closing(theirs):
        for our_turn, their_turn in zip(ours, theirs, strict=True):
            yield from compare_turns(our_turn, their_turn, other_name, run.rounds, seconds)


def compare_turns(ours, theirs, other_name, least_rounds, seconds):
    """A row for each figure in the samples. A ratio above 1 means that ours is better."""
    for turn in ours, theirs:
        turn.take()  # To warm up.
    rounds, end_s = [], time.monotonic() + seconds
    gc.freeze()  # A collection of the whole workload would land in one side's turn.
    while len(rounds) < least_rounds or time.monotonic() < end_s:
        rounds.append([_figures(turn) for turn in (ours, theirs, theirs, ours)])
    gc.unfreeze()
    for unit in rounds[0][0]:
        pairs = [
            (geometric_mean([a[unit], d[unit]]), geometric_mean([b[unit], c[unit]]))
            for a, b, c, d in rounds
        ]
        yield Row(
            ours.title,
            unit,
            Sample(median(our for our, _ in pairs)),
            baseline_name=other_name,
            baseline=Sample(median(their for _, their in pairs)),
            ratios=tuple(a / b if unit.endswith("/s") else b / a for a, b in pairs),
        )


def _figures(turn):
    sample = turn.take()
    slowest = {} if sample.p99_ms is None else {"ms at p99": sample.p99_ms}
    return {turn.unit: sample.value} | sample.notes | slowest
