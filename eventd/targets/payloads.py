"""Fit a payload, which may be any text, into a line or a JSON array."""

from collections.abc import Sequence

import orjson

from eventd.core.model import Delivery
from eventd.core.rawjson import compact, is_json


def as_json(delivery: Delivery) -> bytes:
    """The payload if it is one JSON value, or else a JSON string that holds it."""
    payload = delivery.payload
    return payload if payload is delivery.event or is_json(payload) else _quoted(payload)


def as_json_array(deliveries: Sequence[Delivery]) -> bytes:
    """Joined once, since a batch can be 64 MiB."""
    parts = [b","] * (2 * len(deliveries) + 1)
    parts[0], parts[-1] = b"[", b"]"
    parts[1::2] = map(as_json, deliveries)
    return b"".join(parts)


def as_line(payload: bytes) -> bytes:
    """JSON loses only its layout; other text of several lines becomes a JSON string."""
    if b"\n" not in payload and b"\r" not in payload:
        return payload
    return compact(payload.strip()) if is_json(payload) else _quoted(payload)


def _quoted(payload: bytes) -> bytes:
    return orjson.dumps(payload.decode(errors="replace"))
