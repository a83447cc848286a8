"""Named patterns, matched together."""

from typing import Any

from eventd.core.patterns.model import Pattern
from eventd.core.patterns.parse import PatternSource, parse_pattern
from eventd.core.patterns.reference import matches


class RuleSet:
    """Named patterns, matched together."""

    def __init__(self) -> None:
        self._rules: dict[str, Pattern] = {}

    def add(self, name: str, pattern: PatternSource) -> None:
        """Add or replace a rule. A bad pattern raises PatternError and changes nothing."""
        self._rules[name] = parse_pattern(pattern)

    def remove(self, name: str) -> None:
        """Remove a rule, or raise KeyError."""
        del self._rules[name]

    def match(self, event: Any) -> list[str]:
        """The sorted names of the rules that a parsed JSON object matches."""
        return sorted(name for name, pattern in self._rules.items() if matches(pattern, event))

    def __len__(self) -> int:
        return len(self._rules)

    def __contains__(self, name: object) -> bool:
        return name in self._rules
