"""Moving a dead-letter queue's messages on."""

import base64

import msgspec

from eventd.api.aws.call import Call, Members, present
from eventd.api.aws.errors import ApiError, bad_value
from eventd.api.aws.sqs.names import arn_of, with_arn, within
from eventd.api.aws.sqs.queues import sources_of
from eventd.core.resources import Queue
from eventd.service.move_tasks import KEPT_TASKS, MoveTask


class _Handle(msgspec.Struct, rename="camel"):
    """As AWS spells it, so that one from there is unknown rather than malformed."""

    task_id: str
    source_arn: str


async def start_message_move_task(call: Call, given: Members) -> Members:
    source = _find(call, given, "SourceArn")
    to = _find(call, given, "DestinationArn") if given.get("DestinationArn") else None
    if not sources_of(call, source):
        raise bad_value("Source queue must be configured as a Dead Letter Queue.")
    rate = within(given, "MaxNumberOfMessagesPerSecond", 1, 500)
    task = await call.services.move_tasks.start(source, to, rate)
    return {"TaskHandle": _handle(call, source, task)}


async def cancel_message_move_task(call: Call, given: Members) -> Members:
    try:
        handle = msgspec.json.decode(base64.b64decode(given["TaskHandle"]), type=_Handle)
    except (ValueError, RecursionError):
        raise bad_value("Value for parameter TaskHandle is invalid.") from None
    if (source := with_arn(call, handle.source_arn)) is None:
        raise _not_found("TaskHandle")
    task = await call.services.move_tasks.cancel(source, handle.task_id)
    return {"ApproximateNumberOfMessagesMoved": task.moved}


async def list_message_move_tasks(call: Call, given: Members) -> Members:
    source, most = _find(call, given, "SourceArn"), within(given, "MaxResults", 1, KEPT_TASKS)
    tasks = (await call.services.move_tasks.latest(source))[: most or 1]
    return {"Results": [_describe(call, source, task) for task in tasks]}


def _describe(call: Call, source: Queue, task: MoveTask) -> Members:
    return present(
        {
            "TaskHandle": _handle(call, source, task) if task.state == "running" else None,
            "Status": task.state.upper(),
            "SourceArn": arn_of(call, source.name),
            "DestinationArn": task.to and arn_of(call, task.to),
            "MaxNumberOfMessagesPerSecond": task.rate and max(1, round(task.rate)),
            "ApproximateNumberOfMessagesMoved": task.moved,
            "ApproximateNumberOfMessagesToMove": task.total,
            "FailureReason": task.reason,
            "StartedTimestamp": task.started_ms,
        }
    )


def _handle(call: Call, source: Queue, task: MoveTask) -> str:
    handle = _Handle(task.id, arn_of(call, source.name))
    return base64.b64encode(msgspec.json.encode(handle)).decode()


def _find(call: Call, given: Members, member: str) -> Queue:
    if (queue := with_arn(call, given[member])) is None:
        raise _not_found(member)
    return queue


def _not_found(member: str) -> ApiError:
    message = f"The resource that you specified for the {member} parameter doesn't exist."
    return ApiError("ResourceNotFoundException", message)
