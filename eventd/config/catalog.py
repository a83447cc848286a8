"""Everything that is defined, and what each target's name leads to.

Anyone may read it; only `service/resources.py` changes it.
"""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from eventd.config.load import Config
from eventd.config.targets import (
    ArchiveTarget,
    AwsTarget,
    BusTarget,
    DestinationTarget,
    MissingTarget,
    Target,
)
from eventd.core.arn import split_arn
from eventd.core.aws_arn import is_callable
from eventd.core.envelope import bus_name
from eventd.core.model import DEFAULT_BUS, TO_BUS, Route
from eventd.core.resources import (
    DEFAULT_GROUP,
    Archive,
    Bus,
    Connection,
    Destination,
    Resource,
    Rule,
    ScheduleGroup,
    rule_key,
)

R = TypeVar("R", bound=Resource)


class Catalog:
    def __init__(self) -> None:
        self.revision = 0  # Raised by every change, for those who keep what they have read here.
        self.buses = {DEFAULT_BUS: Bus(name=DEFAULT_BUS)}
        self.rules: dict[str, Rule] = {}  # By `rule_key`.
        self.connections: dict[str, Connection] = {}
        self.destinations: dict[str, Destination] = {}
        self.archives: dict[str, Archive] = {}
        self.groups = {DEFAULT_GROUP: ScheduleGroup(name=DEFAULT_GROUP)}
        self.tables: dict[type[Resource], dict[str, Any]] = {
            Bus: self.buses,
            Rule: self.rules,
            Connection: self.connections,
            Destination: self.destinations,
            Archive: self.archives,
            ScheduleGroup: self.groups,
        }
        self._arn_routes: Counter[str] = Counter()  # How many of the rules' routes name each ARN.
        self.configure(Config())

    def configure(self, config: Config) -> None:
        self.revision += 1
        self.config = config
        self._globs = [(target.arn, name) for name, target in config.targets.items() if target.arn]
        self._claim = lru_cache(65_536)(self._first_claim)

    def apply(self, saved: Iterable[Resource], deleted: Iterable[Resource]) -> None:
        self.revision += 1
        for resource in deleted:
            self._count_routes(self.tables[type(resource)].pop(resource.key, None), -1)
        for resource in saved:
            self._count_routes(self.namesake(resource), -1)
            self._count_routes(resource, 1)
            self.tables[type(resource)][resource.key] = resource

    def is_routed_to(self, arn: str) -> bool:
        return arn in self._arn_routes

    def namesake(self, resource: R) -> R | None:
        found: R | None = self.tables[type(resource)].get(resource.key)
        return found

    def resolve(self, route: Route) -> Route:
        """The route with the name of the target that serves its ARN."""
        if route.arn and (target := self.target_for(route.arn)) != route.target:
            return replace(route, target=target)
        return route

    def current_route(self, stored: Route, *, redriven: bool) -> Route | None:
        """Today's version of a route that was stored with an event, if it can be told."""
        rule, named = self.rules.get(rule_key(stored.bus, stored.rule)), stored.arn or stored.target
        routes = [route for route in rule.routes if route.target == named] if rule else []
        # The file's routes to one target differ only by their place, which an edit may shift.
        # So each keeps its transform, unless that has gone and someone has asked for a redrive.
        if stored.id and not stored.arn:
            if not redriven or _transform_of(stored) in map(_transform_of, routes):
                return None
        return next((route for route in routes if route.id == stored.id), None)

    def target_for(self, name: str) -> str:
        """The name of the queue that serves a target: for an ARN, perhaps a configured target."""
        if not name.startswith("arn:"):
            return name
        claimed = self._claim(name)
        if ":api-destination/" in claimed and (destination := self._destination(claimed)):
            return self._claim(destination.arn)  # However it is spelt, it has one rate limit.
        return claimed

    def settings_for(self, name: str) -> Target:
        if name in self.config.targets:
            return self.config.targets[name]
        if name.startswith(TO_BUS):
            return BusTarget(bus=name.removeprefix(TO_BUS))
        if not name.startswith("arn:"):
            if self.config.is_absent:
                reason = "there is no configuration file; start eventd with --config"
                return MissingTarget(reason=reason, holds=True)
            return MissingTarget(reason=f"the target was deleted; add [targets.{name}] and redrive")
        if (claimed := self.target_for(name)) != name:
            return MissingTarget(
                reason=f"the target {claimed} now serves this ARN; redrive to send it"
            )
        if own := self._own_resource(name):
            return own
        hint = f'add a target with arn = "{name}"'
        if not is_callable(name):
            return MissingTarget(reason=f"nothing serves this ARN; {hint}, then redrive")
        if self.config.aws is None:
            reason = f"nothing serves this ARN; {hint}, or an [aws] section, then redrive"
            return MissingTarget(reason=reason)
        return AwsTarget(resource_arn=name, aws=self.config.aws)

    def is_held(self, name: str) -> bool:
        return self.settings_for(name).holds_backlog

    def _count_routes(self, resource: Resource | None, change: int) -> None:
        for route in resource.routes if isinstance(resource, Rule) else ():
            if route.arn:
                self._arn_routes[route.arn] += change
                if not self._arn_routes[route.arn]:
                    del self._arn_routes[route.arn]

    def _first_claim(self, arn: str) -> str:
        if split_arn(arn).is_a("events", "archive"):  # A catch-all glob must not empty those.
            return arn
        return next((name for glob, name in self._globs if fnmatchcase(arn, glob)), arn)

    def _destination(self, arn: str) -> Destination | None:
        parts = split_arn(arn)
        is_one = parts.is_a("events", "api-destination")
        return self.destinations.get(parts.path.partition("/")[0]) if is_one else None

    def _own_resource(self, arn: str) -> Target | None:
        parts = split_arn(arn)
        kind = parts.resource.partition("/")[0] if parts.service == "events" else ""
        name = parts.path.partition("/")[0]
        if kind == "event-bus":
            # Accounts share one namespace, but each has a default bus, and this one is not ours.
            is_foreign = parts.path == DEFAULT_BUS and parts.account != self.config.daemon.account
            return None if is_foreign else BusTarget(bus=bus_name(arn))
        if kind == "archive":
            if name not in self.archives:
                return MissingTarget(reason=f"the archive {name} was deleted")
            return ArchiveTarget(archive=name)
        if kind != "api-destination":
            return None
        destination = self._destination(arn)
        if destination is None:
            return MissingTarget(
                reason=f"there is no API destination {name}; create it and redrive"
            )
        connection_name = split_arn(destination.connection_arn).path.partition("/")[0]
        connection = self.connections.get(connection_name)
        if connection is None or not connection.authorized:
            return MissingTarget(reason=f"the connection of {name} is deleted or deauthorized")
        return DestinationTarget(
            destination=destination,
            connection=connection,
            rate=destination.rate,
            allow_networks=self.config.api.allow_networks,
            deny_networks=self.config.api.deny_networks,
        )


def _transform_of(route: Route) -> object:
    return route.input, route.input_path, route.input_paths, route.input_template
