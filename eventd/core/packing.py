"""Pack matched events into a batch of a bounded size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized

from eventd.core.batch import Batch
from eventd.core.model import Event, Route

BATCH_BYTES = 256 * 1024
BATCH_DELIVERIES = 65_536


class BatchBuilder:
    def __init__(
        self, routes_by_rule: Mapping[str, tuple[Route, ...]], max_bytes: int, max_deliveries: int
    ) -> None:
        self.events: list[Event] = []
        self.unmatched: list[int] = []  # The offsets of events that met no rule.
        self.deliveries = 0
        self.size_bytes = 0
        self._routes_by_rule = routes_by_rule
        self._max_bytes = max_bytes
        self._max_deliveries = max_deliveries
        self._by_rule: defaultdict[str, list[int]] = defaultdict(list)
        self._direct: dict[int, tuple[Route, list[int]]] = {}  # By the route's identity.

    def add(self, event: Event, rules: Iterable[str]) -> bool:
        """Add an event for the named rules that are in force. Says whether the batch is full."""
        offset, deliveries = len(self.events), 0
        for rule in rules:
            if routes := self._routes_by_rule.get(rule):
                self._by_rule[rule].append(offset)
                deliveries += len(routes)
        if event.routes is not None:
            for route in event.routes:
                self._direct.setdefault(id(route), (route, []))[1].append(offset)
            deliveries += len(event.routes)
        elif not deliveries:
            self.unmatched.append(offset)
        self.events.append(event)
        self.deliveries += deliveries
        self.size_bytes += len(event.body)
        return self.size_bytes >= self._max_bytes or self.deliveries >= self._max_deliveries

    def counts_by_rule(self, left_out: set[int]) -> Iterator[tuple[str, int]]:
        """Of the events at other offsets, by the names that `add` was given."""
        offsets: Iterable[Sized] = self._by_rule.values()
        if left_out:
            offsets = [set(taken) - left_out for taken in self._by_rule.values()]
        return zip(self._by_rule, map(len, offsets), strict=True)

    def build(self, resolve: Callable[[Route], Route], now_ms: int) -> Batch:
        """`resolve` gives a route the target that serves its ARN."""
        routes, offsets, events = [], [], self.events
        for rule, taken in self._by_rule.items():
            for route in self._routes_by_rule[rule]:
                routes.append(resolve(route) if route.arn else route)
                offsets.append(taken)
        for route, taken in self._direct.values():
            routes.append(resolve(route))
            offsets.append(taken)
        return Batch(
            now_ms,
            [event.body for event in events],
            [event.bus for event in events],
            bytes([event.origin for event in events]),
            routes,
            offsets,
            self.size_bytes,
        )
