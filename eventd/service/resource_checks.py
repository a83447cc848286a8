"""Whether a change to the catalog is allowed, and what it amounts to."""

from collections.abc import Sequence

import orjson

from eventd.config.catalog import Catalog
from eventd.config.load import Config
from eventd.core.arn import split_arn
from eventd.core.errors import Conflict, ControlError, NotFound, ReadOnly
from eventd.core.model import DEFAULT_BUS
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.regions import plain
from eventd.core.resources import (
    DEFAULT_GROUP,
    RULES_GROUP,
    Archive,
    Bus,
    Resource,
    Rule,
    Schedule,
    ScheduleGroup,
    SharedFile,
    rule_key,
)


def compare_config(catalog: Catalog, config: Config) -> tuple[list[Resource], list[Resource]]:
    """What the file adds or changes, and what it no longer has. Raises Conflict."""
    wanted = config.resources()
    changed = []
    for new in wanted:
        if (old := catalog.namesake(new)) is None:
            changed.append(new)
        elif old != new:
            if old.owner != "file":
                raise Conflict(f"{describe(old)} was made through the API; use another name")
            changed.append(new)
    rules = [rule.name for rule in config.rules.values()]
    for table, names in (("targets", config.targets), ("rules", rules)):
        for name in catalog.endpoints.keys() & names:
            raise Conflict(f"{table}.{name}: an endpoint has this name; delete it, or use another")
    tables = [table for kind, table in catalog.tables.items() if kind is not SharedFile]
    owned: list[Resource] = [r for table in tables for r in table.values() if r.owner == "file"]
    keys = {(type(resource), resource.key) for resource in wanted} if owned else set()
    gone = [resource for resource in owned if (type(resource), resource.key) not in keys]
    buses = {b.name for b in catalog.buses.values() if b.owner != "file"} | config.buses.keys()
    for rule in catalog.all_rules():
        if rule.owner != "file" and rule.bus not in buses:
            raise Conflict(f"buses.{rule.bus} must stay: {describe(rule)}, from the API, is on it")
    return changed, gone


def check_change(catalog: Catalog, save: Sequence[Resource], delete: Sequence[Resource]) -> None:
    for resource in (*save, *delete):
        old = catalog.namesake(resource)
        if old is not None and old.owner == "file":
            raise ReadOnly(f"{describe(old)} comes from the configuration file; change it there")
    for resource in save:
        if isinstance(resource, Rule | Archive) and resource.bus not in catalog.buses:
            raise NotFound(f"there is no bus {resource.bus!r}")
        if isinstance(resource, Rule) and resource.pattern is not None:
            try:
                parse_pattern(resource.pattern)
            except PatternError as error:
                raise ControlError(str(error)) from None
    for resource in delete:
        if always_exists(resource):
            raise Conflict(f"{describe(resource)} always exists")
        if isinstance(resource, Bus):
            for rule in catalog.all_rules():
                if rule.bus == resource.name and rule not in delete:
                    raise Conflict(f"{describe(resource)} still has {describe(rule)}")


def check_endpoint_name(catalog: Catalog, name: str) -> None:
    """An endpoint is a target and a rule, so the file may have neither of that name."""
    rules = (catalog.rules.get(rule_key(bus, name)) for bus in catalog.buses)
    if name in catalog.config.targets or name in catalog.routed_targets:
        raise Conflict(f"the configuration file has a target {name}; use another name")
    if any(rule and rule.owner == "file" for rule in rules):
        raise Conflict(f"the configuration file has a rule {name}; use another name")


def always_exists(resource: Resource) -> bool:
    is_default = resource.name in (DEFAULT_BUS, DEFAULT_GROUP)
    return is_default and isinstance(resource, Bus | ScheduleGroup)


def timing_of(rule: Rule) -> Schedule:
    """The schedule that fires a scheduled rule."""
    _, _, region, account, _ = split_arn(rule.arn)
    event = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
    return Schedule(
        name=rule.key,
        group=RULES_GROUP,
        expression=rule.schedule or "",
        event=orjson.dumps(event | {"account": account, "region": region, "resources": [rule.arn]}),
        rule=rule.key,
        enabled=rule.enabled,
    )


def describe(resource: Resource) -> str:
    kind = "schedule group" if isinstance(resource, ScheduleGroup) else type(resource).__name__
    return f"the {kind.lower()} {plain(resource.name)}"
