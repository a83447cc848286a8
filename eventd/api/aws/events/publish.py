"""PutEvents: the one operation that runs for every event, so it makes few calls."""

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import invalid, try_later, unsupported
from eventd.api.aws.events.buses import check_bus_reach
from eventd.core.model import Accepted, Event, Refused, Reply
from eventd.runtime.entries import entry_bytes, read_entry

MAX_CALL_BYTES = 1024 * 1024

_ENTRY_CODES = {
    "MalformedJson": "MalformedDetail",
    "InvalidEvent": "MalformedDetail",
    "EventTooLarge": "InvalidArgument",
    "StorageFull": "ThrottlingException",
    "Unavailable": "InternalException",
}


async def put_events(call: Call, given: Members) -> Members:
    if "EndpointId" in given:
        raise unsupported("A global endpoint")
    entries, settings, services = given["Entries"], call.settings, call.services
    if settings.aws_strict:
        for entry in entries:
            check_bus_reach(call, entry.get("EventBusName"))
    sizes = [entry_bytes(entry) for entry in entries]
    if sum(sizes) > MAX_CALL_BYTES:
        raise invalid(
            f"Total size of the entries in the request is over the limit: {sum(sizes):,} bytes, "
            f"where {MAX_CALL_BYTES:,} are allowed."
        )
    envelopes = [
        read_entry(entry, size, call.region, settings)
        for entry, size in zip(entries, sizes, strict=True)
    ]
    read = services.envelopes.complete(envelopes)
    events = [event for event in read if isinstance(event, Event)]
    replies = await services.publisher.put(events) if events else []
    if settings.aws_strict and call.settings is not settings:
        await _follow_merged_buses(call, events, replies)
    if Accepted not in map(type, replies):
        _fail_if_for_now(replies)

    results, failed, in_order = [], 0, iter(replies)
    for event in read:
        if isinstance(event, Refused):
            services.stats.count_refusal(event.error, event.message)
            refusal = event
        # The matcher has logged and counted an unknown bus, which AWS answers with success.
        elif isinstance(reply := next(in_order), Accepted) or reply.error == "UnknownBus":
            results.append({"EventId": event.id})
            continue
        else:
            refusal = reply
        failed += 1
        results.append(_failed_entry(refusal))
    return {"FailedEntryCount": failed, "Entries": results}


async def _follow_merged_buses(call: Call, events: list[Event], replies: list[Reply]) -> None:
    """A reload has renamed the region's buses while these events were on their way."""
    for place, (event, reply) in enumerate(zip(events, replies, strict=True)):
        bus = call.settings.current_name(event.bus)
        if bus != event.bus and isinstance(reply, Refused) and reply.error == "UnknownBus":
            event.bus = bus
            (replies[place],) = await call.services.publisher.put([event])


def _fail_if_for_now(replies: list[Reply]) -> None:
    """SDKs retry a failed call but not a failed entry, and with nothing stored a retry is safe."""
    for reply in replies:
        if isinstance(reply, Refused) and reply.error in ("StorageFull", "Unavailable"):
            raise try_later(f"{reply.error}: {reply.message}")


def _failed_entry(refusal: Refused) -> Members:
    code, message = _ENTRY_CODES.get(refusal.error, refusal.error), refusal.message
    if code == "MalformedDetail":
        message = f"Detail is malformed. Reason: {message}."
    elif code != refusal.error:
        message = f"{refusal.error}: {message}"
    return {"ErrorCode": code, "ErrorMessage": message}
