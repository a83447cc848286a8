"""A check for a whole `$or` pattern whose combinations mostly repeat one another.

Ten choices of `a`, of `b` and of `c` beside 60 plain fields are 63,000 conditions multiplied out,
but only 90 different ones. So the 60 are checked once, the 30 are looked up to see which
combinations could hold, and a combination is compiled only when an event first calls for it.
"""

from collections import Counter
from itertools import chain
from typing import Any

from eventd.core.patterns.checks import Check
from eventd.core.patterns.effort import Overrun, Room, Work, room_of
from eventd.core.patterns.fields import Field
from eventd.core.patterns.filing import FILING_WORK, MAX_FILED_VALUES, filed_size
from eventd.core.patterns.model import Clause, Condition, common_conditions

MIN_CONDITIONS = 128  # Fewer are cheap enough to index one combination at a time.
MIN_REPEATS = 4
MAX_QUICK_TRIES = 8


def is_repetitive(clauses: tuple[Clause, ...]) -> bool:
    total = sum(map(len, clauses))
    return total >= MIN_CONDITIONS and total >= MIN_REPEATS * len(set(chain(*clauses)))


class Branches:
    def __init__(self, clauses: tuple[Clause, ...]) -> None:
        self.clauses = clauses
        self.required = tuple(c for c in common_conditions(clauses) if not c.or_absent)
        self._gate = Check(self.required)
        self._fields = Field()
        self._needs: list[frozenset[Condition]] = []  # What each clause needs `_fields` to find.
        self._by_rarest_need: dict[Condition | None, list[int]] = {}
        self._checks: dict[int, Check] = {}

    def prepare(self) -> Work[None]:
        self._gate.compile()
        yield self._gate.compile_work()
        uses: Counter[Condition] = Counter()
        for clause in self.clauses:
            uses.update(clause)
            yield len(clause) // 2
        filed = set()
        for condition, count in uses.items():
            size = filed_size(condition)
            if count < len(self.clauses) and not condition.or_absent and size <= MAX_FILED_VALUES:
                self._fields.add(condition, condition)
                filed.add(condition)
                yield FILING_WORK * size
        for number, clause in enumerate(self.clauses):
            needs = frozenset(filed.intersection(clause))
            self._needs.append(needs)
            rarest = min(needs, key=uses.__getitem__, default=None)
            self._by_rarest_need.setdefault(rarest, []).append(number)
            yield 10 + len(clause) // 2

    def test(self, event: Any, check: Check, shared: Room) -> bool:
        room = room_of(shared)
        if not self._gate.test(event, self._gate, room):
            return False
        accepted = self._fields.accepting(event, room)
        tries = 0
        for need in (*accepted, None):
            for number in self._by_rarest_need.get(need, ()):
                if self._needs[number] <= accepted:
                    tries += 1
                    if tries > MAX_QUICK_TRIES:
                        raise Overrun
                    if self._holds(number, event, room // tries):
                        return True
        return False

    def _holds(self, number: int, event: Any, room: int) -> bool:
        check = self._checks.get(number)
        if check is None:
            self._checks[number] = Check(self.clauses[number]).compile()
            raise Overrun  # Compiling took all the room.
        return bool(check.test(event, check, room))
