"""The nodes of the index's tree, and the look-up of their children."""

from typing import Any

from eventd.core.patterns.effort import Overrun, Work
from eventd.core.patterns.entries import Entry
from eventd.core.patterns.fields import Field, compile_probe, probe_work
from eventd.core.patterns.filing import FILING_WORK, filed_size
from eventd.core.patterns.model import Clause, Condition
from eventd.core.patterns.survey import Survey

CHILD_WORK = 100  # Of asking a survey about one child's condition.


class Node:
    """A place in the tree. Quick matching never sees one: its entries are in its parent's tables.

    The methods that change it return the work they did.
    """

    __slots__ = ("children", "entries", "fields", "parent", "probe", "taken")

    def __init__(self, parent: "Node | None", taken: Clause) -> None:
        self.parent = parent
        self.taken = taken  # The conditions on the way here from the root.
        self.entries: list[Entry] = []
        self.children: dict[Condition, Node] = {}
        self.fields: Field | None = None
        self.probe: Entry | None = None

    def child(self, condition: Condition) -> "Node":
        child = self.children.get(condition)
        if child is None:
            child = self.children[condition] = Node(self, (*self.taken, condition))
        return child

    def enter(self, entry: Entry) -> int:
        self.entries.append(entry)
        return self.parent._file(self.taken[-1], entry) if self.parent else 0

    def withdraw(self, entry: Entry) -> int:
        work = len(self.entries) // 8
        self.entries.remove(entry)
        if self.parent:
            if not self.entries:
                del self.parent.children[self.taken[-1]]
            work += self.parent._unfile(self.taken[-1], entry)
        return work

    def look_up(self, survey: Survey) -> Work[list[Entry]]:
        """What the probe would find, starting from the leaves or the children, as is cheaper."""
        assert self.fields
        found: set[Any] = set()
        try:
            yield from self.fields.search(survey.root, found, CHILD_WORK * len(self.children))
        except Overrun:
            for condition, child in self.children.items():
                if (yield from survey.holds((condition,))):
                    found.update(child.entries)
        return list(found)

    def _file(self, condition: Condition, entry: Entry) -> int:
        work = FILING_WORK * filed_size(condition)
        if not self.fields or not self.probe:
            self.fields, self.probe = Field(), Entry()
            self.probe.node = self
            work += self.enter(self.probe)
        if self.fields.add(condition, entry):
            self.probe.test = compile_probe(self.fields)
            work += probe_work(self.fields)
        return work

    def _unfile(self, condition: Condition, entry: Entry) -> int:
        assert self.fields
        assert self.probe
        work = FILING_WORK * filed_size(condition)
        if not self.children:
            work += self.withdraw(self.probe)
            self.children, self.fields, self.probe = {}, None, None
        elif self.fields.remove(condition, entry):
            self.probe.test = compile_probe(self.fields)
            work += probe_work(self.fields)
        return work
