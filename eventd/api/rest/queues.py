"""Operations on queues. Their durations are in seconds."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Annotated, cast

from msgspec import Meta

from eventd.api.rest.call import Arguments, Call, Name, Rate
from eventd.api.rest.paging import Number, Paged, page_in_order, page_of, place_of
from eventd.client import answers
from eventd.client.routes import MAX_MESSAGES
from eventd.core import queue_messages
from eventd.core.queue_messages import Content, Message, MessageRefused, Receipt
from eventd.core.resources import MAX_DELAY_MS, MAX_VISIBILITY_MS, MAX_WAIT_MS, Queue
from eventd.core.units import format_time, ms_or_none
from eventd.service.move_tasks import MoveTask
from eventd.service.queues import Changed

Hidden = Annotated[float, Meta(ge=0, le=MAX_VISIBILITY_MS // 1000, description="Seconds from now.")]
_LAPSED: answers.Result = {
    "error": "ReceiptLapsed",
    "message": "the message's visibility ran out, so it is no longer this consumer's",
}
_GONE: answers.Result = {"error": "MessageGone", "message": "the message has been deleted or moved"}


class ByName(Arguments, frozen=True):
    name: Name


class Outgoing(Arguments, frozen=True):
    body: str
    group: str | None = None
    dedup_id: str | None = None
    delay: Annotated[float, Meta(ge=0, le=MAX_DELAY_MS // 1000)] | None = None
    attributes: dict[str, str] = {}


class Sending(ByName, frozen=True):
    messages: Annotated[list[Outgoing], Meta(max_length=MAX_MESSAGES)]


class Receiving(ByName, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_MESSAGES)] = 1
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT_MS // 1000)] | None = None
    visibility: Hidden | None = None


class Receipts(ByName, frozen=True):
    receipts: Annotated[list[str], Meta(max_length=MAX_MESSAGES)]


class Returning(Receipts, frozen=True):
    delay: Hidden = 0


class Extending(Receipts, frozen=True):
    visibility: Hidden


class Peeking(Paged, frozen=True, kw_only=True):
    name: Name


class Redriving(ByName, frozen=True):
    to: Annotated[Name, Meta(description="By default, the queue that each came from.")] | None = (
        None
    )
    rate: Rate | None = None


async def list_queues(call: Call, given: Paged) -> answers.Page[answers.Queue]:
    """List queues by name."""
    found = await call.services.status.queues(list(call.services.catalog.queues.values()))
    listed = [cast(answers.Queue, {"name": name} | facts) for name, facts in found.items()]
    return await page_in_order(listed, lambda queue: (0, queue["name"]), given)


async def show(call: Call, given: ByName) -> answers.Queue:
    """Show one queue's depth and oldest age."""
    found = await call.services.status.queues([call.services.queues.get(given.name)])
    return cast(answers.Queue, {"name": given.name} | found[given.name])


async def send(call: Call, given: Sending) -> answers.Published:
    """Send messages. It answers once they are on disk, with a result for each, in order."""
    queues = call.services.queues
    results: list[answers.Result] = []
    for sent in await queues.send(queues.get(given.name), list(map(_content, given.messages))):
        if isinstance(sent, MessageRefused):
            results.append({"error": sent.code, "message": str(sent)})
        else:
            results.append(
                {"id": sent.id, "duplicate": True} if sent.is_duplicate else {"id": sent.id}
            )
    return {"results": results}


async def receive(call: Call, given: Receiving) -> answers.Received:
    """Take up to `limit` messages, and hide them from others. It may `wait` for the first."""
    queues = call.services.queues
    wait_ms, hidden_ms = ms_or_none(given.wait), ms_or_none(given.visibility)
    found = await queues.receive(queues.get(given.name), given.limit, wait_ms, hidden_ms)
    return {"messages": [{**_describe(x.message), "receipt": str(x.receipt)} for x in found]}


async def ack(call: Call, given: Receipts) -> answers.Published:
    """Delete messages that have been dealt with. A result is empty, or has an error."""
    queues = call.services.queues
    return await _settle(call, given, queues.delete, {Changed.STALE: _LAPSED})


async def nack(call: Call, given: Returning) -> answers.Published:
    """Give messages back, to be received again after `delay`."""
    return await _hide(call, given, given.delay)


async def extend(call: Call, given: Extending) -> answers.Published:
    """Keep messages hidden for `visibility` seconds from now."""
    return await _hide(call, given, given.visibility)


async def peek(call: Call, given: Peeking) -> answers.Page[answers.Message]:
    """List a queue's messages, oldest first, hidden ones too, without receiving them."""
    queues, queue = call.services.queues, call.services.queues.get(given.name)

    async def walk() -> AsyncGenerator[tuple[object, answers.Message]]:
        after = place_of(given.cursor, tuple[Number, Number]) or (-1, 0)
        while page := await queues.peek(queue, after, min(given.limit, MAX_MESSAGES)):
            for message in page:
                yield (after := (message.sent_ms, message.seq)), _describe(message)

    return await page_of(walk(), given.limit)


async def purge(call: Call, given: ByName) -> answers.Count:
    """Delete all of a queue's messages, those in flight too."""
    return {"count": await call.services.queues.purge(call.services.queues.get(given.name))}


async def redrive(call: Call, given: Redriving) -> answers.Move:
    """Start moving a queue's visible messages on. Each gets a new id and a fresh count."""
    get = call.services.queues.get
    to = None if given.to is None else get(given.to)
    return _describe_move(await call.services.move_tasks.start(get(given.name), to, given.rate))


async def list_redrives(call: Call, given: Peeking) -> answers.Page[answers.Move]:
    """List the ten latest moves from a queue, newest first."""
    tasks = await call.services.move_tasks.latest(call.services.queues.get(given.name))
    places = {task.id: place for place, task in enumerate(tasks)}
    return await page_in_order(map(_describe_move, tasks), lambda x: (places[x["id"]], ""), given)


async def cancel_redrive(call: Call, given: ByName) -> answers.Move:
    """Stop the move that is running. What it has moved stays moved."""
    return _describe_move(
        await call.services.move_tasks.cancel(call.services.queues.get(given.name))
    )


def _content(given: Outgoing) -> tuple[Content, int | None] | MessageRefused:
    typed = {key: {"DataType": "String", "StringValue": x} for key, x in given.attributes.items()}
    try:
        attributes = queue_messages.read_attributes(typed)
    except MessageRefused as refusal:
        return refusal.with_traceback(None)
    return Content(given.body, given.group, given.dedup_id, attributes), ms_or_none(given.delay)


async def _hide(call: Call, given: Receipts, seconds: float) -> answers.Published:
    def hide(queue: Queue, receipts: list[Receipt]) -> Awaitable[list[Changed]]:
        wanted = [(receipt, round(seconds * 1000)) for receipt in receipts]
        return call.services.queues.hide(queue, wanted, only_latest=True)

    return await _settle(call, given, hide, {Changed.STALE: _LAPSED, Changed.GONE: _GONE})


async def _settle(
    call: Call,
    given: Receipts,
    act: Callable[[Queue, list[Receipt]], Awaitable[list[Changed]]],
    errors: dict[Changed, answers.Result],
) -> answers.Published:
    queue = call.services.queues.get(given.name)
    read = [queue_messages.read_receipt(queue, text) for text in given.receipts]
    changed = iter(await act(queue, [each for each in read if isinstance(each, Receipt)]))
    return {
        "results": [
            errors.get(next(changed), {})
            if isinstance(each, Receipt)
            else {"error": each.code, "message": str(each)}
            for each in read
        ]
    }


def _describe(message: Message) -> answers.Message:
    content = message.content
    return {
        "id": message.id,
        "body": content.body,
        "group": content.group,
        "attributes": {k: queue_messages.attribute_text(*x) for k, x in content.attributes.items()},
        "receives": message.receives,
        "sent_at": format_time(message.sent_ms, milliseconds=True),
        "visible_at": format_time(message.visible_ms, milliseconds=True),
        "source": content.source,
    }


def _describe_move(task: MoveTask) -> answers.Move:
    return {
        "id": task.id,
        "state": task.state,
        "to": task.to,
        "total": task.total,
        "moved": task.moved,
        "reason": task.reason,
    }
