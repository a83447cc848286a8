"""Publishing events."""

from typing import cast

from eventd.api.rest.call import Arguments, Call, Refusal
from eventd.api.rest.reserved_sources import unless_reserved
from eventd.client import answers
from eventd.core.envelope import too_large
from eventd.core.model import Accepted, Event, Refused, Reply

PART_BYTES = 256 * 1024  # A larger request is published in parts, so others get turns between.


async def publish(call: Call, _: Arguments) -> answers.Published:
    """Publish one event, an array of them, or JSON Lines.

    It answers once they are on disk, with a result for each, in order. If there is no room or no
    database for any of them, the status is 503.
    """
    replies: list[Reply] = []
    part, size_bytes = [], 0
    for text in call.documents:
        part.append(text)
        if (size_bytes := size_bytes + len(text)) >= PART_BYTES:
            replies += await _publish(call, part)
            part, size_bytes = [], 0
    replies += await _publish(call, part)
    if Accepted not in map(type, replies):
        for reply in cast(list[Refused], replies):
            if reply.error in ("StorageFull", "Unavailable"):
                raise Refusal(503, reply.error, reply.message, results=replies)
    return {"results": cast(list[answers.Result], replies)}


async def _publish(call: Call, texts: list[bytes]) -> list[Reply]:
    services = call.services
    limit_bytes = services.catalog.config.daemon.max_event_bytes
    read = services.envelopes.read_all(
        [text if len(text) <= limit_bytes else too_large(limit_bytes) for text in texts]
    )
    if not call.is_local:
        read = [unless_reserved(call, each) if type(each) is Event else each for each in read]
    events = [each for each in read if isinstance(each, Event)]
    for each in read if len(events) < len(read) else ():
        if isinstance(each, Refused):
            services.stats.count_refusal(each.error, each.message)
    replies = iter(await services.publisher.put(events) if events else ())
    return [each if type(each) is Refused else next(replies) for each in read]
