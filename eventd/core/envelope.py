"""Check a sender's JSON and complete it into an EventBridge envelope.

`detail` is carried as raw bytes, never re-encoded, so its numbers keep their spelling.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
import orjson
from msgspec import Meta, Raw, Struct

from eventd.core.error_text import Invalid, is_nested_too_deep, read_invalid
from eventd.core.model import DEFAULT_BUS, Event, Refused
from eventd.core.rawjson import skim, why_malformed
from eventd.core.units import LAST_MS, as_rfc3339, format_time, parse_time_ms, shorten

MAX_EVENT_BYTES = 1024 * 1024
MAX_DEPTH = 1000
OWN_SOURCE = "eventd"
SOURCE_KEY_MARK = "\x1f"  # Once, it starts the dedup keys of sources, and nobody else's.
BOM = b"\xef\xbb\xbf"

Text = Annotated[str, Meta(min_length=1)]
Key = Annotated[str, Meta(min_length=1, max_length=256)]
_TYPE_WORDS = {"str": "a string", "int": "a number", "float": "a number", "bool": "a boolean"} | {
    "array": "an array",
    "object": "an object",
}
_LF, _CR = b"\n\r"  # As numbers, which `in` finds several times faster.
_TOO_DEEP = Refused("InvalidEvent", f"the event is nested deeper than {MAX_DEPTH:,} levels")


class Webhook(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """What a source keeps of a request, for which AWS's envelope has no place."""

    headers: dict[str, str] | None = None
    cloudevent: dict[str, str | int | bool] | None = None  # Its other attributes.
    wrapped: Literal["data", "data_base64", "nothing"] | None = None  # If its data is no object.


class Envelope(
    Struct, kw_only=True, rename="kebab", forbid_unknown_fields=True, omit_defaults=True, gc=False
):
    """Fields are in the order AWS sends them."""

    version: str | None = None
    id: Key | None = None
    detail_type: Text
    source: Text
    account: str | None = None
    time: str | None = None
    region: str | None = None
    replay_name: str | None = None
    resources: list[str] | None = None
    webhook: Webhook | None = None
    detail: Raw
    bus: Key | None = None
    dedup_key: Key | None = None
    deliver_at: str | None = None


class _PutEventsEntry(Struct, kw_only=True, rename="pascal", forbid_unknown_fields=True):
    source: Text
    detail_type: Text
    detail: Raw
    time: str | float | None = None
    resources: list[str] | None = None
    event_bus_name: Text | None = None
    trace_header: str | None = None
    bus: Key | None = msgspec.field(default=None, name="bus")
    dedup_key: Key | None = msgspec.field(default=None, name="dedup-key")
    deliver_at: str | None = msgspec.field(default=None, name="deliver-at")


decode_envelope = msgspec.json.Decoder(Envelope).decode
encode_envelope = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(_PutEventsEntry).decode
_decode_keys = msgspec.json.Decoder(dict[str, Raw]).decode
_from_iso = datetime.fromisoformat
# Of what `fromisoformat` takes, the part that is RFC 3339.
_is_rfc3339 = re.compile(r"....-..-..T(?!24)..:..:..(?:\.[0-9]++)?+(?:Z|[+-]..:[0-5].)").fullmatch
_ENTRY_KEYS = {"Source", "DetailType", "Detail"}


def too_large(limit_bytes: int) -> Refused:
    return Refused("EventTooLarge", f"the event is larger than the limit of {limit_bytes:,} bytes")


class EventReader:
    """Fills in what a sender left out."""

    def __init__(self, account: str, region: str, new_id: Callable[[], str]) -> None:
        self._account = account
        self._region = region
        self._new_id = new_id

    def read(self, text: bytes, time: str, *, afresh: bool = False) -> Event | Refused:
        """Read an envelope or a PutEvents entry. `parse_body` finishes the checking.

        `afresh` replaces any `id` and `time` in it, as each firing of a schedule must.
        """
        envelope = _decode(text)
        if afresh and isinstance(envelope, Envelope):
            envelope.id = envelope.time = None
        return self.complete([envelope], time)[0]

    def read_all(self, texts: Sequence[bytes | Refused], time: str) -> list[Event | Refused]:
        envelopes: list[Envelope | Refused]
        try:
            envelopes = list(map(decode_envelope, texts))  # type: ignore[arg-type]
        except (ValueError, RecursionError, TypeError):  # Some are refused, or in the other form.
            envelopes = [text if type(text) is Refused else _decode(text) for text in texts]
        return self.complete(envelopes, time)

    def complete(self, envelopes: list[Envelope | Refused], time: str) -> list[Event | Refused]:
        """The envelopes are used up. This loop runs for every event, so it makes few calls."""
        events: list[Event | Refused] = []
        for envelope in envelopes:
            if type(envelope) is Refused:
                events.append(envelope)
                continue
            if envelope.version is None:
                envelope.version = "0"
            if envelope.id is None:
                envelope.id = self._new_id()
            if envelope.account is None:
                envelope.account = self._account
            if envelope.region is None:
                envelope.region = self._region
            if envelope.resources is None:
                envelope.resources = []
            if envelope.time is None:
                envelope.time = time
            else:
                text = envelope.time
                try:
                    is_valid = _from_iso(text) and _is_rfc3339(text)
                except ValueError:
                    is_valid = None
                if not is_valid:
                    try:
                        envelope.time = as_rfc3339(text)
                    except ValueError as error:
                        events.append(Refused("InvalidEvent", f"time: {error}"))
                        continue
            if envelope.bus is envelope.dedup_key is envelope.deliver_at is None:
                body = encode_envelope(envelope)
                if _LF not in body and _CR not in body:
                    events.append(Event(envelope.id, body))
                    continue
            events.append(_event_with_options(envelope, envelope.id))
        return events


def _decode(text: bytes) -> Envelope | Refused:
    try:
        return decode_envelope(text)
    except (ValueError, RecursionError) as error:
        return _read_other_form(text, error)


def _event_with_options(envelope: Envelope, event_id: str) -> Event | Refused:
    """Take out the keys that are meant for eventd, and any line breaks."""
    bus, dedup_key, deliver_at = envelope.bus, envelope.dedup_key, envelope.deliver_at
    deliver_at_ms = None if deliver_at is None else _read_time("deliver-at", deliver_at)
    if isinstance(deliver_at_ms, Refused):
        return deliver_at_ms
    if dedup_key and dedup_key[0] == SOURCE_KEY_MARK:
        dedup_key = SOURCE_KEY_MARK + dedup_key
    envelope.bus = envelope.dedup_key = envelope.deliver_at = None
    body = on_one_line(encode_envelope(envelope))
    return Event(event_id, body, bus or DEFAULT_BUS, dedup_key, deliver_at_ms)


def on_one_line(text: bytes) -> bytes:
    if _LF in text or _CR in text:  # In valid JSON, they can only be white space between tokens.
        return b"".join(line.strip(b" \t") for line in text.splitlines())
    return text


def parse_body(body: bytes) -> dict[str, Any] | Refused:
    """Parse a completed envelope for matching, which is when `detail` is first looked into."""
    try:
        fields: dict[str, Any] = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if is_nested_too_deep(error):
            return _TOO_DEEP
        return Refused("MalformedJson", f"detail is not valid JSON: {error.msg}")
    if type(fields["detail"]) is not dict:
        return Refused("InvalidEvent", 'detail must be a JSON object, such as {"total": 42}')
    if len(body) > 2 * MAX_DEPTH and _is_too_deep(body, fields["detail"]):
        return _TOO_DEEP
    return fields


def bus_name(name_or_arn: str) -> str:
    return name_or_arn.rpartition(":event-bus/")[2]


def event_time_ms(body: bytes, default_ms: int) -> int:
    try:
        return parse_time_ms(as_rfc3339(decode_envelope(body).time or ""))
    except ValueError:  # A sender's own `time` may be before 1970.
        return default_ms


def is_own_event(body: bytes) -> bool:
    return decode_envelope(body).source == OWN_SOURCE


def with_replay_name(body: bytes, name: str) -> bytes:
    envelope = decode_envelope(body)
    envelope.replay_name = name
    if envelope.time and not _is_rfc3339(envelope.time):  # An earlier release kept any ISO time.
        with suppress(ValueError):
            envelope.time = as_rfc3339(envelope.time)
    return encode_envelope(envelope)


def _is_too_deep(body: bytes, detail: object) -> bool:
    if body.count(b"{") + body.count(b"[") <= MAX_DEPTH:
        return False
    level: list[Any] = [detail]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) in (dict, list)
        ]
    return bool(level)


def _read_time(key: str, text: str) -> int | Refused:
    try:
        return parse_time_ms(text)
    except ValueError as error:
        return Refused("InvalidEvent", f"{key}: {error}")


def _read_other_form(text: bytes, error: Exception) -> Envelope | Refused:
    if not isinstance(error, msgspec.ValidationError):
        return _refusal(error, text)
    try:
        if _ENTRY_KEYS.isdisjoint(_decode_keys(text)):
            return _refusal(error, text)
        return _from_entry(_decode_entry(text))
    except (ValueError, RecursionError) as other:
        return _refusal(other, text)


def _from_entry(entry: _PutEventsEntry) -> Envelope | Refused:
    detail = entry.detail
    if bytes(detail).startswith(b'"'):
        try:
            inner = msgspec.json.decode(detail, type=str)
            detail = skim(inner)
        except ValueError as error:
            return Refused("InvalidEvent", f"Detail is not JSON text: {error}")
    time = entry.time
    if isinstance(time, float) and not 0 <= time * 1000 <= LAST_MS:
        return Refused("InvalidEvent", "Time must be seconds since 1970, or an RFC 3339 time")
    if time is not None:
        try:
            time_ms = parse_time_ms(as_rfc3339(time)) if isinstance(time, str) else int(time * 1000)
        except ValueError as error:
            return Refused("InvalidEvent", f"Time: {error}")
        time = format_time(time_ms)
    return Envelope(
        source=entry.source,
        detail_type=entry.detail_type,
        detail=detail,
        time=time,
        resources=entry.resources,
        bus=bus_name(entry.event_bus_name) if entry.event_bus_name else entry.bus,
        dedup_key=entry.dedup_key,
        deliver_at=entry.deliver_at,
    )


def _refusal(error: Exception, text: bytes) -> Refused:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if isinstance(error, UnicodeError):
        return Refused("MalformedJson", "the event is not valid UTF-8")
    if not isinstance(error, msgspec.ValidationError):
        return Refused("MalformedJson", why_malformed(error, text))
    return Refused("InvalidEvent", _describe(read_invalid(error)))


def _describe(invalid: Invalid) -> str:
    place = invalid.path.removeprefix(".") or "the event"
    match invalid:
        case Invalid(missing_key=str(key)):
            return f"{key} is missing"
        case Invalid(unknown_key=str(key)):
            return f'unknown key "{shorten(key)}"; your own fields go inside detail'
        case Invalid(wanted_type=str(wanted), given_type=str(given)):
            wanted, given = (_TYPE_WORDS.get(word, word) for word in (wanted, given))
            return f"{place} must be {wanted}, not {given}"
        case Invalid(min_length=1):
            return f"{place} is empty"
        case Invalid(max_length=int(limit)):
            return f"{place} is longer than {limit} characters"
    return f"{place}: {invalid.reason}"
