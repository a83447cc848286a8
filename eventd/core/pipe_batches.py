"""How many items each kind of target takes from a pipe at once, going by its ARN."""

from eventd.core.arn import split_arn

MAX_BATCH_SIZE = 10_000
_MOST = {"sqs": 10, "sns": 10, "kinesis": 500, "firehose": 500, "logs": MAX_BATCH_SIZE}


def takes_an_array(arn: str) -> bool:
    """Whether a batch is one call with a JSON array, and not a call or an entry for each item."""
    return split_arn(arn).service in ("lambda", "states")


def largest_batch(arn: str) -> int:
    parts = split_arn(arn)
    if takes_an_array(arn):
        return MAX_BATCH_SIZE
    return 10 if parts.is_a("events", "event-bus") else _MOST.get(parts.service, 1)
