"""Which of a clause's conditions to file it under.

The rules themselves are the guide: a value that few of them name is taken to be rare in events.
"""

from collections import defaultdict
from operator import attrgetter
from typing import Any

from eventd.core.patterns.filing import filed_size, is_broad
from eventd.core.patterns.model import Clause, Condition, Path, Prefix, Wildcard

MAX_GROUPING_LEVELS = 3
COMMON_USES = 8

_path_of = attrgetter("path")


class _Tally:
    __slots__ = ("condition", "first_users", "head", "is_broad", "is_grouping", "size", "uses")

    def __init__(self, condition: Condition) -> None:
        self.condition = condition  # The copy that all equal conditions share.
        self.uses = 0
        self.size = filed_size(condition)
        self.is_broad = any(map(is_broad, condition.operators))
        self.head = _head_of_wildcard(condition) if condition.operators else None
        # One value for a top-level field tends to say what kind of event this is. Grouping by
        # those first, in a fixed order, spares an event the fields that other kinds have.
        self.is_grouping = len(condition.path) == len(condition.values) == 1 and not (
            condition.operators or condition.or_absent
        )
        self.first_users: tuple[Any, ...] | None = ()  # None once it has proved common.


class Census:
    def __init__(self) -> None:
        self._tallies: dict[Condition, _Tally] = {}
        self._conditions_by_value: defaultdict[Path, dict[Any, int]] = defaultdict(dict)
        # Users that took a condition for rare, which has since proved common. The index empties it.
        self.misled: list[tuple[Any, Condition]] = []

    def size(self, clause: Clause) -> int:
        """The sum of each condition's `filed_size`."""
        size = 0
        for condition in clause:
            tally = self._tallies.get(condition)
            size += tally.size if tally else filed_size(condition)
        return size

    def enter(self, clause: Clause, user: object) -> Clause:
        """Count one use of each condition, and return the copies that equal conditions share."""
        shared = []
        for condition in clause:
            tally = self._tallies.get(condition) or self._add(condition)
            tally.uses += 1
            if tally.first_users is not None:
                if tally.uses < COMMON_USES:
                    tally.first_users += (user,)
                else:
                    self.misled += [(each, tally.condition) for each in tally.first_users]
                    tally.first_users = None
            shared.append(tally.condition)
        return tuple(shared)

    def leave(self, clause: Clause, user: object) -> None:
        for condition in clause:
            tally = self._tallies[condition]
            tally.uses -= 1
            if not tally.uses:
                self._drop(condition)
            elif tally.first_users:
                tally.first_users = tuple(each for each in tally.first_users if each is not user)

    def steps(self, clause: Clause, taken: Clause) -> list[Condition]:
        """The conditions to look a clause up by, in order, after those already `taken`."""
        known, steps, options = set(taken), [], []
        for condition in clause:
            if not condition.or_absent and condition not in known:
                if (tally := self._tallies[condition]).is_grouping:
                    steps.append(condition)
                else:
                    options.append(tally)
        steps.sort(key=_path_of, reverse=True)
        while steps and len(taken) + len(steps) > MAX_GROUPING_LEVELS:
            options.append(self._tallies[steps.pop()])
        if len(options) > 1:
            options.sort(key=self._commonness)
        for tally in options:
            if tally.head and tally.head not in known:
                steps.append(tally.head)
            steps.append(tally.condition)
        return steps

    def _commonness(self, tally: _Tally) -> tuple[bool, int]:
        condition, sharing = tally.condition, 0
        counts = self._conditions_by_value[condition.path]
        for value in (*condition.values, *condition.operators):
            sharing += counts[value]
        return tally.is_broad, sharing * tally.uses

    def _add(self, condition: Condition) -> _Tally:
        for value in (*condition.values, *condition.operators):
            counts = self._conditions_by_value[condition.path]
            counts[value] = counts.get(value, 0) + 1
        tally = self._tallies[condition] = _Tally(condition)
        return tally

    def _drop(self, condition: Condition) -> None:
        del self._tallies[condition]
        for value in (*condition.values, *condition.operators):
            counts = self._conditions_by_value[condition.path]
            counts[value] -= 1
            if not counts[value]:
                del counts[value]
            if not counts:
                del self._conditions_by_value[condition.path]


def _head_of_wildcard(condition: Condition) -> Condition | None:
    """The prefix that a lone wildcard implies. Going by that first lets the two share a table."""
    wildcard, *others = condition.operators
    if type(wildcard) is not Wildcard or others or condition.values:
        return None
    if not wildcard.head or wildcard.tail is None:
        return None
    return Condition(condition.path, frozenset(), (Prefix(wildcard.head),), or_absent=False)
