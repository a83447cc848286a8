"""A rule set whose long jobs can be done a little at a time, between an event loop's other work."""

from collections.abc import Generator
from typing import Any

from eventd.core.patterns.effort import Overrun, Pace
from eventd.core.patterns.overflow import Overflow
from eventd.core.patterns.parse import PatternSource
from eventd.core.patterns.ruleset import RuleSet

QUICK_TESTS_PER_STEP = 32  # Each may take a millisecond or two, though most take microseconds.


class SteppedRuleSet(RuleSet):
    """Each generator does what its namesake does, and yields after a few milliseconds' work."""

    def match_in_steps(self, event: Any) -> Generator[None, None, list[str]]:
        """Other matches may run between steps, but no change. It may be abandoned."""
        if not isinstance(event, dict):
            return []
        # `match` keeps its own copy of this loop, to spare its callers the cost of a generator.
        names = []
        branches = False
        overflow = pace = None
        tests_left = QUICK_TESTS_PER_STEP
        found = self._root.entries.copy()
        for entry in found:
            if not tests_left:
                yield
                tests_left = QUICK_TESTS_PER_STEP
            tests_left -= 1
            test = entry.test
            try:
                if not test(event, entry, found):
                    continue
            except Overrun:
                overflow, pace = overflow or Overflow(event, found), pace or Pace()
                if not (yield from pace.run(overflow.test(entry))):
                    continue
            names.append(entry.name)
            if entry.is_branch:
                branches = True
        if branches:
            names = list(dict.fromkeys(names))
        names.sort()
        return names

    def add_in_steps(self, name: str, pattern: PatternSource) -> Generator[None, None, None]:
        """Matches may run between steps, and may give `name`. No other change may. Finish it.

        A bad pattern raises PatternError, perhaps after some steps, and changes nothing.
        """
        return Pace().run(self._add(name, pattern))

    def remove_in_steps(self, name: str) -> Generator[None, None, None]:
        """Matches may run between steps, and may give `name`. No other change may. Finish it."""
        return Pace().run(self._remove(name))
