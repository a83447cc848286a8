"""Lambda's Runtime API, for one worker. Its requests name no worker, so each has its own."""

import re
import time
from http import HTTPStatus
from typing import Protocol

import orjson

from eventd.targets.functions.http_requests import Connection, Request
from eventd.targets.functions.invocation import MAX_ANSWER_BYTES, Invocation, Result

MAX_CONNECTIONS = 4
MAX_ERROR_BYTES = 256 * 1024
ANSWER_START_BYTES = 4096
_NEXT = b"/2018-06-01/runtime/invocation/next"
_INIT_ERROR = b"/2018-06-01/runtime/init/error"
_ANSWER = re.compile(rb"/2018-06-01/runtime/invocation/([^/]+)/(response|error)")
_OK = b'{"status":"OK"}'
_HEADERS = (
    b"Lambda-Runtime-Aws-Request-Id: %s\r\nLambda-Runtime-Deadline-Ms: %d\r\n"
    b"Lambda-Runtime-Invoked-Function-Arn: %s\r\n"
)
_NOT_FOR_A_HEADER = re.compile(r"[^!-~]")


class Listener(Protocol):
    def note_taken(self) -> None: ...
    def note_result(self, result: Result) -> None: ...
    def note_init_error(self, result: Result) -> None: ...


class RuntimeApi:
    def __init__(self, listener: Listener, arn: str, timeout_ms: int) -> None:
        self.is_taken = False  # Whether the worker has the invocation that was offered.
        self._listener = listener
        self._arn = arn
        self._timeout_ms = timeout_ms
        self._connections: set[Connection] = set()
        self._asking: Connection | None = None
        self._invocation: Invocation | None = None
        self._has_started = self._is_closed = False

    def offer(self, invocation: Invocation) -> None:
        self._invocation, self.is_taken = invocation, False
        self._hand_over()

    def close(self) -> None:
        self._is_closed, self._invocation = True, None
        for connection in list(self._connections):
            connection.close()

    def admit(self, connection: Connection) -> bool:
        if self._is_closed or len(self._connections) >= MAX_CONNECTIONS:
            return False
        self._connections.add(connection)
        return True

    def forget(self, connection: Connection) -> None:
        self._connections.discard(connection)
        if self._asking is connection:
            self._asking = None

    def bytes_wanted(self, request: Request) -> int:
        if request.path.endswith(b"/error"):
            return MAX_ERROR_BYTES
        is_wanted = self._invocation is not None and self._invocation.wants_answer
        return MAX_ANSWER_BYTES if is_wanted else ANSWER_START_BYTES

    def serve(self, connection: Connection, request: Request) -> None:
        is_post = request.method == b"POST"
        if b"origin" in request.headers or b"sec-fetch-site" in request.headers:
            _refuse(connection, HTTPStatus.FORBIDDEN, "Forbidden", "Web pages are refused.")
        elif request.path == _NEXT and request.method == b"GET":
            self._has_started, self._asking = True, connection
            self._hand_over()
        elif is_post and (found := _ANSWER.fullmatch(request.path)):
            self._take_answer(connection, request, found[1], is_error=found[2] == b"error")
        elif not is_post or request.path != _INIT_ERROR:
            _refuse(connection, HTTPStatus.NOT_FOUND, "NotFound", "eventd does not serve this.")
        elif self._has_started:
            _refuse(connection, HTTPStatus.FORBIDDEN, "InvalidStateTransition", "Init is over.")
        else:
            connection.respond(HTTPStatus.ACCEPTED, _OK)
            self._listener.note_init_error(_error_in(request))

    def _hand_over(self) -> None:
        """A worker that asks again without having answered gets the same invocation."""
        invocation, connection = self._invocation, self._asking
        if invocation is None or connection is None:
            return
        arn = _NOT_FOR_A_HEADER.sub("_", invocation.arn or self._arn)
        deadline_ms = time.time_ns() // 1_000_000 + self._timeout_ms
        headers = _HEADERS % (invocation.request_id.encode(), deadline_ms, arn.encode())
        if invocation.client_context:
            headers += b"Lambda-Runtime-Client-Context: %s\r\n" % invocation.client_context
        self._asking = None
        if not self.is_taken:
            self.is_taken = True
            self._listener.note_taken()
        connection.respond(HTTPStatus.OK, invocation.payload, headers)

    def _take_answer(
        self, connection: Connection, request: Request, request_id: bytes, *, is_error: bool
    ) -> None:
        invocation = self._invocation
        if invocation is None or not self.is_taken or request_id != invocation.request_id.encode():
            _refuse(connection, HTTPStatus.BAD_REQUEST, "InvalidRequestID", "Invalid request ID.")
            return
        self._invocation = None
        if request.body_bytes > MAX_ANSWER_BYTES and not is_error:
            text = f"Response payload size exceeded the limit of {MAX_ANSWER_BYTES} bytes."
            _refuse(connection, HTTPStatus(413), "RequestEntityTooLarge", text)
            result = Result.fault("Function.ResponseSizeTooLarge", text)
        else:
            connection.respond(HTTPStatus.ACCEPTED, _OK)
            result = _error_in(request) if is_error else Result(bytes(request.body))
        self._listener.note_result(result)


def _error_in(request: Request) -> Result:
    if request.body:
        return Result(bytes(request.body), "ERROR_FROM_TARGET")
    kind = request.headers.get(b"lambda-runtime-function-error-type", b"Runtime.Unknown")
    return Result.fault(kind.decode(errors="replace"), "")


def _refuse(connection: Connection, status: HTTPStatus, kind: str, message: str) -> None:
    connection.respond(status, orjson.dumps({"errorType": kind, "errorMessage": message}))
