"""Which ARNs name something that eventd can call. Needs no botocore."""

import re
from typing import NamedTuple

_ARN = re.compile(r"arn:[a-z-]+:([a-z]+):([a-z0-9-]+):([0-9]+):(.+)")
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


class AwsResource(NamedTuple):
    arn: str
    service: str  # As botocore names it.
    region: str
    account: str
    name: str


def parse_arn(arn: str, region: str | None = None) -> AwsResource | None:
    """None unless it is a queue, topic, function, stream, state machine or log group.

    A `region` takes the place of the ARN's own.
    """
    parts = _ARN.fullmatch(arn)
    if parts is None or parts[1] not in _RESOURCES:
        return None
    service, pattern = _RESOURCES[parts[1]]
    resource = re.fullmatch(pattern, parts[4])
    if resource is None:
        return None
    region = region or parts[2]
    arn = arn[: parts.start(2)] + region + arn[parts.end(2) :]
    return AwsResource(arn, service, region, parts[3], resource[1])


def is_callable(arn: str) -> bool:
    return parse_arn(arn) is not None
