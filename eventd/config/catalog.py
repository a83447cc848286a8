"""Everything that is defined, and what each target's name leads to.

Anyone may read it; only `service/resources.py` changes it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from eventd.config.endpoints import target_of
from eventd.config.load import Config
from eventd.config.shared_file import in_force, shared_target
from eventd.config.targets import (
    ArchiveTarget,
    AwsTarget,
    BusTarget,
    DestinationTarget,
    MissingTarget,
    QueueCallTarget,
    QueueTarget,
    Target,
)
from eventd.core.arn import split_arn
from eventd.core.aws_arn import function_name, is_callable
from eventd.core.envelope import bus_name
from eventd.core.invoking import straight_to_function
from eventd.core.model import DEFAULT_BUS, TO_BUS, Route
from eventd.core.regions import MARK, plain, qualified, region_of
from eventd.core.resources import (
    DEFAULT_GROUP,
    Archive,
    Bus,
    Connection,
    Destination,
    Endpoint,
    Pipe,
    Queue,
    Resource,
    Rule,
    ScheduleGroup,
    SharedFile,
    SharedTarget,
    rule_key,
)

R = TypeVar("R", bound=Resource)

PUT_EVENTS_ARN = "arn:aws:scheduler:::aws-sdk:eventbridge:putEvents"
_SENDS_TO_SQS = {f"arn:aws:scheduler:::aws-sdk:sqs:sendMessage{end}" for end in ("", "Batch")}
MERGED_THROUGH = "MergedThrough"  # Kept with the default bus: the last event before a merge.
_NOT_IN_OWN_FILE = "this node's configuration file lacks it; update the file, then eventd reload"
_OWN_FILE_IS_OLD = "its queue or bus has left the cluster's file; update this node's, then reload"


class PutEventsTarget(BusTarget, frozen=True, kw_only=True):
    """Scheduler's universal target for PutEvents, whose entries name their own buses."""


class Catalog:
    def __init__(self) -> None:
        self.revision = 0  # Raised by every change, for those who keep what they have read here.
        self.buses = {DEFAULT_BUS: Bus(name=DEFAULT_BUS)}
        self.rules: dict[str, Rule] = {}  # By `rule_key`.
        self.endpoints: dict[str, Endpoint] = {}
        self.connections: dict[str, Connection] = {}
        self.destinations: dict[str, Destination] = {}
        self.archives: dict[str, Archive] = {}
        self.queues: dict[str, Queue] = {}
        self.pipes: dict[str, Pipe] = {}
        self.groups = {DEFAULT_GROUP: ScheduleGroup(name=DEFAULT_GROUP)}
        self._files: dict[str, SharedFile] = {}
        self.tables: dict[type[Resource], dict[str, Any]] = {
            Bus: self.buses,
            Rule: self.rules,
            Endpoint: self.endpoints,
            Connection: self.connections,
            Destination: self.destinations,
            Archive: self.archives,
            Queue: self.queues,
            Pipe: self.pipes,
            ScheduleGroup: self.groups,
            SharedFile: self._files,
        }
        self._arn_routes: Counter[str] = Counter()  # How many of the rules' routes name each ARN.
        self.on_configure: list[Callable[[], None]] = []  # Called at each reload.
        self.configure(Config())

    @property
    def shared(self) -> SharedFile | None:
        """In a cluster, the file whose rules are in force, which may not be this node's."""
        return self._files.get("file")

    def configure(self, config: Config) -> None:
        self.revision += 1
        self._own_config, shared = config, self.shared
        self.config = in_force(config, shared)
        self.routed_targets: dict[str, SharedTarget] = (  # Those that the file's rules may name.
            shared.targets
            if shared
            else {n: shared_target(t) for n, t in self.config.targets.items()}
        )
        self._repeats = lru_cache(1024)(self._find_repeats)
        self._globs = [(each.arn, name) for name, each in self.routed_targets.items() if each.arn]
        self._claim = lru_cache(65_536)(self._first_claim)
        for note in self.on_configure:
            note()

    def apply(self, saved: Iterable[Resource], deleted: Iterable[Resource]) -> None:
        self.revision += 1
        self._repeats.cache_clear()
        shared = self.shared
        for resource in deleted:
            self._count_routes(self.tables[type(resource)].pop(resource.key, None), -1)
        for resource in saved:
            table, key = self.tables[type(resource)], resource.key
            if key in table:
                self._count_routes(table[key], -1)
            self._count_routes(resource, 1)
            table[key] = resource
        if self.shared is not shared:
            self.configure(self._own_config)

    def all_rules(self) -> list[Rule]:
        """With those of endpoints, which the AWS API does not see."""
        return [*self.rules.values(), *(x for x in self.endpoints.values() if x.enabled)]

    def summary_of(self, name: str) -> dict[str, str]:
        return {"type": "endpoint"} if name in self.endpoints else self.settings_for(name).summary

    def is_routed_to(self, arn: str) -> bool:
        return arn in self._arn_routes

    def namesake(self, resource: R) -> R | None:
        found: R | None = self.tables[type(resource)].get(resource.key)
        return found

    def has_bus(self, name: str) -> bool:
        """Every region has a default bus, though it is stored only once the region is called."""
        return name in self.buses or plain(name) == DEFAULT_BUS

    def connection_of(self, destination: Destination) -> Connection | None:
        name = split_arn(destination.connection_arn).path.partition("/")[0]
        return self.connections.get(qualified(name, region_of(destination.name)))

    def dead_letter_queue_of(self, queue: Queue) -> Queue | None:
        name = queue.dead_letter_queue
        return None if name is None else self.queues.get(qualified(name, region_of(queue.name)))

    def queue_at(self, url: str, region: str) -> Queue | None:
        """A URL goes by the end of its path alone, and a bare name will do."""
        *before, name = url.rstrip("/").rsplit("/", 2)
        settings = self.config.daemon
        if MARK in name or (before and before[-1] != settings.account):
            return None
        return self.queues.get(settings.name_in(region, name))

    def queue_with_arn(self, arn: str) -> Queue | None:
        parts = split_arn(arn)
        is_queue = parts.service == "sqs" and "/" not in parts.resource
        return (
            self.queue_at(f"{parts.account}/{parts.resource}", parts.region) if is_queue else None
        )

    def bus_reached(self, route: Route, named: str) -> str:
        """Where a route to the bus `named` leads.

        One made within a region stays within one, wherever `aws_strict` has since put its rule.
        """
        settings = self.config.daemon
        if settings.aws_strict and route.arn and self.target_for(route.arn) == route.arn:
            if split_arn(route.arn).region == split_arn(route.rule_arn).region:
                return settings.name_in(region_of(route.bus), plain(named))
        return settings.current_name(named)

    def was_before_merge(self, batch: int) -> bool:
        """Whether the batch was matched while regions that are now one were still apart."""
        return bool(batch <= self.buses[DEFAULT_BUS].aws.get(MERGED_THROUGH, -1))

    def is_repeat(self, route: Route) -> bool:
        """Whether an older target of its rule is another bus on AWS, but the same one here."""
        return (route.id, route.arn) in self._repeats(rule_key(route.bus, route.rule))

    def resolve(self, route: Route) -> Route:
        """The route with the name of the target that serves its ARN."""
        if route.arn and (target := self.target_for(route.arn)) != route.target:
            return replace(route, target=target)
        # In the function's own backlog, it has that one's retries, pauses and limits.
        if route.target == route.arn and (direct := straight_to_function(route)):
            named = self.routed_targets.get(target := self.target_for(direct.arn))
            if named and named.is_function:
                return replace(direct, target=target)
        return route

    def current_route(self, stored: Route, *, redriven: bool) -> Route | None:
        """Today's version of a route that was stored with an event, if it can be told."""
        bus = (
            stored.bus if stored.bus in self.buses else self.config.daemon.current_name(stored.bus)
        )
        rule, named = self.rules.get(rule_key(bus, stored.rule)), stored.arn or stored.target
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
        if (endpoint := self.endpoints.get(name)) is not None:
            return target_of(endpoint, self.config.api)
        if (configured := self.config.targets.get(name)) is not None:
            if self.shared is not None and self._leads_to_removed(configured):
                return MissingTarget(reason=_OWN_FILE_IS_OLD, holds=True)
            return configured
        if name.startswith(TO_BUS):
            return BusTarget(bus=self.config.daemon.current_name(name.removeprefix(TO_BUS)))
        if not name.startswith("arn:"):
            if name in self.routed_targets:
                return MissingTarget(reason=_NOT_IN_OWN_FILE, holds=True)
            if self.config.is_absent and self.shared is None:
                reason = "there is no configuration file; start eventd with --config"
                return MissingTarget(reason=reason, holds=True)
            return MissingTarget(reason=f"the target was deleted; add [targets.{name}] and redrive")
        if (claimed := self.target_for(name)) != name:
            return MissingTarget(
                reason=f"the target {claimed} now serves this ARN; redrive to send it"
            )
        if own := self._own_resource(name):
            return own
        outside = self._outside(name)
        if name in _SENDS_TO_SQS and self.queues and not outside.holds_backlog:
            other = None if isinstance(outside, MissingTarget) else outside
            concurrency = other.concurrency if other else 1
            return QueueCallTarget(
                is_batch=name.endswith("Batch"), other=other, concurrency=concurrency
            )
        return outside

    def is_held(self, name: str) -> bool:
        return name not in self.endpoints and self.settings_for(name).holds_backlog

    def _leads_to_removed(self, target: Target) -> bool:
        """To what this node's file has, and another node's reload has taken away."""
        if isinstance(target, QueueTarget):
            return target.queue in self.config.queues and target.queue not in self.queues
        if isinstance(target, BusTarget):
            return target.bus in self.config.buses and target.bus not in self.buses
        return False

    def _outside(self, arn: str) -> Target:
        if self.config.recorder is not None:
            return self.config.recorder(arn)
        hint = f'add a target with arn = "{arn}"'
        if not is_callable(arn):
            return MissingTarget(reason=f"nothing serves this ARN; {hint}, then redrive")
        if self.config.aws is None and self.shared and self.shared.has_aws:
            return MissingTarget(reason=_NOT_IN_OWN_FILE, holds=True)
        if self.config.aws is None:
            if split_arn(arn)[1::2] == ("sqs", self.config.daemon.account):
                hint = f"create the queue, or {hint}"
            reason = f"nothing serves this ARN; {hint}, or an [aws] section, then redrive"
            return MissingTarget(reason=reason)
        return AwsTarget(resource_arn=arn, aws=self.config.aws)

    def _count_routes(self, resource: Resource | None, change: int) -> None:
        for route in resource.routes if isinstance(resource, Rule) else ():
            if route.arn:
                self._arn_routes[route.arn] += change
                if not self._arn_routes[route.arn]:
                    del self._arn_routes[route.arn]

    def _find_repeats(self, key: str) -> set[tuple[str, str]]:
        first_arns: dict[str, str] = {}  # By bus.
        repeats = set()
        for route in self.rules[key].routes if key in self.rules else ():
            if route.arn and isinstance(target := self.settings_for(route.arn), BusTarget):
                if (
                    first_arns.setdefault(self.bus_reached(route, target.bus), route.arn)
                    != route.arn
                ):
                    repeats.add((route.id, route.arn))
        return repeats

    def _first_claim(self, arn: str) -> str:
        if split_arn(arn).is_a("events", "archive"):  # A catch-all glob must not empty those.
            return arn
        named = self.routed_targets.get(function := function_name(arn))
        if named and named.is_function and not named.arn:
            return function
        return next((name for glob, name in self._globs if fnmatchcase(arn, glob)), arn)

    def _destination(self, arn: str) -> Destination | None:
        parts = split_arn(arn)
        if not parts.is_a("events", "api-destination"):
            return None
        name = parts.path.partition("/")[0]
        found = self.destinations.get(name)
        # The id in the path finds one that was made from another region before `aws_strict`.
        if found is not None and found.arn.endswith(parts.resource):
            return found
        return self.destinations.get(self.config.daemon.name_in(parts.region, name))

    def _own_resource(self, arn: str) -> Target | None:
        if arn == PUT_EVENTS_ARN:
            return PutEventsTarget(bus=DEFAULT_BUS)
        if queue := self.queue_with_arn(arn):
            return QueueTarget(queue=queue.name)
        parts, settings = split_arn(arn), self.config.daemon
        kind = parts.resource.partition("/")[0] if parts.service == "events" else ""
        name = parts.path.partition("/")[0]
        if kind == "event-bus":
            # Unless strict, accounts share one namespace; even so, each has its own default bus.
            if parts.account != settings.account:
                if settings.aws_strict or parts.path == DEFAULT_BUS:
                    return None
            return BusTarget(bus=settings.name_in(parts.region, bus_name(arn)))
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
        connection = self.connection_of(destination)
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
