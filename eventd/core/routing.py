"""Every bus's rules, ready to match."""

from typing import Any

from eventd.core.model import DEFAULT_BUS, Route
from eventd.core.patterns import RuleSet
from eventd.core.resources import Rule, rule_key


class RoutingTable:
    def __init__(self) -> None:
        self.buses: dict[str, RuleSet] = {DEFAULT_BUS: RuleSet()}  # Each yields rule keys.
        self.routes: dict[str, tuple[Route, ...]] = {}  # By rule key.
        self.changed_at_seq = 0  # Routes stored with later batches are known to be current.

    def add_bus(self, name: str) -> None:
        self.buses.setdefault(name, RuleSet())

    def remove_bus(self, name: str) -> None:
        del self.buses[name]

    def put_rule(self, rule: Rule) -> None:
        self.remove_rule(rule)
        if rule.pattern is not None and rule.enabled:
            self.buses[rule.bus].add(rule.key, rule.pattern)
        self.routes[rule.key] = rule.routes or (Route(target="", rule=rule.name, bus=rule.bus),)

    def remove_rule(self, rule: Rule) -> None:
        self.routes.pop(rule.key, None)
        if rule.key in self.buses[rule.bus]:
            self.buses[rule.bus].remove(rule.key)

    def match(self, bus: str, fields: dict[str, Any]) -> list[Route]:
        keys = self.buses[bus].match(fields) if bus in self.buses else ()
        return [route for key in keys for route in self.routes[key]]

    def current(self, stored: Route, *, redriven: bool) -> Route | None:
        """Today's version of a route that was stored with an event, if it can be told."""
        routes = [
            route
            for route in self.routes.get(rule_key(stored.bus, stored.rule), ())
            if route.target == (stored.arn or stored.target)
        ]
        # The file's routes to one target differ only by their place, which an edit may shift.
        # So each keeps its transform, unless that has gone and someone has asked for a redrive.
        if stored.id and not stored.arn:
            if not redriven or _transform_of(stored) in map(_transform_of, routes):
                return None
        return next((route for route in routes if route.id == stored.id), None)


def _transform_of(route: Route) -> object:
    return route.input, route.input_path, route.input_paths, route.input_template
