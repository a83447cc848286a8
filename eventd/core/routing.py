"""Every bus's rules, indexed for matching.

Indexing many rules takes long, yet a change must take effect all at once. So `stage` adds the new
patterns, a few at a time, under names that have no routes; `apply` swaps the routes in one go; and
`clean` then removes the old patterns. Meanwhile a match may name rules that are not in force.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from eventd.core.model import DEFAULT_BUS, Route
from eventd.core.patterns import Pattern, SteppedRuleSet
from eventd.core.resources import Bus, Resource, Rule

STAGED_AT_ONCE = 256

_NewPatterns = dict[SteppedRuleSet, dict[str, Pattern | str]]  # By the name to index each under.


class _Indexed(Struct, frozen=True):
    name: str
    pattern: str
    rules: SteppedRuleSet


@dataclass
class _Change:
    buses: dict[str, SteppedRuleSet]
    deleted: Sequence[Resource]
    routes: dict[str, tuple[Route, ...]] = field(default_factory=dict)
    added: dict[str, _Indexed] = field(default_factory=dict)  # By rule key, as is `removed`.
    removed: dict[str, _Indexed] = field(default_factory=dict)

    def index_of(self, bus: str) -> SteppedRuleSet:
        """It is made if the bus is new."""
        if bus not in self.buses:
            self.buses[bus] = SteppedRuleSet()
        return self.buses[bus]


def key_in(name: str) -> str:
    """The key of the rule that is indexed under this name."""
    return name.partition("\0")[0]


class RoutingTable:
    def __init__(self) -> None:
        self.buses = {DEFAULT_BUS: SteppedRuleSet()}
        self.routes: dict[str, tuple[Route, ...]] = {}  # By the name that `buses` match to.
        self._indexed: dict[str, _Indexed] = {}  # By rule key.
        self._staged: _Change | None = None
        self._unused: list[_Indexed] = []
        self._numbers = itertools.count()

    def stage(
        self,
        saved: Iterable[Resource],
        deleted: Sequence[Resource],
        parsed: dict[str, Pattern] | None = None,
    ) -> Iterator[None]:
        """Get a change ready, in place of any that was never applied.

        `parsed` has patterns by their text. It is emptied on the way, so its memory is used again.
        """
        parsed = parsed or {}
        if self._staged is not None:
            self._unused += self._staged.added.values()
        change = self._staged = _Change(self.buses.copy(), deleted)
        yield from self.clean()
        for resource in deleted:
            if isinstance(resource, Bus):
                change.buses.pop(resource.name, None)
            elif isinstance(resource, Rule) and resource.key in self._indexed:
                change.removed[resource.key] = self._indexed[resource.key]
            yield
        unread = iter(saved)
        while some := list(itertools.islice(unread, STAGED_AT_ONCE)):
            new: _NewPatterns = defaultdict(dict)
            for resource in some:
                if isinstance(resource, Rule):
                    self._stage_rule(resource, change, parsed, new)
                elif isinstance(resource, Bus):
                    change.index_of(resource.name)
            for index, patterns in new.items():
                yield from index.add_new_in_steps(patterns)
            yield
        while parsed:  # Those of unchanged rules. Freeing them all at once would be slow.
            parsed.popitem()
            yield
        parsed.clear()  # Only this frees a dictionary's table.

    def apply(self) -> Sequence[Resource]:
        """Returns what the change deleted."""
        change, self._staged = self._staged, None
        assert change is not None
        for key, old in change.removed.items():
            del self._indexed[key], self.routes[old.name]
        self._unused += change.removed.values()
        self._indexed.update(change.added)
        self.routes.update(change.routes)
        self.buses = change.buses
        return change.deleted

    def clean(self) -> Iterator[None]:
        while self._unused:
            unused = self._unused.pop()
            yield from unused.rules.remove_in_steps(unused.name)
            yield

    def _stage_rule(
        self, rule: Rule, change: _Change, parsed: dict[str, Pattern], new: _NewPatterns
    ) -> None:
        key, pattern = rule.key, rule.pattern if rule.enabled else None
        index, indexed = change.index_of(rule.bus), self._indexed.get(key)
        if indexed is not None and (indexed.pattern != pattern or key in change.removed):
            change.removed[key], indexed = indexed, None
        if pattern is None:
            return
        if indexed is None:
            name = f"{key}\0{next(self._numbers)}" if key in index else key
            indexed = change.added[key] = _Indexed(name, pattern, index)
            new[index][name] = parsed.pop(pattern, pattern)
        routes = rule.routes or (Route(target="", rule=rule.name, bus=rule.bus),)
        change.routes[indexed.name] = routes
