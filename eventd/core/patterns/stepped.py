"""A rule set whose long jobs can be done a little at a time, between an event loop's other work."""

from collections.abc import Generator, Iterator, Mapping
from itertools import islice
from typing import Any

from eventd.core.patterns.effort import Overrun, Pace
from eventd.core.patterns.entries import Entry
from eventd.core.patterns.overflow import Overflow
from eventd.core.patterns.parse import PatternSource
from eventd.core.patterns.ruleset import RuleSet

QUICK_TESTS_PER_STEP = 32  # Each may take a millisecond or two, though most take microseconds.

Matching = Generator[None, None, list[str]]


class SteppedRuleSet(RuleSet):
    """Each generator does what its namesake does, and yields after a few milliseconds' work."""

    def start_match(self, event: Any) -> list[str] | Matching:
        """The names, if one step finds them; otherwise the steps that are left.

        Most matches take one step, and a generator would add a tenth to their cost.
        """
        if not isinstance(event, dict):
            return []
        names: list[str] = []
        branches = False
        found = self._root.entries.copy()
        untried = iter(found)
        for entry in islice(untried, QUICK_TESTS_PER_STEP):
            test = entry.test
            try:
                if not test(event, entry, found):
                    continue
            except Overrun:
                return _finish_match(event, found, untried, names, entry)
            names.append(entry.name)
            if entry.is_branch:
                branches = True
        if len(found) > QUICK_TESTS_PER_STEP:
            return _finish_match(event, found, untried, names, None)
        if branches:
            names = list(dict.fromkeys(names))
        names.sort()
        return names

    def match_in_steps(self, event: Any) -> Matching:
        """Other matches may run between steps, but no change. It may be abandoned."""
        started = self.start_match(event)
        return started if isinstance(started, list) else (yield from started)

    def add_in_steps(self, name: str, pattern: PatternSource) -> Generator[None, None, None]:
        """Matches may run between steps, and may give `name`. No other change may. Finish it.

        A bad pattern raises PatternError, perhaps after some steps, and changes nothing.
        """
        return Pace().run(self._add(name, pattern))

    def add_new_in_steps(
        self, patterns: Mapping[str, PatternSource]
    ) -> Generator[None, None, None]:
        """`add_in_steps` for many at once. Their names must be new, and their patterns valid."""
        return Pace().run(self._add_new(patterns))

    def remove_in_steps(self, name: str) -> Generator[None, None, None]:
        """Matches may run between steps, and may give `name`. No other change may. Finish it."""
        return Pace().run(self._remove(name))


def _finish_match(
    event: dict[str, Any],
    found: list[Entry],
    untried: Iterator[Entry],
    names: list[str],
    overrun: Entry | None,
) -> Matching:
    overflow, pace = None, Pace()
    if overrun is not None:
        overflow = Overflow(event, found)
        if (yield from pace.run(overflow.test(overrun))):
            names.append(overrun.name)
    for number, entry in enumerate(untried):
        if not number % QUICK_TESTS_PER_STEP:
            yield
        try:
            holds = entry.test(event, entry, found)
        except Overrun:
            overflow = overflow or Overflow(event, found)
            holds = yield from pace.run(overflow.test(entry))
        if holds:
            names.append(entry.name)
    return sorted(set(names))
