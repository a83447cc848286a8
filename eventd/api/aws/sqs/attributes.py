"""A queue's attributes, as text. Those that eventd acts on are its fields; the rest are echoed."""

import re
from typing import Any

import orjson
from msgspec.structs import replace

from eventd.api.aws import quotas
from eventd.api.aws.call import Call, amend
from eventd.api.aws.errors import ApiError, bad_value
from eventd.api.aws.sqs.names import arn_of, with_arn
from eventd.core import resources
from eventd.core.regions import plain
from eventd.core.resources import Queue
from eventd.core.units import shorten

COUNTS = {
    "ApproximateNumberOfMessages": "visible",
    "ApproximateNumberOfMessagesNotVisible": "in_flight",
    "ApproximateNumberOfMessagesDelayed": "delayed",
}
_NUMBERS = {  # The field, how many of its units make one of SQS's, and its limits.
    "VisibilityTimeout": ("visibility_ms", 1000, 0, resources.MAX_VISIBILITY_MS),
    "DelaySeconds": ("delay_ms", 1000, 0, resources.MAX_DELAY_MS),
    "ReceiveMessageWaitTimeSeconds": ("wait_ms", 1000, 0, resources.MAX_WAIT_MS),
    "MessageRetentionPeriod": (
        "retention_ms",
        1000,
        resources.MIN_RETENTION_MS,
        resources.MAX_RETENTION_MS,
    ),
    "MaximumMessageSize": (
        "max_bytes",
        1,
        resources.MIN_MESSAGE_BYTES,
        resources.MAX_MESSAGE_BYTES,
    ),
}
_FIFO_ONLY = ("FifoQueue", "ContentBasedDeduplication", "DeduplicationScope", "FifoThroughputLimit")
_ECHOED = ("Policy", "RedriveAllowPolicy", "KmsMasterKeyId", "KmsDataKeyReusePeriodSeconds")
_READ_ONLY = ("QueueArn", "CreatedTimestamp", "LastModifiedTimestamp", *COUNTS)
KNOWN = {*_NUMBERS, *_FIFO_ONLY, *_ECHOED, *_READ_ONLY, "RedrivePolicy", "SqsManagedSseEnabled"}
_PERMISSIONS = ("allowAll", "denyAll", "byQueue")


def settings_of(call: Call, queue: Queue) -> dict[str, str]:
    """All that can be set."""
    found = {
        name: str(getattr(queue, field) // unit) for name, (field, unit, *_) in _NUMBERS.items()
    }
    found |= {name: queue.aws[name] for name in _ECHOED if name in queue.aws}
    found["SqsManagedSseEnabled"] = queue.aws.get("SqsManagedSseEnabled", "true")
    if "KmsMasterKeyId" in found:
        found.setdefault("KmsDataKeyReusePeriodSeconds", "300")
    else:
        found.pop("KmsDataKeyReusePeriodSeconds", None)
    if queue.dead_letter_queue is not None:
        arn = call.echoed(given) if (given := queue.aws.get("DeadLetterArn")) else None
        policy = {
            "deadLetterTargetArn": arn or arn_of(call, queue.dead_letter_queue),
            "maxReceiveCount": queue.max_receives,
        }
        found["RedrivePolicy"] = orjson.dumps(policy).decode()
    if queue.is_fifo:
        found["FifoQueue"] = "true"
        found["ContentBasedDeduplication"] = str(queue.content_dedup).lower()
        found["DeduplicationScope"] = "messageGroup" if queue.dedup_per_group else "queue"
        found["FifoThroughputLimit"] = queue.aws.get("FifoThroughputLimit", "perQueue")
    return found


def with_settings(call: Call, queue: Queue, given: dict[str, str]) -> Queue:
    for name, text in given.items():
        if name not in KNOWN or name in _READ_ONLY or (name in _FIFO_ONLY and not queue.is_fifo):
            raise unknown(name)
        queue = _with_setting(call, queue, name, text)
    if given.get("KmsMasterKeyId"):
        if given.get("SqsManagedSseEnabled", "").lower() == "true":
            raise ApiError(
                "InvalidAttributeName", "Use KmsMasterKeyId or SqsManagedSseEnabled, not both."
            )
        queue = amend(queue, SqsManagedSseEnabled="false")
    elif given.get("SqsManagedSseEnabled", "").lower() == "true":
        queue = amend(queue, KmsMasterKeyId=None)
    if queue.aws.get("FifoThroughputLimit") == "perMessageGroupId" and not queue.dedup_per_group:
        raise _invalid("FifoThroughputLimit", "perMessageGroupId needs the scope messageGroup")
    return queue


def differs(name: str, one: dict[str, str], other: dict[str, str]) -> bool:
    """Policies compare as JSON."""
    if name.endswith("Policy") and name in one and name in other and one[name] != other[name]:
        try:
            return bool(orjson.loads(one[name]) != orjson.loads(other[name]))
        except RecursionError:
            return True
    return one.get(name) != other.get(name)


def unknown(name: str) -> ApiError:
    return ApiError("InvalidAttributeName", f"Unknown Attribute {shorten(name)}.")


def _with_setting(call: Call, queue: Queue, name: str, text: str) -> Queue:
    if name in _NUMBERS:
        field, unit, low, high = _NUMBERS[name]
        changes: dict[str, Any] = {field: unit * _number(name, text, low // unit, high // unit)}
        return replace(queue, **changes)
    match name:
        case "FifoQueue":
            _choice(name, text.lower(), "true")
            return queue
        case "ContentBasedDeduplication":
            return replace(
                queue, content_dedup=_choice(name, text.lower(), "true", "false") == "true"
            )
        case "DeduplicationScope":
            return replace(
                queue, dedup_per_group=_choice(name, text, "queue", "messageGroup") != "queue"
            )
        case "RedrivePolicy":
            return _with_redrive_policy(call, queue, text)
        case "FifoThroughputLimit":
            _choice(name, text, "perQueue", "perMessageGroupId")
        case "SqsManagedSseEnabled":
            text = _choice(name, text.lower(), "true", "false")
        case "KmsDataKeyReusePeriodSeconds":
            text = str(_number(name, text, 60, 86_400))
        case "Policy" if text:
            _object(call, name, text)
        case "RedriveAllowPolicy" if text:
            policy = _object(call, name, text)
            _choice(name, policy.get("redrivePermission"), *_PERMISSIONS)
            if (policy["redrivePermission"] == "byQueue") != isinstance(
                policy.get("sourceQueueArns"), list
            ):
                raise bad_value("In RedriveAllowPolicy, byQueue and sourceQueueArns go together.")
    return amend(queue, **{name: text or None})


def _with_redrive_policy(call: Call, queue: Queue, text: str) -> Queue:
    if not text:
        return amend(replace(queue, dead_letter_queue=None, max_receives=None), DeadLetterArn=None)
    try:
        policy = _object(call, "RedrivePolicy", text)
        count = str(policy.get("maxReceiveCount"))
        max_receives = _number("RedrivePolicy's maxReceiveCount", count, 1, resources.MAX_RECEIVES)
    except ApiError as error:
        raise bad_value(error.message) from None
    arn = policy.get("deadLetterTargetArn")
    to = with_arn(call, arn) if isinstance(arn, str) else None
    if to is None or len(policy) > 2:
        raise bad_value(
            "RedrivePolicy takes maxReceiveCount, and a deadLetterTargetArn that exists."
        )
    if to.is_fifo != queue.is_fifo or to.name == queue.name:
        raise bad_value(
            "A dead-letter queue must be another queue, of the same type as its source."
        )
    queue = replace(queue, dead_letter_queue=plain(to.name), max_receives=max_receives)
    return amend(queue, DeadLetterArn=arn)


def _object(call: Call, name: str, text: str) -> dict[str, Any]:
    quotas.POLICY_CHARS.check(call, len(text))
    try:
        if isinstance(value := orjson.loads(text), dict):
            return value
    except orjson.JSONDecodeError:
        pass
    raise _invalid(name, "it must be a JSON object")


def _number(name: str, text: str, low: int, high: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", text) and low <= int(text) <= high):
        raise _invalid(name, f"it must be a whole number from {low} to {high}")
    return int(text)


def _choice(name: str, text: Any, *choices: str) -> str:
    if text not in choices:
        raise _invalid(name, f"it must be {' or '.join(choices)}")
    return str(text)


def _invalid(name: str, why: str) -> ApiError:
    return ApiError("InvalidAttributeValue", f"Invalid value for the parameter {name}: {why}.")
