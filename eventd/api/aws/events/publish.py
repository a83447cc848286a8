"""PutEvents: the one operation that runs for every event, so it makes few calls."""

from msgspec import Raw

from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import invalid, try_later, unsupported
from eventd.config.daemon import DaemonSettings
from eventd.core.envelope import Envelope, bus_name, too_large
from eventd.core.model import Accepted, Event, Refused, Reply
from eventd.core.rawjson import compact, skim, why_malformed
from eventd.core.units import format_time

MAX_CALL_BYTES = 1024 * 1024
_TIME_BYTES = 14  # What AWS counts for an entry's Time.

_ENTRY_CODES = {
    "MalformedJson": "MalformedDetail",
    "InvalidEvent": "MalformedDetail",
    "EventTooLarge": "InvalidArgument",
    "StorageFull": "ThrottlingException",
}
_AWS_SOURCE = Refused(
    "NotAuthorizedForSourceException",
    "Not authorized for the source. Set allow_aws_sources to publish aws.* events.",
)


async def put_events(call: Call, given: Members) -> Members:
    if "EndpointId" in given:
        raise unsupported("A global endpoint")
    entries, settings, services = given["Entries"], call.settings, call.services
    sizes = [_size(entry) for entry in entries]
    if sum(sizes) > MAX_CALL_BYTES:
        raise invalid(
            f"Total size of the entries in the request is over the limit: {sum(sizes):,} bytes, "
            f"where {MAX_CALL_BYTES:,} are allowed."
        )
    envelopes = [
        _envelope(entry, size, call.region, settings)
        for entry, size in zip(entries, sizes, strict=True)
    ]
    read = services.envelopes.complete(envelopes)
    events = [event for event in read if isinstance(event, Event)]
    replies = await services.publisher.put(events) if events else []
    if Accepted not in map(type, replies):
        _fail_if_full(replies)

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


def _size(entry: Members) -> int:
    text = entry.get("Detail", "") + entry.get("Source", "") + entry.get("DetailType", "")
    if "Resources" in entry:
        text += "".join(entry["Resources"])
    size = len(text) if text.isascii() else len(text.encode())
    return size + _TIME_BYTES if "Time" in entry else size


def _envelope(
    entry: Members, size: int, region: str, settings: DaemonSettings
) -> Envelope | Refused:
    source, detail_type, text = entry.get("Source"), entry.get("DetailType"), entry.get("Detail")
    if not (source and detail_type and text):
        name = next(name for name in ("Source", "DetailType", "Detail") if not entry.get(name))
        message = f"Parameter {name} is not valid. Reason: {name} is a required argument."
        return Refused("InvalidArgument", message)
    if source.startswith("aws.") and not settings.allow_aws_sources:
        return _AWS_SOURCE
    if size > settings.max_event_bytes:
        return too_large(settings.max_event_bytes)
    try:
        # It is spliced into the envelope, where `{},"source":"x"` would forge a field.
        detail = skim(text)
        if "\n" in text or "\r" in text:
            detail = Raw(compact(bytes(detail)))
    except ValueError as error:
        return Refused("MalformedJson", why_malformed(error, text.encode()))
    except RecursionError:
        return Refused("InvalidEvent", "it is nested too deeply")
    return Envelope(
        source=source,
        detail_type=detail_type,
        detail=detail,
        region=region,
        resources=entry.get("Resources"),
        time=format_time(int(entry["Time"] // 1) * 1000) if "Time" in entry else None,
        bus=bus_name(entry["EventBusName"]) if "EventBusName" in entry else None,
    )


def _fail_if_full(replies: list[Reply]) -> None:
    """SDKs retry a failed call but not a failed entry, and with nothing stored a retry is safe."""
    for reply in replies:
        if isinstance(reply, Refused) and reply.error == "StorageFull":
            raise try_later(f"StorageFull: {reply.message}")


def _failed_entry(refusal: Refused) -> Members:
    code, message = _ENTRY_CODES.get(refusal.error, refusal.error), refusal.message
    if code == "MalformedDetail":
        message = f"Detail is malformed. Reason: {message}."
    elif code != refusal.error:
        message = f"{refusal.error}: {message}"
    return {"ErrorCode": code, "ErrorMessage": message}
