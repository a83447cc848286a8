"""CloudEvents 1.0 over HTTP, to envelopes and back.

`type` is `detail-type`, `subject` is the one resource, and `data` is `detail`. The other attributes
wait in `webhook.cloudevent`. One of them is `id`: it is unique only within a CloudEvent's source,
and receivers drop a repeated event id, so the event gets an id of its own.
"""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

import msgspec
from msgspec import Raw

from eventd.core.envelope import BOM, Envelope, Webhook, decode_envelope
from eventd.core.rawjson import as_text, skim
from eventd.core.units import shorten

STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"
MAX_ATTRIBUTES = 64
MAX_GROWTH_BYTES = 6  # From an envelope to its CloudEvent: with no version, account or region.

Attributes = dict[str, str | int | bool]
_Wrapped = Literal["data", "data_base64", "nothing"] | None

_JSON = "application/json"
_REQUIRED = ("specversion", "id", "source", "type")
_OPTIONAL = ("subject", "time", "datacontenttype", "dataschema")
_PLAIN_IN_HEADER = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in '"%')
_is_name = re.compile(r"(?!data$)[a-z0-9]{1,64}").fullmatch
_is_media_type = re.compile(r"[ -~]{1,256}").fullmatch
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_value = msgspec.json.Decoder(str | int | bool | None).decode
_encode = msgspec.json.encode


class InvalidCloudEvent(ValueError):
    pass


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def from_structured(text: bytes) -> Envelope:
    """`text` is valid JSON."""
    if not text.startswith(b"{"):
        raise InvalidCloudEvent("a CloudEvent must be a JSON object")
    members = _decode_members(text)
    data, encoded = (bytes(members.pop(key, b"null")) for key in ("data", "data_base64"))
    attributes: Attributes = {}
    for name, raw in members.items():
        try:
            if (value := _decode_value(raw)) is not None:
                attributes[name] = value
        except msgspec.ValidationError:
            message = f"{shorten(name)!r} must be a string, a whole number or a boolean"
            raise InvalidCloudEvent(message) from None
    if encoded == b"null":
        return _envelope(attributes, *_from_json(data))
    if data != b"null":
        raise InvalidCloudEvent("there cannot be both data and data_base64")
    try:
        content = base64.b64decode(msgspec.json.decode(encoded, type=str), validate=True)
    except ValueError:
        raise InvalidCloudEvent("data_base64 is not base64") from None
    if _is_json(str(attributes.get("datacontenttype", "unknown"))):
        with suppress(ValueError):
            return _envelope(attributes, *_from_json(bytes(skim(content))))
    return _envelope(attributes, _wrap_bytes(content), "data_base64")


def from_binary(headers: Iterable[tuple[str, str]], body: bytes) -> Envelope:
    attributes: Attributes = {}
    for name, value in headers:
        if (name := name.lower()).startswith("ce-"):
            attributes[name[3:]] = decode_header(name, value)
        elif name == "content-type" and value:
            attributes["datacontenttype"] = value
    if "specversion" not in attributes:
        raise InvalidCloudEvent(f"there is no ce-specversion header, nor Content-Type {STRUCTURED}")
    return _envelope(attributes, *_from_body(str(attributes.get("datacontenttype", "")), body))


def own_id(envelope: Envelope) -> str:
    """The id that it came with."""
    return str(((envelope.webhook or Webhook()).cloudevent or {}).get("id", envelope.id))


def decode_header(name: str, value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        value = _ESCAPED.sub(r"\1", value[1:-1])
    try:
        return unquote_to_bytes(value.encode(errors="surrogateescape")).decode()
    except UnicodeError:
        raise InvalidCloudEvent(f"the header {shorten(name)!r} is not UTF-8") from None


def as_structured(body: bytes, data: bytes | None = None) -> bytes:
    """An event as a JSON CloudEvent. `data` is JSON to send in place of its detail."""
    attributes, key, value = _take_apart(body, data)
    return _encode(attributes if value is None else {**attributes, key: Raw(value)})


def as_binary(body: bytes, data: bytes | None = None) -> tuple[dict[str, str], bytes]:
    """An event as a CloudEvent's headers and body."""
    attributes, key, value = _take_apart(body, data)
    content_type = str(attributes.pop("datacontenttype", ""))
    headers = {
        f"ce-{name}": quote(x if isinstance(x, str) else str(x).lower(), _PLAIN_IN_HEADER)
        for name, x in attributes.items()
    }
    if value is None:
        value = b""
    elif key == "data_base64":
        value = base64.b64decode(as_text(value))
    elif not _is_json(content_type := content_type or _JSON) and value.startswith(b'"'):
        value = as_text(value).encode()
    return headers | ({"Content-Type": content_type} if content_type else {}), value


def _is_json(content_type: str) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))


def _from_json(data: bytes) -> tuple[bytes, _Wrapped]:
    if data.startswith(b"{"):
        return data, None
    return (b"{}", "nothing") if data == b"null" else (b'{"data":%b}' % data, "data")


def _from_body(content_type: str, body: bytes) -> tuple[bytes, _Wrapped]:
    if not body:
        return b"{}", "nothing"
    if not content_type or _is_json(content_type):  # Some SDKs send JSON with no type.
        try:
            return _from_json(bytes(skim(body.removeprefix(BOM))))
        except ValueError as error:
            if content_type:
                raise InvalidCloudEvent(f"the data is not JSON: {error}") from None
    elif media_type(content_type).startswith("text/") or media_type(content_type).endswith("xml"):
        with suppress(UnicodeError):
            return _encode({"data": body.decode()}), "data"
    return _wrap_bytes(body), "data_base64"


def _wrap_bytes(content: bytes) -> bytes:
    return b'{"data_base64":"%b"}' % base64.b64encode(content)


def _envelope(attributes: Attributes, detail: bytes, wrapped: _Wrapped) -> Envelope:
    if len(attributes) > MAX_ATTRIBUTES:
        raise InvalidCloudEvent(f"there are more attributes than the limit of {MAX_ATTRIBUTES}")
    for name in _REQUIRED:
        if name not in attributes:
            raise InvalidCloudEvent(f"{name} is missing")
    for name, value in attributes.items():
        if not _is_name(name):
            raise InvalidCloudEvent(f"{shorten(name)!r} is no attribute's name; use a-z and 0-9")
        if name in _REQUIRED + _OPTIONAL and not isinstance(value, str):
            raise InvalidCloudEvent(f"{name} must be a string")
        if name in _REQUIRED and not value:
            raise InvalidCloudEvent(f"{name} is empty")
    if attributes.pop("specversion") != "1.0":
        raise InvalidCloudEvent('specversion must be "1.0"')
    if not _is_media_type(str(attributes.get("datacontenttype", _JSON))):
        raise InvalidCloudEvent("datacontenttype is not a media type")
    subject, time = attributes.pop("subject", None), attributes.pop("time", None)
    return Envelope(
        source=str(attributes.pop("source")),
        detail_type=str(attributes.pop("type")),
        time=None if time is None else str(time),
        resources=[str(subject)] if subject else [],
        webhook=Webhook(cloudevent=attributes, wrapped=wrapped),
        detail=Raw(detail),
    )


def _take_apart(body: bytes, data: bytes | None) -> tuple[Attributes, str, bytes | None]:
    """Any publisher may write `webhook`, so nothing in it is taken on trust."""
    envelope = decode_envelope(body)
    kept = envelope.webhook or Webhook()
    others = {"datacontenttype": _JSON} if kept.cloudevent is None else kept.cloudevent
    attributes: Attributes = {"specversion": "1.0", "id": envelope.id or ""}
    attributes |= {name: value for name, value in others.items() if _is_name(name)}
    attributes |= {"specversion": "1.0", "source": envelope.source, "type": envelope.detail_type}
    if envelope.time:
        attributes["time"] = envelope.time
    if envelope.resources and len(envelope.resources) == 1 and envelope.resources[0]:
        attributes["subject"] = envelope.resources[0]
    if data is not None or not _is_media_type(str(attributes.get("datacontenttype", _JSON))):
        attributes["datacontenttype"] = _JSON
    detail = bytes(envelope.detail)
    if data is None and kept.wrapped is not None:
        with suppress(ValueError):
            members = _decode_members(detail)
            if kept.wrapped == "nothing" and not members:
                return attributes, "data", None
            if list(members) == [kept.wrapped]:
                value = bytes(members[kept.wrapped])
                if kept.wrapped == "data_base64":
                    base64.b64decode(msgspec.json.decode(value, type=str), validate=True)
                return attributes, kept.wrapped, value
    return attributes, "data", data or detail
