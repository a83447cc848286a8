"""Rules, scheduled ones included."""

from msgspec.structs import replace

from eventd.api.aws import quotas, strict
from eventd.api.aws.call import Call, Members, amend, pick, present, warn_if_doubtful
from eventd.api.aws.errors import ApiError, bad_parameter, invalid
from eventd.api.aws.events.buses import FILE_OWNER, find_bus
from eventd.api.aws.events.patterns import read_pattern
from eventd.api.aws.paging import page
from eventd.api.aws.tags import tagged
from eventd.core.expression import Dialect, ExpressionError, parse_expression
from eventd.core.model import DEFAULT_BUS
from eventd.core.patterns import parse_pattern, uses_wildcard
from eventd.core.regions import plain
from eventd.core.resources import Rule, rule_key

_WITH_CLOUDTRAIL = "ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS"


def find_rule(call: Call, bus_name: str | None, name: str) -> Rule:
    bus = find_bus(call, bus_name).name
    rule = call.catalog.rules.get(rule_key(bus, name))
    if rule is None:
        raise ApiError(
            "ResourceNotFoundException", f"Rule {name} does not exist on EventBus {plain(bus)}."
        )
    return rule


def rule_arn(call: Call, bus: str, name: str) -> str:
    bus = plain(bus)
    return call.arn(f"rule/{name}" if bus == DEFAULT_BUS else f"rule/{bus}/{name}")


def bus_and_name(path: str) -> tuple[str, str]:
    """From what follows `rule/` in an ARN."""
    bus, _, name = path.rpartition("/")
    return bus or DEFAULT_BUS, name


def check_editable(rule: Rule, *, force: bool = False) -> None:
    if rule.owner == "file":
        why = "comes from the configuration file; change it there"
    elif "ManagedBy" in rule.aws and not force:
        why = "belongs to an archive; change or delete the archive"
    else:
        return
    raise ApiError("ManagedRuleException", f"Rule {rule.name} {why}.")


def check_room(call: Call, rule: Rule) -> None:
    """Whether the quotas leave room to save it."""
    rules = call.catalog.rules
    if rule.key not in rules:
        quotas.RULES.check(call, len(rules) + 1)
    if not call.settings.aws_quotas:  # What follows walks every rule.
        return
    others = [other for other in rules.values() if other.bus == rule.bus and other.key != rule.key]
    if rule.key not in rules:
        quotas.RULES_ON_A_BUS.check(call, len(others) + 1)
    if _has_wildcard(rule):
        quotas.WILDCARD_RULES.check(call, sum(map(_has_wildcard, others)) + 1)


async def put(call: Call, given: Members) -> Members:
    bus, name = find_bus(call, given.get("EventBusName")).name, given["Name"]
    pattern, schedule = given.get("EventPattern") or None, given.get("ScheduleExpression") or None
    if pattern is None and schedule is None:
        raise invalid("Parameter(s) EventPattern or ScheduleExpression must be specified.")
    if schedule is not None:
        _check_schedule(call, bus, schedule)
        strict.check_steps(call, schedule)
    if pattern is not None:
        read_pattern(call, pattern, rule=name, bus=bus)
    rule = call.catalog.rules.get(rule_key(bus, name))
    if rule is None:  # Only a new rule takes the request's tags.
        rule = tagged(call, Rule(name=name, bus=bus, arn=rule_arn(call, bus, name)), given)
    check_editable(rule)
    rule = amend(rule, Description=given.get("Description"), RoleArn=given.get("RoleArn"))
    rule = _in_state(replace(rule, pattern=pattern, schedule=schedule), given.get("State"))
    check_room(call, rule)
    await call.save(rule)
    return {"RuleArn": rule_arn(call, bus, name)}


async def describe(call: Call, given: Members) -> Members:
    rule = find_rule(call, given.get("EventBusName"), given["Name"])
    return _summary(call, rule) | {"CreatedBy": call.settings.account}


async def enable(call: Call, given: Members) -> Members:
    return await _switch(call, given, "ENABLED")


async def disable(call: Call, given: Members) -> Members:
    return await _switch(call, given, "DISABLED")


async def delete(call: Call, given: Members) -> Members:
    bus = find_bus(call, given.get("EventBusName")).name
    if rule := call.catalog.rules.get(rule_key(bus, given["Name"])):
        check_editable(rule, force=given.get("Force", False))
        if rule.routes:  # Terraform looks for these words, and tries again.
            raise invalid("Rule can't be deleted since it has targets.")
        await call.delete(rule)
    return {}


async def list_rules(call: Call, given: Members) -> Members:
    bus = find_bus(call, given.get("EventBusName")).name
    named = ((rule.name, rule) for rule in call.catalog.rules.values() if rule.bus == bus)
    return page("Rules", given, named, lambda rule: _summary(call, rule))


def _check_schedule(call: Call, bus: str, expression: str) -> None:
    if plain(bus) != DEFAULT_BUS:
        raise invalid("ScheduleExpression is supported only on the default event bus.")
    try:
        warn_if_doubtful(call, parse_expression(expression, "UTC", Dialect.RULE), expression)
    except ExpressionError as error:
        raise bad_parameter("ScheduleExpression", error) from None


def _has_wildcard(rule: Rule) -> bool:
    return rule.pattern is not None and uses_wildcard(parse_pattern(rule.pattern))


async def _switch(call: Call, given: Members, state: str) -> Members:
    rule = find_rule(call, given.get("EventBusName"), given["Name"])
    check_editable(rule)
    await call.save(_in_state(rule, state))
    return {}


def _in_state(rule: Rule, state: str | None) -> Rule:
    echoed = state if state == _WITH_CLOUDTRAIL else None
    return amend(replace(rule, enabled=state != "DISABLED"), State=echoed)


def _summary(call: Call, rule: Rule) -> Members:
    members = {
        "Name": rule.name,
        "Arn": rule_arn(call, rule.bus, rule.name),
        "EventBusName": plain(rule.bus),
        "EventPattern": rule.pattern,
        "ScheduleExpression": rule.schedule,
        "State": "ENABLED" if rule.enabled else "DISABLED",
        "ManagedBy": FILE_OWNER if rule.owner == "file" else None,
    }
    return present(members) | pick(rule.aws, "State", "Description", "RoleArn", "ManagedBy")
