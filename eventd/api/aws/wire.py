"""The wire formats: how each names an operation, and spells its answers and errors."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import orjson

from eventd.api.aws import events, pipes, scheduler, sqs, sts
from eventd.api.aws.call import Members, Operation
from eventd.api.aws.errors import ApiError, invalid, unreadable, unsupported
from eventd.api.aws.shapes import Model
from eventd.api.aws.sigv4 import Request
from eventd.core.arn import split_arn
from eventd.core.units import shorten

MAX_QUERY_FIELDS = 256
_CHANGES_NOTHING = ("PutEvents", "List", "Describe", "Get", "Test")
_SQS_VERSION = "2012-11-05"

STATUS = {"InternalException": 500, "RequestTimeout": 408, "RequestEntityTooLargeException": 413}
FORBIDDEN = dict.fromkeys(
    (
        *("AccessDeniedException", "MissingAuthenticationTokenException"),
        *("IncompleteSignatureException", "InvalidSignatureException"),
        "UnrecognizedClientException",
    ),
    403,
)


class Failure(NamedTuple):
    status: int
    code: str
    body: bytes
    headers: Mapping[str, str] = {}


class Wire(ABC):
    service: str  # As a signature names it.
    content_type: str
    operations: Mapping[str, Operation]
    headers: Mapping[str, str] = {}  # Further ones for every answer.

    def changes_catalog(self, operation: str) -> bool:
        return not operation.startswith(_CHANGES_NOTHING)

    @abstractmethod
    def operation(self, request: Request, body: bytes) -> str:
        """A key of `operations`. Raises ApiError, as `read` does."""

    @abstractmethod
    def read(self, operation: str, request: Request, body: bytes) -> Members: ...

    @abstractmethod
    def answer(self, operation: str, members: Members, request_id: str) -> bytes: ...

    @abstractmethod
    def failure(self, error: ApiError, request_id: str) -> Failure: ...


class EventsWire(Wire):
    """JSON 1.1: always `POST /`, with the operation in a header."""

    PREFIX = "AWSEvents"
    service = "events"
    content_type = "application/x-amz-json-1.1"
    operations = events.OPERATIONS

    def __init__(self) -> None:
        self._model = Model("events")

    def operation(self, request: Request, body: bytes) -> str:
        target = request.headers["X-Amz-Target"]
        prefix, _, name = target.partition(".")
        if prefix != self.PREFIX or request.method != "POST" or name not in self._model.operations:
            raise _unknown(f"{request.method} {target}")
        if name not in self.operations:
            raise unsupported(name)
        return name

    def read(self, operation: str, request: Request, body: bytes) -> Members:
        return self._model.check(operation, read_json(body))

    def answer(self, operation: str, members: Members, request_id: str) -> bytes:
        return orjson.dumps(members)

    def failure(self, error: ApiError, request_id: str) -> Failure:
        body = error_json({"__type": error.code, "message": error.message})
        return Failure(STATUS.get(error.code, 400), error.code, body)


class SchedulerWire(Wire):
    """REST-JSON: the method and path name the operation, and some members ride in the URL."""

    service = "scheduler"
    content_type = "application/json"
    operations = scheduler.OPERATIONS
    _CODES = {
        "ResourceAlreadyExistsException": "ConflictException",
        "LimitExceededException": "ServiceQuotaExceededException",
        "InternalException": "InternalServerException",
    }
    _STATUSES = (STATUS | FORBIDDEN) | {
        "ResourceNotFoundException": 404,
        "UnknownOperationException": 404,
        "ResourceAlreadyExistsException": 409,
        "LimitExceededException": 402,
        "ThrottlingException": 429,
    }

    def __init__(self) -> None:
        self._model = Model(self.service)
        self._routes = {}  # By method, collection, and whether a name follows it.
        for name, operation in self._model.operations.items():
            collection, label = self._split(operation["http"]["requestUri"])
            self._routes[operation["http"]["method"], collection, bool(label)] = name

    def _split(self, path: str) -> tuple[str, str]:
        collection, _, label = path[1:].partition("/")
        return collection, label

    def operation(self, request: Request, body: bytes) -> str:
        collection, label = self._split(request.path)
        name = self._routes.get((request.method, collection, bool(label)))
        if name is None:
            raise _unknown(f"{request.method} {request.path}")
        if name not in self.operations:
            raise unsupported(name)
        return name

    def read(self, operation: str, request: Request, body: bytes) -> Members:
        given = read_json(body)
        if not isinstance(given, dict):
            raise unreadable("The request must be an object.")
        for name, member in self._model.members(operation, "input").items():
            if member.get("location") == "uri":
                given[name] = _text(unquote(self._split(request.path)[1]))
            elif member.get("location") == "querystring":
                values = [
                    _text(text) for key, text in request.query if key == member["locationName"]
                ]
                given[name] = _from_query(self._model.shapes[member["shape"]]["type"], values)
        return self._model.check(operation, given)

    def answer(self, operation: str, members: Members, request_id: str) -> bytes:
        return orjson.dumps(dict.fromkeys(self._model.members(operation, "output")) | members)

    def failure(self, error: ApiError, request_id: str) -> Failure:
        status, code = self._STATUSES.get(error.code, 400), self._CODES.get(error.code, error.code)
        return Failure(status, code, error_json({"Message": error.message}))


class PipesWire(SchedulerWire):
    service = "pipes"
    operations = pipes.OPERATIONS
    _CODES = SchedulerWire._CODES | {
        "ResourceNotFoundException": "NotFoundException",
        "InternalException": "InternalException",
    }
    _ROOT = "/v1/pipes"

    @classmethod
    def serves(cls, path: str) -> bool:
        """Scheduler has `/tags/` too, so there the ARN decides."""
        if path.startswith("/tags/"):
            return split_arn(unquote(path.removeprefix("/tags/"))).service == cls.service
        return path.startswith(cls._ROOT)

    def _split(self, path: str) -> tuple[str, str]:
        if not path.startswith(f"{self._ROOT}/"):
            return (path, "") if path == self._ROOT else super()._split(path)
        name, _, action = path.removeprefix(f"{self._ROOT}/").partition("/")
        return self._ROOT + action, name

    def answer(self, operation: str, members: Members, request_id: str) -> bytes:
        return orjson.dumps(members)

    def failure(self, error: ApiError, request_id: str) -> Failure:
        failure = super().failure(error, request_id)
        return failure._replace(body=error_json({"message": error.message}))


class StsWire(Wire):
    """The query protocol: a form in, and XML out."""

    service = "sts"
    content_type = "text/xml"
    operations = sts.OPERATIONS
    _NAMESPACE = 'xmlns="https://sts.amazonaws.com/doc/2011-06-15/"'
    _CODES = {
        "UnknownOperationException": "InvalidAction",
        "UnrecognizedClientException": "InvalidClientTokenId",
        "InvalidSignatureException": "SignatureDoesNotMatch",
        "InternalException": "InternalFailure",
    }

    def operation(self, request: Request, body: bytes) -> str:
        form = dict([*request.query, *read_query(body.decode(errors="replace"))])
        name = form.get("Action", "A request with no X-Amz-Target or Action")
        if form.get("Version") == _SQS_VERSION or name in sqs.OPERATIONS:
            raise ApiError(
                "UnknownOperationException",
                "eventd serves SQS by its JSON protocol, and not the older Query protocol; "
                "use an AWS SDK from November 2023 or later.",
            )
        if name not in self.operations:
            raise _unknown(name)
        return name

    def read(self, operation: str, request: Request, body: bytes) -> Members:
        return {}

    def answer(self, operation: str, members: Members, request_id: str) -> bytes:
        content = {f"{operation}Result": members, "ResponseMetadata": {"RequestId": request_id}}
        return self._document(f"{operation}Response", content)

    def failure(self, error: ApiError, request_id: str) -> Failure:
        code = self._CODES.get(error.code) or error.code.removesuffix("Exception")
        content = {"Type": "Sender", "Code": code, "Message": error.message}
        body = self._document("ErrorResponse", {"Error": content, "RequestId": request_id})
        return Failure((STATUS | FORBIDDEN).get(error.code, 400), code, body)

    def _document(self, root: str, content: Members) -> bytes:
        return f"<{root} {self._NAMESPACE}>{_xml(content)}</{root}>".encode()


class CborWire(Wire):
    """Smithy's RPC v2, as `eventbridgev2` speaks it. It is served only so far as to refuse it."""

    PROTOCOL = "rpc-v2-cbor"
    service = ""
    content_type = "application/cbor"
    operations = {}
    headers = {"Smithy-Protocol": PROTOCOL}

    def operation(self, request: Request, body: bytes) -> str:
        raise _unknown(request.path.partition("/service/")[2].replace("/operation/", "."))

    def read(self, operation: str, request: Request, body: bytes) -> Members:
        raise AssertionError("it has no operations")

    def answer(self, operation: str, members: Members, request_id: str) -> bytes:
        raise AssertionError("it has no operations")

    def failure(self, error: ApiError, request_id: str) -> Failure:
        texts = map(_cbor_text, ("__type", error.code, "message", error.message))
        body = b"\xa2" + b"".join(texts)  # A map of two pairs.
        return Failure((STATUS | FORBIDDEN).get(error.code, 400), error.code, body)


def read_query(text: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_QUERY_FIELDS)
    except ValueError:
        raise invalid(f"A query or form may have at most {MAX_QUERY_FIELDS} fields.") from None


def _unknown(what: str) -> ApiError:
    return ApiError(
        "UnknownOperationException",
        f"{shorten(what)} is not supported by eventd, which serves EventBridge, "
        "EventBridge Scheduler and Pipes, SQS, Lambda's Invoke and STS's GetCallerIdentity.",
    )


def read_json(body: bytes) -> Any:
    try:
        return orjson.loads(body or b"{}")
    except orjson.JSONDecodeError as error:
        raise unreadable(f"The request is not JSON: {error}.") from None


def _text(from_url: str) -> str:
    """Bytes that were not UTF-8 arrive as surrogates, which nothing further on could encode."""
    return from_url.encode(errors="replace").decode()


def _from_query(kind: str, values: list[str]) -> object:
    if kind == "list":
        return values
    if not values:
        return None
    if len(values) > 1:  # A signature covers their order only after sorting.
        raise invalid("A query parameter is given twice.")
    is_number = kind == "integer" and re.fullmatch(r"-?[0-9]{1,18}", values[0])
    return int(values[0]) if is_number else values[0]


def error_json(members: Members) -> bytes:
    return json.dumps(members).encode()  # Unlike orjson, it can quote a header that is not UTF-8.


def _cbor_text(text: str) -> bytes:
    data = text.encode(errors="replace")
    return b"\x7a" + len(data).to_bytes(4) + data  # A text string with a length of four bytes.


def _xml(content: Members | str) -> str:
    if isinstance(content, str):
        return escape(re.sub(r"[^ -~]", "?", content))
    return "".join(f"<{name}>{_xml(inner)}</{name}>" for name, inner in content.items())
