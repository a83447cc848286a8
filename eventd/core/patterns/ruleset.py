"""Many rules matched at once, through a tree of conditions.

Each clause of each rule waits at one node. An event reaches a node when it has a leaf that the
node's condition accepts, which the parent's tables find without trying its children in turn:

    root ─ source: shop ─┬─ detail.user: ann ──── rules 1 and 2
                         └─ detail.key: prefix a/ ─ rule 3

The few clauses at the nodes reached are then checked. A clause stays at a node until that grows
crowded, and then moves down by one more of its conditions, so no change touches more than a few.
A look-up or check that would be slow on a large event gives way to one survey that they all share.
"""

from collections.abc import Mapping
from typing import Any

from eventd.core.patterns.census import Census
from eventd.core.patterns.effort import Overrun, Work, finish
from eventd.core.patterns.entries import Entry, make_entries
from eventd.core.patterns.filing import FILING_WORK, filed_size
from eventd.core.patterns.model import Condition, Pattern
from eventd.core.patterns.nodes import Node
from eventd.core.patterns.overflow import Overflow
from eventd.core.patterns.parse import PatternSource, parse_in_steps

CROWD = 4  # Checking this many clauses costs about as much as another look-up.
MAX_LEVELS = 8


class RuleSet:
    """Named EventBridge patterns, matched together.

    >>> rules = RuleSet()
    >>> rules.add("big", {"detail": {"total": [{"numeric": [">", 100]}]}})
    >>> rules.match({"detail": {"total": 250}})
    ['big']

    Several threads may match at once, but do not add or remove while another is.
    """

    def __init__(self) -> None:
        self._rules: dict[str, list[Entry]] = {}
        self._census = Census()
        self._root = Node(None, ())

    def add(self, name: str, pattern: PatternSource) -> None:
        """Add a rule from a dict or JSON text, replacing any of the same name.

        A bad pattern raises PatternError and changes nothing.
        """
        finish(self._add(name, pattern))

    def remove(self, name: str) -> None:
        """Remove a rule, or raise KeyError if there is none of that name."""
        finish(self._remove(name))

    def match(self, event: Any) -> list[str]:
        """The names, sorted, of the rules that a parsed JSON object matches."""
        if not isinstance(event, dict):
            return []
        names = []
        branches = False
        overflow = None
        found = self._root.entries.copy()
        for entry in found:
            test = entry.test
            try:
                if not test(event, entry, found):
                    continue
            except Overrun:
                overflow = overflow or Overflow(event, found)
                if not finish(overflow.test(entry)):
                    continue
            names.append(entry.name)
            if entry.is_branch:
                branches = True
        if branches:
            names = list(dict.fromkeys(names))
        names.sort()
        return names

    def __len__(self) -> int:
        return len(self._rules)

    def __contains__(self, name: object) -> bool:
        return name in self._rules

    def _add(self, name: str, pattern: PatternSource) -> Work[None]:
        if not isinstance(name, str):
            raise TypeError(f"a rule's name is a string, not {type(name).__name__}")
        parsed = yield from parse_in_steps(pattern)
        if name in self._rules:
            yield from self._remove(name)
        yield from self._add_new({name: parsed})

    def _add_new(self, patterns: Mapping[str, PatternSource]) -> Work[None]:
        """All are counted before any is placed, which is quicker than taking turns."""
        added: list[Entry] = []
        for name, pattern in patterns.items():
            if type(pattern) is not Pattern:
                pattern = yield from parse_in_steps(pattern)
            self._rules[name] = yield from make_entries(name, pattern.clauses, self._census)
            added += self._rules[name]
        for entry in added:
            yield from self._place(entry, self._root)
        while self._census.misled:
            yield from self._refile(*self._census.misled.pop())

    def _remove(self, name: str) -> Work[None]:
        for entry in self._rules.pop(name):
            work = entry.node.withdraw(entry)
            self._census.leave(entry.keys, entry)
            yield work + FILING_WORK * sum(map(filed_size, entry.keys))

    def _refile(self, entry: Entry, common: Condition) -> Work[None]:
        """Move an entry from under a condition that it would no longer choose.

        Or the choices of the first few rules would have every event look at fields in vain.
        """
        yield FILING_WORK + len(entry.keys)
        if common in entry.node.taken:
            node = entry.node
            while common in node.taken and node.parent:
                node = node.parent
            if self._next_step(entry, node) != common:
                yield from self._place(entry, node, leaving=entry.node)

    def _place(self, entry: Entry, node: Node, leaving: Node | None = None) -> Work[None]:
        """It yields only when every entry is at exactly one node, and compiled for that node."""
        for step in self._steps(entry, node) if node.children else ():
            node = node.child(step)
            if not node.children:
                break
        moved_down = leaving is not None and leaving.taken == node.taken[: len(leaving.taken)]
        work = entry.settle(node, moved_down) + node.enter(entry)
        if leaving:
            work += leaving.withdraw(entry)  # Only now, or the node might be dropped as empty.
        yield work + FILING_WORK * len(entry.keys) * len(node.taken)
        if len(node.entries) > CROWD and self._next_step(entry, node):
            for other in node.entries.copy():
                if onward := self._next_step(other, node):
                    yield from self._place(other, node.child(onward), leaving=node)
                else:
                    yield FILING_WORK

    def _next_step(self, entry: Entry, node: Node) -> Condition | None:
        return next(iter(self._steps(entry, node)), None)

    def _steps(self, entry: Entry, node: Node) -> list[Condition]:
        return self._census.steps(entry.keys, node.taken)[: MAX_LEVELS - len(node.taken)]
