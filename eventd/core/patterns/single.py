"""One pattern against one event, with nothing prepared."""

from typing import Any

from eventd.core.patterns.effort import finish, fits, tries
from eventd.core.patterns.model import Pattern
from eventd.core.patterns.reference import holds
from eventd.core.patterns.survey import Survey

MAX_PLAIN_WORK = 4096  # Tests times values. Past this a survey repays making it.


def matches(pattern: Pattern, event: Any) -> bool:
    """Whether a parsed JSON object matches the pattern."""
    if not isinstance(event, dict):
        return False
    cost = sum([1 + tries(c.operators) for clause in pattern.clauses for c in clause])
    if fits(event, MAX_PLAIN_WORK // cost):
        return any(holds(clause, event) for clause in pattern.clauses)
    return finish(Survey(event).any_holds(pattern.clauses))
