"""Turns a rule into the entries that the index holds, none of them slow to file or to move."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from eventd.core.patterns.branches import Branches, is_repetitive
from eventd.core.patterns.census import Census
from eventd.core.patterns.checks import Check
from eventd.core.patterns.effort import Work
from eventd.core.patterns.filing import FILING_WORK, MAX_FILED_VALUES, filed_size
from eventd.core.patterns.model import Clause, Condition

if TYPE_CHECKING:
    from eventd.core.patterns.nodes import Node

MAX_OPERATORS = 256  # A longer list is cut up, as if by `$or`.
MAX_RECOMPILED_CONDITIONS = 12


class Entry(Check):
    """What a look-up finds: a clause of a rule, or the probe that looks up a node's children.

    A probe is a test that never passes, but adds the entries it finds to those still to be tried.
    """

    __slots__ = ("is_branch", "keys", "name", "node")
    node: "Node"

    def __init__(self, name: str = "", clause: Clause = (), is_branch: bool = False) -> None:
        super().__init__(clause)
        self.name = name
        self.keys = clause  # The conditions that it may be filed under.
        self.is_branch = is_branch  # Of an `$or`, so other entries may give the same name.

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (self.clause,)

    def settle(self, node: "Node", moved_down: bool) -> int:
        """Get ready to be tried at `node`, and say how much work that took."""
        self.node = node
        if moved_down and len(self.clause) > MAX_RECOMPILED_CONDITIONS:
            return 0  # What was proven higher up still is.
        return self.compile(proven=node.taken).compile_work()


class _BranchesEntry(Entry):
    __slots__ = ("_branches",)

    def __init__(self, name: str, branches: Branches) -> None:
        super().__init__(name, branches.clauses[0])
        self._branches, self.test = branches, branches.test

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return self._branches.clauses

    def settle(self, node: "Node", moved_down: bool) -> int:
        self.node = node
        return 0


def make_entries(name: str, clauses: tuple[Clause, ...], census: Census) -> Work[list[Entry]]:
    """The entries' keys are counted in the census."""
    if len(clauses) > 1 and is_repetitive(clauses):
        branches = Branches(clauses)
        yield from branches.prepare()
        entry: Entry = _BranchesEntry(name, branches)
        entry.keys = census.enter(_affordable(branches.required), entry)
        return [entry]
    entries = []
    for clause in clauses:
        size = census.size(clause)
        if size <= MAX_OPERATORS:
            entry = Entry(name, clause, len(clauses) > 1)
            entry.clause = entry.keys = census.enter(clause, entry)
            entries.append(entry)
            yield FILING_WORK * size
            continue
        for part in _cut_up(clause):
            entry = Entry(name, part, is_branch=True)
            entry.keys = census.enter(_affordable(part), entry)
            entries.append(entry)
            yield FILING_WORK * (len(part) + min(size, MAX_FILED_VALUES))
    return entries


def _cut_up(clause: Clause) -> Iterator[Clause]:
    """Clauses that between them say the same, each with a part of the longest list of operators."""
    longest = max(clause, key=lambda condition: len(condition.operators))
    if len(longest.operators) <= MAX_OPERATORS or longest.or_absent:
        yield clause
        return
    others = tuple(condition for condition in clause if condition is not longest)
    if longest.values:
        yield (Condition(longest.path, longest.values, (), or_absent=False), *others)
    for start in range(0, len(longest.operators), MAX_OPERATORS):
        operators = longest.operators[start : start + MAX_OPERATORS]
        yield (Condition(longest.path, frozenset(), operators, or_absent=False), *others)


def _affordable(clause: Clause) -> Clause:
    """The conditions, in order, that fit within one limit for the lot."""
    keys, room = [], MAX_FILED_VALUES
    for condition in clause:
        if not condition.or_absent and (size := filed_size(condition)) <= room:
            keys.append(condition)
            room -= size
    return tuple(keys)
