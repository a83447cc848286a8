"""Take the event out of a line that `dlq list`, `search`, `trace` or `tail` printed."""

import re

import msgspec
from msgspec import Raw

from eventd.cli.output import counted, warn
from eventd.cli.records import Record

# Without one of these a line is an ordinary event, and is not parsed.
_has_a_sign = re.compile(rb'"(?:event|missed|aws\.scheduler)"').search
_decode_keys = msgspec.json.Decoder(dict[str, Raw]).decode
_STEERING = {"bus": "bus", "deliver_at": "deliver-at"}


def events_in(records: list[Record]) -> list[Record]:
    """A line that is not from a listing stays as it is."""
    found = (_unwrapped(each) if _has_a_sign(each.text) else each for each in records)
    return [record for record in found if record is not None]


def _unwrapped(record: Record) -> Record | None:
    try:
        event = line = _decode_keys(record.text)
        if line.keys() == {"missed"}:
            missed = counted(msgspec.json.decode(line["missed"], type=int), "event")
            warn(f"{record.place}: warning: tail missed {missed} here")
            return None
        if "event" in line and not line.keys().isdisjoint(("attempts", "rules", "accepted")):
            steering = {key: line[name] for name, key in _STEERING.items() if name in line}
            event = _decode_keys(line["event"]) | steering
    except (ValueError, RecursionError):
        return record
    # Scheduler's own event has text for its detail, which no sender may give.
    if (event.get("source"), event.get("detail")) == (Raw(b'"aws.scheduler"'), Raw(b'"{}"')):
        event = event | {"detail": Raw(b"{}")}
    return record if event is line else record._replace(text=msgspec.json.encode(event))
