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
from eventd.core.patterns.fields import Field, Probe, compile_probe
from eventd.core.patterns.filing import Census
from eventd.core.patterns.model import Clause, Condition
from eventd.core.patterns.parse import PatternSource, parse_pattern

CROWD = 4  # Checking this many clauses costs about as much as another look-up.
MAX_LEVELS = 8


class _Candidate(Check):
    """One clause of a rule, as it waits at a node."""

    __slots__ = ("name", "node")
    name: str
    node: "_Node"


class _Node:
    __slots__ = ("candidates", "children", "fields", "parent", "probe", "taken")

    def __init__(self, parent: "_Node | None", taken: Clause) -> None:
        self.parent = parent
        self.taken = taken  # The conditions on the way here from the root.
        self.candidates: dict[_Candidate, None] = {}
        self.children: dict[Condition, _Node] = {}
        self.fields: Field | None = None
        self.probe: Probe | None = None

    def child(self, condition: Condition) -> "_Node":
        if condition not in self.children:
            child = self.children[condition] = _Node(self, (*self.taken, condition))
            self.fields = self.fields or Field()
            if self.fields.add(condition, child):
                self.probe = compile_probe(self.fields)
        return self.children[condition]

    def prune(self) -> None:
        """Drop this node if it is empty, and then any above that it leaves empty."""
        parent = self.parent
        if parent is None or parent.fields is None or self.candidates or self.children:
            return
        del parent.children[self.taken[-1]]
        if not parent.children:
            parent.children, parent.fields, parent.probe = {}, None, None
            parent.prune()
        elif parent.fields.remove(self.taken[-1], self):
            parent.probe = compile_probe(parent.fields)


class RuleSet:
    """Named EventBridge patterns, matched together.

    >>> rules = RuleSet()
    >>> rules.add("big", {"detail": {"total": [{"numeric": [">", 100]}]}})
    >>> rules.match({"detail": {"total": 250}})
    ['big']

    Do not add or remove while another thread is using the same set.
    """

    def __init__(self) -> None:
        self._rules: dict[str, list[_Candidate]] = {}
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
        candidates = [_Candidate(tuple(map(self._census.enter, clause))) for clause in clauses]
        self._rules[name] = candidates
        for candidate in candidates:
            candidate.name = name
            self._place(candidate, self._root)

    def remove(self, name: str) -> None:
        """Remove a rule, or raise KeyError if there is none of that name."""
        for candidate in self._rules.pop(name):
            del candidate.node.candidates[candidate]
            candidate.node.prune()
            for condition in candidate.clause:
                self._census.leave(condition)

    def match(self, event: Any) -> list[str]:
        """The names, sorted, of the rules that a parsed JSON object matches."""
        if not isinstance(event, dict):
            return []
        names = set()
        reached = {self._root}
        while reached:
            node = reached.pop()
            if probe := node.probe:
                probe(event, reached)
            if node.candidates:
                for candidate in node.candidates:
                    test = candidate.test
                    if test(event, candidate):
                        names.add(candidate.name)
        return sorted(names)

    def __len__(self) -> int:
        return len(self._rules)

    def __contains__(self, name: object) -> bool:
        return name in self._rules

    def _place(self, candidate: _Candidate, node: _Node) -> None:
        while node.children and (step := self._next_step(candidate, node)):
            node = node.child(step)
        candidate.node = node
        candidate.compile(proven=node.taken)
        node.candidates[candidate] = None
        if len(node.candidates) > CROWD and self._next_step(candidate, node):
            self._thin_out(node)

    def _thin_out(self, node: _Node) -> None:
        for candidate in list(node.candidates):
            if step := self._next_step(candidate, node):
                del node.candidates[candidate]
                self._place(candidate, node.child(step))

    def _next_step(self, candidate: _Candidate, node: _Node) -> Condition | None:
        if len(node.taken) == MAX_LEVELS:
            return None
        return self._census.next_step(candidate.clause, node.taken)
