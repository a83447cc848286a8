"""What a rule's target and a schedule's have in common, checked and made into a route."""

from typing import Any

from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members, pick
from eventd.api.aws.errors import bad_parameter, invalid
from eventd.core.arn import Arn, split_arn
from eventd.core.model import Route
from eventd.core.retry import DEFAULT_MAX_AGE_MS, DEFAULT_MAX_RETRIES

# The rest are only echoed. A route is stored with every batch, so it carries none of them.
_USED_IN_DELIVERY = (
    "RoleArn",
    "HttpParameters",
    "SqsParameters",
    "KinesisParameters",
    "EventBridgeParameters",
)


def target_arn(target: Members) -> Arn:
    """Insisting on an ARN also keeps a caller from naming a configured target, such as a script."""
    arn = read_arn(target["Arn"], target["Arn"])
    if arn.is_a("events", "archive"):
        raise bad_parameter(target["Arn"], "an archive cannot be a target; use CreateArchive")
    is_fifo = arn.service == "sqs" and arn.resource.endswith(".fifo")
    if is_fifo and not target.get("SqsParameters", {}).get("MessageGroupId"):
        raise invalid(f"SqsParameters.MessageGroupId is required for target {target['Arn']}.")
    return arn


def route_to(target: Members, **fields: Any) -> Route:
    """Where the retry policy is AWS's default, the target that serves the ARN keeps its own."""
    policy = target.get("RetryPolicy", {})
    retries = policy.get("MaximumRetryAttempts", DEFAULT_MAX_RETRIES)
    age_ms = policy.get("MaximumEventAgeInSeconds", DEFAULT_MAX_AGE_MS // 1000) * 1000
    return Route(
        target=target["Arn"],
        arn=target["Arn"],
        max_retries=None if retries == DEFAULT_MAX_RETRIES else retries,
        max_age_ms=None if age_ms == DEFAULT_MAX_AGE_MS else age_ms,
        dead_letter_arn=_dead_letter_arn(target),
        parameters=pick(target, *_USED_IN_DELIVERY),
        **fields,
    )


def shown_arn(call: Call, route: Route) -> str:
    """A configured target has no ARN of its own, but a listing must show one."""
    if route.arn and split_arn(route.arn).is_a("events", "archive"):
        return call.own(route.arn)
    return route.arn or call.arn(f"target/{route.target}", "eventd")


def _dead_letter_arn(target: Members) -> str:
    text: str = target.get("DeadLetterConfig", {}).get("Arn", "")
    if text:
        arn = read_arn(text, "DeadLetterConfig.Arn")
        if arn.service != "sqs" or arn.resource.endswith(".fifo"):
            raise bad_parameter("DeadLetterConfig.Arn", "it must be a standard SQS queue")
    return text
