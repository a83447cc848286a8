"""Dead letters, and the message that one becomes on a route's own dead-letter queue."""

import re
from typing import NamedTuple

import msgspec

from eventd.core.envelope import decode_envelope
from eventd.core.model import Delivery, Route
from eventd.core.payload import execution_id, render_payload
from eventd.core.scheduler_call import describe_call

_HAS_A_DIGIT = re.compile(r"(?<![\w-])(?=[\w-]*?\d)[\w-]++")


class DeadLetter(NamedTuple):
    number: int
    target: str
    attempts: int
    code: str
    reason: str
    exhausted: str
    dead_ms: int
    delivery: Delivery


class DeadLetterFilter(msgspec.Struct, frozen=True, kw_only=True):
    target: str | None = None
    id: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    group: str | None = None  # As `reason_group` gives it.
    numbers: frozenset[int] | None = None


class ReasonCount(NamedTuple):
    reason: str
    letters: int
    first_ms: int
    last_ms: int


def reason_group(reason: str) -> str:
    """Without the ids and numbers that a receiver's words hold. The status before them stays."""
    head, colon, words = reason.partition(": ")
    return head + colon + _HAS_A_DIGIT.sub("#", words)


def queue_message(letter: DeadLetter, queue_arn: str) -> Delivery:
    """The body and attributes that AWS puts on a dead-letter queue."""
    delivery = letter.delivery
    route, body = delivery.route, delivery.event
    retries = str(max(0, letter.attempts - 1))
    attributes = {"TARGET_ARN": route.arn, "ERROR_CODE": letter.code or "UNKNOWN"}
    attributes["ERROR_MESSAGE"] = letter.reason
    if letter.exhausted:
        attributes |= {"RETRY_ATTEMPTS": retries, "EXHAUSTED_RETRY_CONDITION": letter.exhausted}
    if route.from_scheduler:
        attempt = max(1, letter.attempts)
        attributes |= {
            "SCHEDULE_ARN": route.rule_arn,
            "SCHEDULED_TIME": decode_envelope(body).time or "",
            "EXECUTION_ID": execution_id(delivery.id, attempt),
            "IS_PAYLOAD_TRUNCATED": "false",
            "RETRY_ATTEMPTS": retries,
        }
        body = describe_call(route, render_payload(route, body, delivery.accepted_ms, attempt))
    else:
        attributes["RULE_ARN"] = route.rule_arn
    to_queue = Route(
        target=queue_arn,
        arn=queue_arn,
        rule=route.rule,
        parameters={"MessageAttributes": attributes},
    )
    return msgspec.structs.replace(
        delivery, route=to_queue, payload=body, letter=letter.number, failed_at=letter.target
    )
