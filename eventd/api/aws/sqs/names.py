"""Queues by their URLs and ARNs, and SQS's errors by their two names."""

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import ApiError, bad_value
from eventd.core.arn import split_arn
from eventd.core.queue_messages import MessageRefused
from eventd.core.regions import plain
from eventd.core.resources import Queue

_PREFIXED = (
    *("BatchEntryIdsNotDistinct", "BatchRequestTooLong", "EmptyBatchRequest"),
    *("InvalidBatchEntryId", "TooManyEntriesInBatchRequest", "MessageNotInflight"),
    *("PurgeQueueInProgress", "QueueDeletedRecently", "UnsupportedOperation"),
)
LEGACY_CODES = {name: f"AWS.SimpleQueueService.{name}" for name in _PREFIXED} | {
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "InvalidParameterValueException": "InvalidParameterValue",
    "MissingRequiredParameterException": "MissingParameter",
    "AccessDeniedException": "AccessDenied",
}
"""What SDKs report, by the shape that picks their exception's class."""
SHAPES = {code: shape for shape, code in LEGACY_CODES.items()}


def as_error(refusal: MessageRefused) -> ApiError:
    text = str(refusal)
    return ApiError(SHAPES.get(refusal.code, refusal.code), f"{text[:1].upper()}{text[1:]}.")


def within(given: Members, name: str, low: int, high: int) -> int | None:
    value: int | None = given.get(name)
    if value is not None and not low <= value <= high:
        raise bad_value(
            f"Value {value} for parameter {name} is invalid: it must be {low} to {high}."
        )
    return value


def no_such_queue() -> ApiError:
    return ApiError("QueueDoesNotExist", "The specified queue does not exist.")


def find(call: Call, given: Members) -> Queue:
    if (queue := call.catalog.queue_at(given["QueueUrl"], call.region)) is None:
        raise no_such_queue()
    return queue


def with_arn(call: Call, arn: str) -> Queue | None:
    queue = call.catalog.queue_with_arn(arn)
    return queue if queue and call.sees(queue.name) and split_arn(arn).region else None


def url_of(call: Call, queue: Queue) -> str:
    """On the host that was called, since some SDKs send to the URL's."""
    return f"{call.origin}/{call.settings.account}/{plain(queue.name)}"


def arn_of(call: Call, name: str) -> str:
    return call.arn(plain(name), "sqs")
