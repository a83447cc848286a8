"""AddPermission and RemovePermission, which edit a policy that is stored and never enforced."""

import re
from typing import Any

import orjson

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import bad_value
from eventd.api.aws.sqs.attributes import with_settings
from eventd.api.aws.sqs.names import arn_of, find
from eventd.core.resources import Queue


async def add_permission(call: Call, given: Members) -> Members:
    queue, label = find(call, given), given["Label"]
    policy, statements = _policy(call, queue)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,80}", label):
        raise bad_value("A Label has 1 to 80 letters, digits, hyphens or underscores.")
    if any(_is_labelled(each, label) for each in statements):
        raise bad_value(f"Value {label} for parameter Label is invalid. Reason: Already exists.")
    accounts, actions = given["AWSAccountIds"], given["Actions"]
    if not (accounts and actions and all(re.fullmatch(r"[0-9]{12}", each) for each in accounts)):
        raise bad_value("Give at least one action, and account ids of twelve digits.")
    statement = {
        "Sid": label,
        "Effect": "Allow",
        "Principal": {"AWS": _one_or_all([f"arn:aws:iam::{each}:root" for each in accounts])},
        "Action": _one_or_all([f"SQS:{each}" for each in actions]),
        "Resource": arn_of(call, queue.name),
    }
    return await _save(call, queue, policy, [*statements, statement])


async def remove_permission(call: Call, given: Members) -> Members:
    queue = find(call, given)
    policy, statements = _policy(call, queue)
    kept = [each for each in statements if not _is_labelled(each, given["Label"])]
    if len(kept) == len(statements):
        raise bad_value("The value for parameter Label is invalid. Reason: the policy lacks it.")
    return await _save(call, queue, policy, kept)


def _policy(call: Call, queue: Queue) -> tuple[Members, list[Any]]:
    if "Policy" not in queue.aws:
        return {"Version": "2008-10-17", "Id": f"{arn_of(call, queue.name)}/SQSDefaultPolicy"}, []
    policy = orjson.loads(queue.aws["Policy"])
    statements = policy.get("Statement", [])
    return policy, statements if isinstance(statements, list) else [statements]


async def _save(call: Call, queue: Queue, policy: Members, statements: list[Any]) -> Members:
    try:
        text = orjson.dumps(policy | {"Statement": statements}).decode() if statements else ""
    except orjson.JSONEncodeError:
        raise bad_value("The queue's policy is nested too deeply to be edited.") from None
    await call.save(with_settings(call, queue, {"Policy": text}))
    return {}


def _is_labelled(statement: object, label: str) -> bool:
    return isinstance(statement, dict) and statement.get("Sid") == label


def _one_or_all(values: list[str]) -> str | list[str]:
    return values[0] if len(values) == 1 else values
