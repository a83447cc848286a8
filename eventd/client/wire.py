"""The HTTP API's requests and answers as bytes, with no I/O, for every kind of client."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import orjson

from eventd.client.events import WINDOW_EVENTS, DaemonUnavailable, on_the_wire
from eventd.client.routes import JSON, JSON_LINES, ROUTES, Body

PUBLISHED_BYTES = 1024**2  # In one request, unless one event is larger.

# orjson would refuse a Decimal, and an integer of over 64 bits.
encode = msgspec.json.Encoder(decimal_format="number").encode


class ApiError(Exception):
    """The daemon refused a request. `code` is the API's error, such as "NotFound"."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def in_words(error: ApiError) -> str:
    """For someone who ran a command."""
    no_token = "no token was accepted; set EVENTD_TOKEN to a secret in [api.tokens]"
    return no_token if error.status == 401 else error.message


class Request(NamedTuple):
    method: str
    target: str  # The path and the query.
    body: bytes | None = None
    content_type: str = JSON
    wait_s: float = 0  # How long the daemon may rightly take, on top of the client's timeout.

    def headers(self, token: str | None) -> dict[str, str]:
        headers = {} if self.body is None else {"Content-Type": self.content_type}
        return headers | ({} if token is None else {"Authorization": f"Bearer {token}"})


class _Results(msgspec.Struct):
    results: list[msgspec.Raw]


def request_for(
    operation: str, arguments: Mapping[str, Any], documents: Sequence[bytes] = ()
) -> Request:
    """An argument that is None is left out. Raises ValueError for text that cannot be sent."""
    method, template, kind = ROUTES[operation]
    rest = {key: value for key, value in arguments.items() if value is not None}

    def fill(found: re.Match[str]) -> str:
        if not (text := rest.pop(found[1])):
            raise ValueError(f"the {found[1]} cannot be empty")
        return quote(text, safe="")

    path = re.sub(r"{(\w+)}", fill, template)
    if kind is Body.ARGUMENTS:
        return Request(method, path, encode(rest))
    query = urlencode({key: x if isinstance(x, str) else encode(x) for key, x in rest.items()})
    target = f"{path}?{query}" if query else path
    if kind is Body.ITEMS:
        return Request(method, target, on_the_wire(documents), JSON_LINES)
    return Request(method, target, documents[0] if kind is Body.DOCUMENT else None)


def check(status: int, body: bytes) -> bytes:
    """The body of a success. Raises ApiError, or DaemonUnavailable if a proxy answered."""
    if 200 <= status < 300:
        return body
    try:
        refusal = msgspec.json.decode(body, type=dict[str, Any])
        raise ApiError(status, refusal["error"], refusal["message"])
    except (ValueError, KeyError, RecursionError):
        pass
    if status == 414 or body.startswith(b"Got more than "):  # A proxy's refusal, or aiohttp's.
        message = "the pattern and other arguments are too long for a URL; use the control socket"
        raise ApiError(status, "TooLarge", message)
    if status >= 500:
        raise DaemonUnavailable(f"something in front of eventd answered {status}")
    raise ApiError(status, "UnexpectedAnswer", f"the answer, {status}, is not one of eventd's API")


def decode(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except RecursionError:  # orjson goes as deep as an event may, but rounds very long integers.
        return orjson.loads(body)
    except ValueError:
        raise ApiError(200, "UnexpectedAnswer", "the answer is not one of eventd's API") from None


def publications(events: Sequence[bytes]) -> Iterator[tuple[Request, int]]:
    """Requests to be sent one after another, each with how many events it holds."""
    start = size_bytes = 0
    for end, event in enumerate(events):
        if end > start and (
            size_bytes + len(event) > PUBLISHED_BYTES or end - start >= WINDOW_EVENTS
        ):
            yield request_for("publish", {}, events[start:end]), end - start
            start, size_bytes = end, 0
        size_bytes += len(event)
    if events:
        yield request_for("publish", {}, events[start:]), len(events) - start


def replies_in(status: int, body: bytes, count: int) -> list[bytes]:
    """For each event of a publication, the line that the events socket would have answered."""
    try:
        return list(map(bytes, msgspec.json.decode(body, type=_Results).results))
    except ValueError:
        pass
    try:
        decode(check(status, body))
    except ApiError as error:
        if code := {413: "EventTooLarge", 503: "Unavailable"}.get(status):
            return [encode({"error": code, "message": error.message})] * count
        raise
    raise ApiError(status, "UnexpectedAnswer", "the answer has no results")


def unreachable(place: object, reason: object) -> DaemonUnavailable:
    if isinstance(reason, FileNotFoundError | ConnectionRefusedError):
        if isinstance(place, str):
            return DaemonUnavailable(f"nothing is listening at {place}")
        return DaemonUnavailable(
            f"eventd is not running at {getattr(place, 'parent', place)}; "
            "start it with `eventd run`, or give --socket"
        )
    if isinstance(reason, PermissionError):
        return DaemonUnavailable(
            f"{place} is only for the daemon's own user and root; others need its URL and a token"
        )
    return DaemonUnavailable(f"cannot reach {place}: {getattr(reason, 'strerror', None) or reason}")


class NoAnswer(DaemonUnavailable):
    """The request was sent, and may have been carried out."""

    def __init__(self, timeout_s: float | None = None) -> None:
        self.timeout_s = timeout_s
        what = "stopped before it had answered"
        if timeout_s is not None:
            what = f"did not answer within {timeout_s:g}s"
        super().__init__(f"the daemon {what}")

    def __reduce__(self) -> tuple[Any, ...]:
        return NoAnswer, (self.timeout_s,), self.__dict__
