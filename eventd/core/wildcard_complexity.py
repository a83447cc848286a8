"""The score by which AWS refuses a wildcard as too complex.

It is the most prefixes of one field's wildcards that a single value can match at once. For `*.png`
and `*.gif`, the value `a.` matches `*` and `*.` of each, so they score 4.

A star that has been reached stays matched. So the worst value first reaches every star that it can,
and then ends with the start of some text that follows one.
"""

from eventd.core.patterns.model import AnythingBut, Condition, Pattern, Wildcard

MAX_SCORE = 10


def too_complex(pattern: Pattern) -> Condition | None:
    """The first field whose score is over the limit."""
    conditions = dict.fromkeys(condition for clause in pattern.clauses for condition in clause)
    return next((each for each in conditions if score(each) > MAX_SCORE), None)


def score(condition: Condition) -> int:
    """Counting stops once it is over the limit."""
    wildcards = [
        inner
        for operator in condition.operators
        for inner in (operator.operators if isinstance(operator, AnythingBut) else (operator,))
        if isinstance(inner, Wildcard) and inner.tail is not None
    ]
    worst = 0
    for head in {wildcard.head for wildcard in wildcards}:
        reached = {wildcard for wildcard in wildcards if head.startswith(wildcard.head)}
        texts = [text for each in reached for text in (*each.middles, each.tail or "")]
        worst = max(worst, len(texts) + _most_begun(texts, MAX_SCORE - len(texts)))
        if worst > MAX_SCORE:
            break
    return worst


def _most_begun(texts: list[str], enough: int) -> int:
    """How many beginnings of the texts a value can end with."""
    most = 0
    for value in texts:
        unmatched: list[str] = []  # What is left of each text that has begun.
        for character in value:
            if most > enough:
                return most
            unmatched = [rest[1:] for rest in unmatched + texts if rest.startswith(character)]
            most = max(most, len(unmatched))
    return most
