"""PutEvents' entries, from the AWS API or from a schedule that calls it, made into envelopes."""

from typing import Any

from msgspec import Raw

from eventd.config.daemon import DaemonSettings
from eventd.core.envelope import Envelope, bus_name, too_large
from eventd.core.model import DEFAULT_BUS, Refused
from eventd.core.rawjson import compact, skim, why_malformed
from eventd.core.units import format_time

_TIME_BYTES = 14  # What AWS counts for an entry's Time.
AWS_SOURCE_REFUSED = Refused(
    "NotAuthorizedForSourceException",
    "Not authorized for the source. Set allow_aws_sources to publish aws.* events.",
)


def entry_bytes(entry: dict[str, Any]) -> int:
    text = entry.get("Detail", "") + entry.get("Source", "") + entry.get("DetailType", "")
    if "Resources" in entry:
        text += "".join(entry["Resources"])
    size = len(text) if text.isascii() else len(text.encode())
    return size + _TIME_BYTES if "Time" in entry else size


def read_entry(
    entry: dict[str, Any], size: int, region: str, settings: DaemonSettings
) -> Envelope | Refused:
    """The types of its members have been checked already."""
    source, detail_type, text = entry.get("Source"), entry.get("DetailType"), entry.get("Detail")
    if not (source and detail_type and text):
        name = next(name for name in ("Source", "DetailType", "Detail") if not entry.get(name))
        message = f"Parameter {name} is not valid. Reason: {name} is a required argument."
        return Refused("InvalidArgument", message)
    if source.startswith("aws.") and not settings.allow_aws_sources:
        return AWS_SOURCE_REFUSED
    if size > settings.max_event_bytes:
        return too_large(settings.max_event_bytes)
    try:
        # It is spliced into the envelope, where `{},"source":"x"` would forge a field.
        detail = skim(text)
        if settings.aws_strict or "\n" in text or "\r" in text:
            detail = Raw(compact(bytes(detail)))
    except ValueError as error:
        return Refused("MalformedJson", why_malformed(error, text.encode()))
    except RecursionError:
        return Refused("InvalidEvent", "it is nested too deeply")
    bus = bus_name(entry["EventBusName"]) if "EventBusName" in entry else None
    if settings.is_apart(region):
        bus = settings.name_in(region, bus or DEFAULT_BUS)
    return Envelope(
        source=source,
        detail_type=detail_type,
        detail=detail,
        region=region,
        resources=entry.get("Resources"),
        time=format_time(int(entry["Time"] // 1) * 1000) if "Time" in entry else None,
        bus=bus,
    )
