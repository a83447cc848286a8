"""A rule's targets. Each is kept twice: as a route to deliver by, and as given, to be echoed."""

from msgspec.structs import replace

from eventd.api.aws import quotas, strict
from eventd.api.aws.call import Call, Members, amend, present
from eventd.api.aws.errors import invalid
from eventd.api.aws.events.buses import bus_arn, find_bus
from eventd.api.aws.events.rules import check_editable, find_rule, rule_arn
from eventd.api.aws.paging import page
from eventd.api.aws.routes import route_to, shown_arn, target_arn
from eventd.core.model import Route
from eventd.core.resources import Rule
from eventd.core.transform import (
    ConflictingInputs,
    TransformError,
    UndeclaredPlaceholder,
    compile_transform,
)


async def put(call: Call, given: Members) -> Members:
    rule = find_rule(call, given.get("EventBusName"), given["Rule"])
    check_editable(rule)
    targets = {target["Id"]: target for target in given["Targets"]}
    # A target whose ARN changes goes last, since `Catalog.is_repeat` counts on their order of age.
    routes = {r.id: r for r in rule.routes if r.id not in targets or targets[r.id]["Arn"] == r.arn}
    routes |= {name: _route(call, rule, target) for name, target in targets.items()}
    quotas.TARGETS.check(call, len(routes))
    rule = amend(rule, Targets=rule.aws.get("Targets", {}) | targets)
    await call.save(replace(rule, routes=tuple(routes.values())))
    for arn in dict.fromkeys(target["Arn"] for target in targets.values()):
        call.services.resources.warn_if_unserved(arn)
    return {"FailedEntryCount": 0, "FailedEntries": []}


async def remove(call: Call, given: Members) -> Members:
    rule, gone = find_rule(call, given.get("EventBusName"), given["Rule"]), set(given["Ids"])
    check_editable(rule, force=given.get("Force", False))
    kept = {name: each for name, each in rule.aws.get("Targets", {}).items() if name not in gone}
    routes = tuple(route for route in rule.routes if route.id not in gone)
    await call.save(replace(amend(rule, Targets=kept or None), routes=routes))
    return {"FailedEntryCount": 0, "FailedEntries": []}


async def list_targets(call: Call, given: Members) -> Members:
    rule = find_rule(call, given.get("EventBusName"), given["Rule"])
    targets = rule.aws.get("Targets") or {
        target["Id"]: target for target in (_as_target(call, route) for route in rule.routes)
    }
    return page("Targets", given, targets.items(), lambda target: target)


async def list_rule_names(call: Call, given: Members) -> Members:
    bus = find_bus(call, given.get("EventBusName")).name
    named = (
        (rule.name, rule.name)
        for rule in call.catalog.rules.values()
        if rule.bus == bus and any(shown_arn(call, r) == given["TargetArn"] for r in rule.routes)
    )
    return page("RuleNames", given, named, lambda name: name)


def _route(call: Call, rule: Rule, target: Members) -> Route:
    name, arn, transformer = target["Id"], target_arn(target), target.get("InputTransformer", {})
    inputs = {
        "input": target.get("Input") or None,
        "input_path": target.get("InputPath") or None,
        "input_paths": transformer.get("InputPathsMap") or None,
        "input_template": transformer.get("InputTemplate"),
    }
    try:
        transform = compile_transform(**inputs)
    except ConflictingInputs:
        raise invalid(
            f"Only one of Input, InputPath, or InputTransformer must be provided for target {name}."
        ) from None
    except UndeclaredPlaceholder as error:
        raise invalid(
            f"InputTemplate for target {name} contains invalid placeholder {error.name}."
        ) from None
    except TransformError as error:
        raise invalid(f"Invalid input for target {name}: {error}.") from None
    to_bus = arn.is_a("events", "event-bus")
    if to_bus and transform is not None:
        raise invalid(f"Modifying the input for target {name} is not supported: it is a bus.")
    if (to_bus or arn.service == "states") and "RoleArn" not in target:
        raise invalid(f"RoleArn is required for target {target['Arn']}.")
    # The rule may have been made from another region, before `aws_strict` put it in this one.
    own_arn = rule_arn(call, rule.bus, rule.name) if call.settings.aws_strict else rule.arn
    route = route_to(target, id=name, rule=rule.name, bus=rule.bus, rule_arn=own_arn, **inputs)
    strict.check_target(call, target, bus_arn(call, rule.bus))
    return route


def _as_target(call: Call, route: Route) -> Members:
    """A route that PutTargets did not make: the file's, or an archive's."""
    transformer = {"InputPathsMap": route.input_paths, "InputTemplate": route.input_template}
    return present(
        {
            "Id": route.id if route.arn else f"{route.target}#{route.id}".removesuffix("#"),
            "Arn": shown_arn(call, route),
            "Input": route.input,
            "InputPath": route.input_path,
            "InputTransformer": present(transformer) or None,
        }
    )
