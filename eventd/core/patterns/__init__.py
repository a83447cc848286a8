"""EventBridge's event patterns: parsing, matching one or very many, and explaining a miss."""

from eventd.core.patterns.explain import Miss, first_miss
from eventd.core.patterns.model import Pattern, PatternError, uses_wildcard
from eventd.core.patterns.parse import parse_pattern, parse_plain
from eventd.core.patterns.repeats import pattern_warnings
from eventd.core.patterns.ruleset import RuleSet
from eventd.core.patterns.single import matches
from eventd.core.patterns.stepped import SteppedRuleSet

__all__ = [
    "Miss",
    "Pattern",
    "PatternError",
    "RuleSet",
    "SteppedRuleSet",
    "first_miss",
    "matches",
    "parse_pattern",
    "parse_plain",
    "pattern_warnings",
    "uses_wildcard",
]
