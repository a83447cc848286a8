"""Build and steer events from flags, leaving the sender's own JSON as it was written."""

import json
import os

import msgspec
from msgspec import Raw

from eventd.cli.options import WrongCall

_decode_keys = msgspec.json.Decoder(dict[str, Raw]).decode


def json_flag(name: str, text: str) -> Raw:
    try:
        return msgspec.json.decode(os.fsencode(text).decode(), type=Raw)
    except (ValueError, RecursionError) as error:
        raise WrongCall(
            f"{name}: {error}; quote JSON for the shell, as in '{{\"total\": 42}}'"
        ) from None


def event_from_flags(
    source: str | None, detail_type: str | None, detail: str | None
) -> bytes | None:
    if source is None and detail_type is None and detail is None:
        return None
    if source is None or detail_type is None:
        raise WrongCall("an event made from flags needs both --source and --detail-type")
    event = {"source": _string(source), "detail-type": _string(detail_type)}
    given = json_flag("--detail", "{}" if detail is None else detail)
    return msgspec.json.encode(event | {"detail": given})


def steered(event: bytes, keys: dict[str, str]) -> bytes:
    """`keys` replace the event's own. What is not an object is left for the daemon to refuse."""
    if not keys:
        return event
    try:
        fields = _decode_keys(event)
    except (ValueError, RecursionError):
        return event
    if "bus" in keys:
        fields.pop("EventBusName", None)
    return msgspec.json.encode(fields | {key: _string(text) for key, text in keys.items()})


def _string(text: str) -> Raw:
    # Only `json` lets an argument that is not UTF-8 through, for the daemon to refuse.
    return Raw(json.dumps(text, ensure_ascii=False).encode(errors="surrogateescape"))
