"""Answers many questions about one large event, reading each part of it only once.

Each condition becomes the set of places whose leaf it accepts. Same-element consistency is then
an intersection, taken from the deepest column up, so no clause visits the elements one by one.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, product
from math import prod
from typing import Any, NamedTuple

from eventd.core.patterns import reference
from eventd.core.patterns.bits import BITS_PER_WORK
from eventd.core.patterns.columns import Column
from eventd.core.patterns.effort import Work
from eventd.core.patterns.leaves import spellings
from eventd.core.patterns.model import Clause, Condition, Path, common_conditions

# Each spelling of a path in the event is another way to meet its condition, and the ways multiply.
MAX_COMBINED_WAYS = 256
MAX_KEPT_BITS = 2**28  # Of answers kept for other clauses that have the same condition.


class _Demand(NamedTuple):
    """What a condition asks of one column."""

    column: Column
    accepted: int
    forbidden: int  # Leaves that must be out of sight unless an accepted one is picked.
    optional: bool


class _Options(NamedTuple):
    """The ways to meet a condition. There are several only if the event spells its path so."""

    ways: list[tuple[_Demand, ...]]
    offers: tuple[_Demand, ...] = ()  # Whichever way is taken, these leaves can pick an element.


_NEVER = _Options([])
_ALWAYS = _Options([()])


class _Tally:
    """What the demands at and under one column make of each of its places."""

    __slots__ = ("met", "optional", "seen", "sound")

    def __init__(self) -> None:
        self.sound = -1  # Every demand is satisfied.
        self.met = 0  # Some leaf is accepted, so the element can be picked.
        self.seen = 0  # Some leaf is there. It matters only while all demands are optional.
        self.optional = True

    def add(self, met: int, seen: int, optional: bool) -> None:
        self.sound &= met | ~seen if optional else met
        self.met |= met
        self.seen |= seen
        self.optional &= optional


class Survey:
    """Finish each question before asking the next."""

    def __init__(self, event: dict[str, Any]) -> None:
        self.root = Column.of(event)
        self._event = event
        self._columns: dict[Path, list[Column]] = {}
        self._options: dict[Condition, _Options] = {}
        self._kept_bits = 0

    def any_holds(self, clauses: Sequence[Clause]) -> Work[bool]:
        if len(clauses) > 1:
            required = [c for c in common_conditions(clauses) if not c.or_absent]
            yield sum(map(len, clauses)) // 4
            if not (yield from self.holds(required)):
                return False
        for clause in clauses:
            if (yield from self.holds(clause)):
                return True
        return False

    def holds(self, clause: Sequence[Condition]) -> Work[bool]:
        yield 5 + len(clause)
        choices = []
        offers: list[_Demand] = []
        for condition in clause:
            options = self._options.get(condition) or (yield from self._find_options(condition))
            if options is _NEVER:
                return False
            if options is not _ALWAYS:
                choices.append(options.ways)
                offers += options.offers
        if not choices or (len(choices) == 1 and not any(d.optional for d in choices[0][0])):
            return True
        if prod(map(len, choices)) > MAX_COMBINED_WAYS:
            return (yield from reference.holds_in_steps(tuple(clause), self._event))
        for chosen in product(*choices):
            if (yield from self._agree(chain(offers, *chosen))):
                return True
        return False

    def _find_options(self, condition: Condition) -> Work[_Options]:
        if self._kept_bits > MAX_KEPT_BITS:
            self._options, self._kept_bits = {}, 0
        if condition.path not in self._columns:
            self._columns[condition.path] = yield from self._with_leaves_at(condition.path)
        accepted = {}
        for column in self._columns[condition.path]:
            accepted[column] = yield from column.accepted(condition)
            self._kept_bits += accepted[column].bit_length()
        options = self._options[condition] = _options(accepted, condition.or_absent)
        return options

    def _with_leaves_at(self, path: Path) -> Work[list[Column]]:
        reached = [(self.root, 0)]
        for column, depth in reached:
            if depth < len(path):
                present = yield from column.keys()
                keys = spellings(path[depth:]) if column.dotted_keys else [path[depth]]
                yield 5 * len(keys)
                for end, key in enumerate(keys, depth + 1):
                    if key in present:
                        reached.append(((yield from column.child(key)), end))
        return [column for column, depth in reached if depth == len(path) and column.leaves]

    def _agree(self, demands: Iterable[_Demand]) -> Work[bool]:
        """Whether one pick from each array satisfies them all."""
        levels: dict[int, dict[Column, _Tally]] = {}

        def tally_of(column: Column) -> _Tally:
            level = levels.setdefault(column.depth, {})
            return level.get(column) or level.setdefault(column, _Tally())

        for column, accepted, forbidden, optional in demands:
            tally_of(column).add(accepted, forbidden, optional)
        for depth in range(max(levels), 0, -1):
            for column, tally in levels[depth].items():
                met, seen = tally.sound & tally.met, tally.seen if tally.optional else 0
                yield 15 + 8 * (tally.met.bit_length() + seen.bit_length()) // BITS_PER_WORK
                if not met and not tally.optional:
                    return False
                if column.runs:
                    met = yield from column.runs.holders_of(met)
                    seen = seen and (yield from column.runs.holders_of(seen))
                assert column.parent
                tally_of(column.parent).add(met, seen, tally.optional)
        return bool(tally_of(self.root).sound & 1)


def _options(accepted: dict[Column, int], or_absent: bool) -> _Options:
    """Given the accepted places of each column that has leaves at the condition's path."""
    in_arrays = [(column, bits) for column, bits in accepted.items() if bits and column.in_array]
    offers = tuple(_Demand(column, bits, 0, True) for column, bits in in_arrays)
    if any(bits and not column.in_array for column, bits in accepted.items()):
        return _Options([()], offers) if offers else _ALWAYS
    ways: list[tuple[_Demand, ...]]
    ways = [(_Demand(column, bits, 0, False),) for column, bits in in_arrays]
    if or_absent and all(column.in_array for column in accepted):
        if not accepted:
            return _ALWAYS
        unseen = tuple(_Demand(c, bits, c.leaf_bits, True) for c, bits in accepted.items())
        ways = [*ways, unseen] if len(accepted) > 1 else [unseen]
    return _Options(ways, offers if len(accepted) > 1 else ()) if ways else _NEVER
