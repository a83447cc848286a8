"""Which ARNs name something that eventd can call. Needs no botocore."""

import re
from typing import NamedTuple

from eventd.core.arn import split_arn

# By the service in an ARN: botocore's name for it, and the resource with its name captured.
_RESOURCES = {
    "sqs": ("sqs", r"([\w-]+(?:\.fifo)?)"),
    "sns": ("sns", r"([\w-]+(?:\.fifo)?)"),
    "lambda": ("lambda", r"function:([\w.-]+(?::[\w$.-]+)?)"),
    "kinesis": ("kinesis", r"stream/([\w.-]+)"),
    "firehose": ("firehose", r"deliverystream/([\w.-]+)"),
    "states": ("stepfunctions", r"stateMachine:([^:\s]+(?::[\w.-]+)?)"),
    "logs": ("logs", r"log-group:([\w./#-]+)(?::\*)?"),
}
_UNIVERSAL = re.compile(r"arn:[\w-]+:scheduler:::aws-sdk:([\w-]{1,64}):(\w{1,128})", re.ASCII)


class AwsResource(NamedTuple):
    arn: str
    service: str  # As botocore names it.
    region: str
    account: str
    name: str

    @property
    def is_fifo(self) -> bool:
        return self.service in ("sqs", "sns") and self.name.endswith(".fifo")


class SdkAction(NamedTuple):
    """One of Scheduler's universal targets, spelt as in its ARN."""

    service: str
    action: str


def parse_arn(arn: str, region: str | None = None) -> AwsResource | None:
    """None unless it is a queue, topic, function, stream, state machine or log group.

    A `region` takes the place of the ARN's own.
    """
    parts = split_arn(arn)
    has_place = re.fullmatch(r"[a-z0-9-]+:[0-9]+", f"{parts.region}:{parts.account}")
    if not has_place or parts.service not in _RESOURCES:
        return None
    service, pattern = _RESOURCES[parts.service]
    resource = re.fullmatch(pattern, parts.resource)
    if resource is None:
        return None
    parts = parts._replace(region=region or parts.region)
    return AwsResource(str(parts), service, parts.region, parts.account, resource[1])


def parse_sdk_action(arn: str) -> SdkAction | None:
    """Goes by the form alone: only botocore knows which services and actions exist."""
    found = _UNIVERSAL.fullmatch(arn)
    return SdkAction(found[1], found[2]) if found else None


def is_callable(arn: str) -> bool:
    return parse_arn(arn) is not None or parse_sdk_action(arn) is not None


def function_name(arn: str) -> str:
    """The name in a Lambda function's ARN, without its version or alias. Otherwise empty."""
    parts = arn.split(":")
    is_function = len(parts) in (7, 8) and (parts[2], parts[5]) == ("lambda", "function")
    return parts[6] if is_function else ""
