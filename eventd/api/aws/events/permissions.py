"""A bus's resource policy: stored and echoed, never enforced."""

import orjson

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, Members, amend
from eventd.api.aws.errors import bad_parameter, invalid, not_found
from eventd.api.aws.events.buses import bus_arn, find_bus
from eventd.core.resources import Bus

_REQUIRED = ("Action", "Principal", "StatementId")


async def put(call: Call, given: Members) -> Members:
    bus = find_bus(call, given.get("EventBusName"))
    if "Policy" in given:
        if given.keys() & {*_REQUIRED, "Condition"}:
            raise invalid(
                "Policy cannot be given with Action, Principal, StatementId or Condition."
            )
        policy = _read_policy(given["Policy"])
    else:
        policy, statement = _policy_of(bus), _statement(call, bus, given)
        statements = policy["Statement"]
        ids = [other.get("Sid") for other in statements]
        if statement["Sid"] in ids:
            statements[ids.index(statement["Sid"])] = statement
        else:
            statements.append(statement)
    await _store(call, bus, policy)
    return {}


async def remove(call: Call, given: Members) -> Members:
    bus = find_bus(call, given.get("EventBusName"))
    policy, kept = _policy_of(bus), []
    if not given.get("RemoveAllPermissions"):
        if "StatementId" not in given:
            raise invalid("Give a StatementId, or RemoveAllPermissions.")
        kept = [each for each in policy["Statement"] if each.get("Sid") != given["StatementId"]]
        if len(kept) == len(policy["Statement"]):
            raise not_found(f"Statement {given['StatementId']}")
    await _store(call, bus, policy | {"Statement": kept})
    return {}


def _statement(call: Call, bus: Bus, given: Members) -> Members:
    if missing := [name for name in _REQUIRED if name not in given]:
        raise invalid(f"Parameter(s) {', '.join(missing)} must be specified, or else Policy.")
    if given["Action"] != "events:PutEvents":
        raise bad_parameter("Action", "only events:PutEvents can be given this way; use Policy")
    account = given["Principal"]
    statement = {
        "Sid": given["StatementId"],
        "Effect": "Allow",
        "Principal": "*" if account == "*" else {"AWS": f"arn:aws:iam::{account}:root"},
        "Action": given["Action"],
        "Resource": bus_arn(call, bus.name),
    }
    if condition := given.get("Condition"):
        statement["Condition"] = {condition["Type"]: {condition["Key"]: condition["Value"]}}
    return statement


def _policy_of(bus: Bus) -> Members:
    if "Policy" in bus.aws:
        return _read_policy(bus.aws["Policy"])
    return {"Version": "2012-10-17", "Statement": []}


def _read_policy(text: str) -> Members:
    try:
        policy = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise bad_parameter("Policy", f"it is not JSON: {error}") from None
    statements = policy.get("Statement") if isinstance(policy, dict) else None
    if isinstance(statements, dict):
        statements = [statements]
    if not isinstance(statements, list) or not all(isinstance(s, dict) for s in statements):
        raise bad_parameter("Policy", "it must be an object whose Statement is a list of objects")
    return {**policy, "Statement": statements}


async def _store(call: Call, bus: Bus, policy: Members) -> None:
    try:
        text = orjson.dumps(policy).decode()
    except orjson.JSONEncodeError:
        raise bad_parameter("Policy", "it is nested too deeply") from None
    quotas.POLICY_CHARS.check(call, len(text))
    kept = text if policy["Statement"] else None
    await call.save(amend(bus, Policy=kept, LastModifiedTime=call.now_s))
