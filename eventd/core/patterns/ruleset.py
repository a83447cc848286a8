"""Many rules matched at once, through a tree of conditions.

Each clause of each rule waits at one node. An event reaches a node when it has a leaf that the
node's condition accepts, which the parent's tables find without trying its children in turn:

    root ─ source: shop ─┬─ detail.user: ann ──── rules 1 and 2
                         └─ detail.key: prefix a/ ─ rule 3

The few clauses at the nodes reached are then checked. A clause stays at a node until that grows
crowded, and then moves down by one more of its conditions, so no change touches more than a few.
"""

from typing import Any

from eventd.core.patterns.checks import Check
from eventd.core.patterns.fields import Field, compile_probe
from eventd.core.patterns.filing import Census
from eventd.core.patterns.model import Clause, Condition
from eventd.core.patterns.parse import PatternSource, parse_pattern

CROWD = 4  # Checking this many clauses costs about as much as another look-up.
MAX_LEVELS = 8


class _Entry(Check):
    """What a look-up finds: a clause of a rule, or the probe that looks up a node's children.

    A probe is a test that never passes, but adds the entries it finds to those still to be tried.
    """

    __slots__ = ("is_branch", "name", "node")
    node: "_Node"

    def __init__(self, name: str = "", clause: Clause = (), is_branch: bool = False) -> None:
        super().__init__(clause)
        self.name = name
        self.is_branch = is_branch  # Of an `$or`, so other entries may give the same name.


class _Node:
    """A place in the tree. Matching never sees one: its entries are in its parent's tables."""

    __slots__ = ("children", "entries", "fields", "parent", "probe", "taken")

    def __init__(self, parent: "_Node | None", taken: Clause) -> None:
        self.parent = parent
        self.taken = taken  # The conditions on the way here from the root.
        self.entries: list[_Entry] = []
        self.children: dict[Condition, _Node] = {}
        self.fields: Field | None = None
        self.probe: _Entry | None = None

    def child(self, condition: Condition) -> "_Node":
        if condition not in self.children:
            self.children[condition] = _Node(self, (*self.taken, condition))
        return self.children[condition]

    def enter(self, entry: _Entry) -> None:
        self.entries.append(entry)
        if self.parent:
            self.parent._file(self.taken[-1], entry)

    def withdraw(self, entry: _Entry) -> None:
        self.entries.remove(entry)
        if self.parent:
            if not self.entries:
                del self.parent.children[self.taken[-1]]
            self.parent._unfile(self.taken[-1], entry)

    def _file(self, condition: Condition, entry: _Entry) -> None:
        if not self.fields or not self.probe:
            self.fields, self.probe = Field(), _Entry()
            self.enter(self.probe)
        if self.fields.add(condition, entry):
            self.probe.test = compile_probe(self.fields)

    def _unfile(self, condition: Condition, entry: _Entry) -> None:
        assert self.fields
        assert self.probe
        if not self.children:
            self.withdraw(self.probe)
            self.children, self.fields, self.probe = {}, None, None
        elif self.fields.remove(condition, entry):
            self.probe.test = compile_probe(self.fields)


class RuleSet:
    """Named EventBridge patterns, matched together.

    >>> rules = RuleSet()
    >>> rules.add("big", {"detail": {"total": [{"numeric": [">", 100]}]}})
    >>> rules.match({"detail": {"total": 250}})
    ['big']

    Several threads may match at once, but do not add or remove while another is.
    """

    def __init__(self) -> None:
        self._rules: dict[str, list[_Entry]] = {}
        self._census = Census()
        self._root = _Node(None, ())

    def add(self, name: str, pattern: PatternSource) -> None:
        """Add a rule from a dict or JSON text, replacing any of the same name.

        A bad pattern raises PatternError and changes nothing.
        """
        if not isinstance(name, str):
            raise TypeError(f"a rule's name is a string, not {type(name).__name__}")
        clauses = parse_pattern(pattern).clauses
        if name in self._rules:
            self.remove(name)
        self._rules[name] = [
            _Entry(name, tuple(map(self._census.enter, clause)), is_branch=len(clauses) > 1)
            for clause in clauses
        ]
        for entry in self._rules[name]:
            self._place(entry, self._root)

    def remove(self, name: str) -> None:
        """Remove a rule, or raise KeyError if there is none of that name."""
        for entry in self._rules.pop(name):
            entry.node.withdraw(entry)
            for condition in entry.clause:
                self._census.leave(condition)

    def match(self, event: Any) -> list[str]:
        """The names, sorted, of the rules that a parsed JSON object matches."""
        if not isinstance(event, dict):
            return []
        names = []
        branches = False
        found = self._root.entries.copy()
        for entry in found:
            test = entry.test
            if test(event, entry, found):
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

    def _place(self, entry: _Entry, node: _Node) -> None:
        while node.children and (step := self._next_step(entry, node)):
            node = node.child(step)
        entry.node = node
        node.enter(entry.compile(proven=node.taken))
        if len(node.entries) > CROWD and self._next_step(entry, node):
            self._thin_out(node)

    def _thin_out(self, node: _Node) -> None:
        for entry in node.entries.copy():
            if step := self._next_step(entry, node):
                self._place(entry, node.child(step))
                node.withdraw(entry)  # Only now, or the node might be dropped as empty.

    def _next_step(self, entry: _Entry, node: _Node) -> Condition | None:
        if len(node.taken) == MAX_LEVELS:
            return None
        return self._census.next_step(entry.clause, node.taken)
