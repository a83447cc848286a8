"""What the benchmarks share. Each is a module whose `measure(run)` yields rows."""

import gc
from dataclasses import dataclass, field
from statistics import median
from types import ModuleType

SEED = 1


class WrongResult(Exception):
    """The work that was timed was not done properly, so its figure means nothing."""


class Unavailable(Exception):
    """Something that a benchmark needs is not installed."""


def expect(what, got, wanted):
    if got != wanted:
        raise WrongResult(f"{what}: got {got!r:.300}, expected {wanted!r:.300}")


@dataclass(frozen=True)
class Run:
    workload: ModuleType
    quick: bool
    rounds: int
    schedules: int

    def size(self, full, quick):
        return quick if self.quick else full

    def interleave(self, *contenders):
        """Each contender's samples, taken in turns so that a busy spell slows all alike."""
        samples = [[] for _ in contenders]
        turns = list(zip(contenders, samples, strict=True))
        for _ in range(self.rounds):
            for contender, taken in turns:
                gc.collect()
                taken.append(contender())
            turns.reverse()  # Nobody always runs in the same one's wake.
        return samples


@dataclass(frozen=True)
class Sample:
    value: float
    p99_ms: float | None = None
    notes: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Goal:
    """Bounds on a row's ratio, or on its value if it has no ratio."""

    must: float | None = None
    aim: float | None = None
    at_most: bool = False

    def reaches(self, figure, bound):
        return figure <= bound if self.at_most else figure >= bound


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    ours: Sample
    goal: Goal | None = None
    baseline_name: str | None = None
    baseline: Sample | None = None
    ratios: tuple[float, ...] = ()  # One for each round.

    @property
    def figure(self):
        return median(self.ratios) if self.ratios else self.ours.value

    @property
    def verdict(self):
        goal = self.goal
        if goal is None:
            return ""
        if goal.aim is not None and goal.reaches(self.figure, goal.aim):
            return "aim met"
        if goal.must is None:
            return "short of aim"
        return "met" if goal.reaches(self.figure, goal.must) else "MISSED"


def compare(title, unit, ours, baseline_name, theirs, goal=None):
    ratios = tuple(a.value / b.value for a, b in zip(ours, theirs, strict=True))
    return Row(title, unit, middle(ours), goal, baseline_name, middle(theirs), ratios)


def middle(samples):
    """The median of each figure over the rounds."""
    first = samples[0]
    return Sample(
        median(sample.value for sample in samples),
        None if first.p99_ms is None else median(sample.p99_ms for sample in samples),
        {name: median(sample.notes[name] for sample in samples) for name in first.notes},
    )


def p99_ms(times_s):
    return sorted(times_s)[len(times_s) * 99 // 100] * 1000


def latency(times_s):
    return Sample(median(times_s) * 1000, p99_ms(times_s))
