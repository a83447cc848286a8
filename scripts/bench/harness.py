"""What the benchmarks share.

Each is a module whose `measure(run)` yields rows. To be compared with another revision it also has
`turns(run, new_daemon)`, or `turns_in_process(run)` if it calls eventd's own code.
"""

import gc
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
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
class Turn:
    """A short piece of work that can be done again and again. Its samples' notes are all costs."""

    title: str
    unit: str  # A rate if it ends in /s, and otherwise a cost.
    take: Callable[[], Sample]


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    ours: Sample
    _: KW_ONLY
    baseline_name: str | None = None
    baseline: Sample | None = None
    ratios: tuple[float, ...] = ()  # One for each round.

    @property
    def figure(self):
        return median(self.ratios) if self.ratios else self.ours.value


def compare(title, unit, ours, baseline_name, theirs):
    ratios = tuple(a.value / b.value for a, b in zip(ours, theirs, strict=True))
    return Row(
        title,
        unit,
        middle(ours),
        baseline_name=baseline_name,
        baseline=middle(theirs),
        ratios=ratios,
    )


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


def latency(times_s, notes=()):
    return Sample(median(times_s) * 1000, p99_ms(times_s), dict(notes))
