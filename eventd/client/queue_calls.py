"""The Python clients' calls on queues, in the form that `calls` describes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from eventd.client import answers
from eventd.client.calls import Call, Json
from eventd.client.messages import Message
from eventd.client.routes import MAX_MESSAGES
from eventd.client.wire import PUBLISHED_BYTES, ApiError, encode, request_for

LONGEST_WAIT_S = 20
_MAX_BODY_BYTES = 1024**2

Body: TypeAlias = Json | bytes


def send(
    queue: str,
    body: Body,
    *,
    group: str | None = None,
    dedup_id: str | None = None,
    delay: float | None = None,
    attributes: Mapping[str, str] | None = None,
) -> Call[str]:
    """Send text, or a dict as JSON, and return the message's id once it is on disk."""
    more = {"dedup_id": dedup_id, "delay": delay, "attributes": dict(attributes or {})}
    (message_id,) = yield from _send(queue, [body], {"group": group} | more)
    return message_id


def send_many(queue: str, bodies: Iterable[Body], *, group: str | None = None) -> Call[list[str]]:
    """Send in order, and return the ids. A refusal does not stop the others: it is raised last."""
    if isinstance(bodies, Mapping | str | bytes):
        raise TypeError("send_many takes several bodies; for one, use send")
    return (yield from _send(queue, bodies, {"group": group}))


def receive(
    queue: str, limit: int, wait: float | None, visibility: float | None
) -> Call[list[answers.Message]]:
    given = {"name": queue, "limit": limit, "wait": wait, "visibility": visibility}
    wait_s = LONGEST_WAIT_S if wait is None else max(0, wait)
    return list((yield request_for("queue/receive", given)._replace(wait_s=wait_s))["messages"])


def ack(messages: Iterable[Message[Any]]) -> Call[None]:
    """Delete messages. Several in one call share a sync."""
    yield from _settle("queue/ack", messages, {})


def nack(messages: Iterable[Message[Any]], *, delay: float = 0) -> Call[None]:
    """Give messages back, to be received again after `delay` seconds."""
    yield from _settle("queue/nack", messages, {"delay": delay})


def extend(messages: Iterable[Message[Any]], seconds: float) -> Call[None]:
    """Keep messages hidden for so many seconds from now."""
    yield from _settle("queue/extend", messages, {"visibility": seconds})


def in_requests(messages: Sequence[dict[str, Any]]) -> Iterator[Sequence[dict[str, Any]]]:
    """As many at a time as one request holds."""
    start = size = 0
    for end, message in enumerate(messages):
        size += len(message["body"])
        if end > start and (size > PUBLISHED_BYTES or end - start == MAX_MESSAGES):
            yield messages[start:end]
            start, size = end, len(message["body"])
    if messages:
        yield messages[start:]


def read_body(body: Body) -> str | answers.Result:
    """As text; or its refusal, if it would spoil the whole request and not only itself."""
    try:
        if isinstance(body, str):
            data = body.encode()
        elif isinstance(body, bytes | bytearray | memoryview):
            data = bytes(body)
        else:
            data = encode(dict(body) if isinstance(body, Mapping) else body)
        if len(data) <= _MAX_BODY_BYTES:
            return data.decode()
    except UnicodeError:
        return {"error": "InvalidMessageContents", "message": "the body is not valid UTF-8 text"}
    words = f"the message has {len(data):,} bytes, and no queue takes over {_MAX_BODY_BYTES:,}"
    return {"error": "InvalidParameterValue", "message": words}


def _send(queue: str, bodies: Iterable[Body], shared: dict[str, Any]) -> Call[list[str]]:
    read, results = list(map(read_body, bodies)), []
    for part in in_requests([shared | {"body": x} for x in read if isinstance(x, str)]):
        results += (yield request_for("queue/send", {"name": queue, "messages": part}))["results"]
    sent = iter(results)
    return [x["id"] for x in _checked([next(sent) if isinstance(x, str) else x for x in read])]


def _settle(operation: str, messages: Iterable[Message[Any]], more: dict[str, float]) -> Call[None]:
    by_queue, results = defaultdict(list), []
    for message in messages:
        by_queue[message.queue].append(message.receipt)
    for queue, receipts in by_queue.items():
        for start in range(0, len(receipts), MAX_MESSAGES):
            given = {"name": queue, "receipts": receipts[start : start + MAX_MESSAGES]}
            results += (yield request_for(operation, given | more))["results"]
    _checked(results)


def _checked(results: list[answers.Result]) -> list[answers.Result]:
    for index, result in enumerate(results):
        if "error" in result:
            done = sum("error" not in each for each in results)
            among = f" (at index {index}; {done:,} of {len(results):,} succeeded)"
            words = result["message"] + (among if len(results) > 1 else "")
            raise ApiError(200, result["error"], words)
    return results
