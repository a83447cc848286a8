"""Reading a request's arguments, and the events or schedules in its body."""

import re
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import orjson
from msgspec import Raw

from eventd.api.rest import deep_arrays
from eventd.api.rest.call import Arguments, Refusal
from eventd.api.rest.operations import Operation
from eventd.client.routes import MAX_ITEMS, Body
from eventd.config.values import describe_invalid
from eventd.core.envelope import BOM
from eventd.core.errors import ControlError
from eventd.core.rawjson import why_malformed
from eventd.core.units import shorten

MAX_ARGUMENTS_BYTES = 1024**2
MAX_JSON_BYTES = 4 * 1024**2
MAX_MESSAGES_BYTES = 8 * 1024**2  # The largest message, even if every character is escaped.
MAX_LINES_BYTES = 32 * 1024**2  # Unlike an array, lines can be counted before they are all read.

_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_one = msgspec.json.Decoder(Raw).decode
_find_lines = re.compile(rb"\S[^\n]*+").finditer


def body_limit_bytes(operation: Operation, is_lines: bool, max_event_bytes: int) -> int:
    body = operation.route.body
    if operation.name == "queue/send":
        return MAX_MESSAGES_BYTES
    if body is Body.ITEMS and is_lines:
        return MAX_LINES_BYTES
    if body in (Body.ITEMS, Body.DOCUMENT):
        return max(MAX_JSON_BYTES, max_event_bytes + MAX_ARGUMENTS_BYTES)
    return MAX_ARGUMENTS_BYTES


def read_arguments(
    operation: Operation, in_path: dict[str, str], query: str, body: bytes
) -> Arguments:
    """Raises ControlError or UnicodeError. Nothing is ignored, lest it be a filter."""
    is_json = operation.route.body is Body.ARGUMENTS
    if is_json and query:
        raise ControlError("the arguments go in a JSON body, not in the query")
    if operation.route.body is Body.NONE and body.strip():
        raise ControlError("the arguments go in the query, not in a body")
    given = _from_json(body) if is_json else _from_query(query)
    for key in in_path.keys() & given.keys():
        raise ControlError(f"{key}: it is in the path already")
    try:
        return msgspec.convert(given | in_path, operation.arguments, strict=is_json)
    except msgspec.ValidationError as error:
        raise ControlError(describe_invalid(error, operation.arguments, "")) from None


async def read_documents(kind: Body, body: bytes, is_lines: bool) -> list[bytes]:
    """Each one's text, which is checked no further, so that a bad one is refused alone."""
    body = body.removeprefix(BOM)
    if kind is Body.DOCUMENT:
        return [body.strip()]
    if kind is not Body.ITEMS:
        return []
    if is_lines:
        found = islice(_find_lines(body), MAX_ITEMS + 1)
        texts = [line[0].removeprefix(BOM).rstrip() for line in found]
    else:
        is_array = body.lstrip().startswith(b"[")
        try:
            raws = _decode_array(body) if is_array else [_decode_one(body)]
            texts = list(map(bytes, raws[: MAX_ITEMS + 1]))
        except RecursionError:
            body = body.strip()
            texts = await deep_arrays.split(body, MAX_ITEMS + 1) if is_array else [body]
        except ValueError as error:
            raise Refusal(400, "MalformedJson", why_malformed(error, body)) from None
    if len(texts) > MAX_ITEMS:
        raise Refusal(
            413, "TooLarge", f"a request holds at most {MAX_ITEMS:,}; send the rest apart"
        )
    return texts


def _from_json(body: bytes) -> dict[str, Any]:
    try:
        given = orjson.loads(body.removeprefix(BOM).strip() or b"{}")
    except orjson.JSONDecodeError as error:
        raise Refusal(400, "MalformedJson", f"the body is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise ControlError("the body must be a JSON object")
    return given


def _from_query(query: str) -> dict[str, Any]:
    given = {}
    for key, value in parse_qsl(query, keep_blank_values=True, errors="strict"):
        if key in given:
            raise ControlError(f"{shorten(key)}: give it only once")
        given[key] = value
    return given
