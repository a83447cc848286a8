"""A rule set whose long jobs can be done a little at a time, between an event loop's other work."""

from collections.abc import Generator
from typing import Any

from eventd.core.patterns.parse import PatternSource
from eventd.core.patterns.ruleset import RuleSet


class SteppedRuleSet(RuleSet):
    """Each generator does what its namesake does, and yields wherever the caller may pause."""

    def match_in_steps(self, event: Any) -> Generator[None, None, list[str]]:
        """Other matches may run between steps, but no change. It may be abandoned."""
        yield from ()
        return self.match(event)

    def add_in_steps(self, name: str, pattern: PatternSource) -> Generator[None, None, None]:
        """Matches may run between steps, but no other change."""
        yield from ()
        self.add(name, pattern)

    def remove_in_steps(self, name: str) -> Generator[None, None, None]:
        """Matches may run between steps, but no other change."""
        yield from ()
        self.remove(name)
