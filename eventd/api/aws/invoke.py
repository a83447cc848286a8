"""Lambda's API, which here is Invoke alone: only the operator's files may name code."""

import base64
import re
import time
from contextlib import suppress
from urllib.parse import unquote

import orjson
from aiohttp import web

from eventd.api.aws import access, sigv4
from eventd.api.aws.errors import ApiError, bad_value, try_later
from eventd.api.aws.front import MAX_HELD_BYTES, Front, refusal_for
from eventd.api.aws.wire import FORBIDDEN, error_json, read_query
from eventd.api.bodies import Bodies
from eventd.core.errors import Conflict, LimitExceeded
from eventd.core.invoking import function_arn
from eventd.core.model import Refused
from eventd.core.rawjson import is_json
from eventd.runtime.envelopes import random_ids
from eventd.service.functions import Invocation
from eventd.service.services import Services

MAX_PAYLOAD_BYTES = 6 * 1024**2
MAX_EVENT_PAYLOAD_BYTES = 1024**2
MAX_CLIENT_CONTEXT_CHARS = 3583
LOG_TAIL_BYTES = 4096

_DATED_PATH = re.compile(r"/20\d\d-\d\d-\d\d/")
_INVOKE_PATH = re.compile(r"/2015-03-31/functions/([^/]+)/invocations/?")
_CODES = {
    "ThrottlingException": "TooManyRequestsException",
    "RequestEntityTooLargeException": "RequestTooLargeException",
    "SerializationException": "InvalidRequestContentException",
    "InternalException": "ServiceException",
}
_STATUSES = FORBIDDEN | {
    "ResourceNotFoundException": 404,
    "RequestTimeout": 408,
    "ResourceConflictException": 409,
    "RequestTooLargeException": 413,
    "TooManyRequestsException": 429,
    "ServiceException": 500,
}


def is_for_lambda(request: web.BaseRequest) -> bool:
    return _DATED_PATH.match(request.raw_path) is not None


class LambdaFront:
    def __init__(self, services: Services, aws: Front, *, local: bool) -> None:
        self._services = services
        self._note_refusal = aws.note_refusal
        self._local = local
        self._bodies = Bodies(MAX_HELD_BYTES)
        self._unsent_bytes = 0  # Of answers whose callers are slow to read them.
        self._new_id = random_ids().__next__

    async def handle(self, incoming: web.BaseRequest) -> web.Response:
        request_id = self._new_id()
        try:
            response = await self._serve(incoming, request_id)
        except Exception as error:
            response = self._refuse(_as_lambda_says(error, request_id), incoming, request_id)
        response.content_type = "application/json"
        response.headers.update({"x-amzn-RequestId": request_id, "Server": "eventd"})
        size = response.content_length or 0
        self._unsent_bytes += size
        try:
            with suppress(ConnectionError):
                await response.prepare(incoming)
                await response.write_eof()
        finally:
            self._unsent_bytes -= size
        return response

    def _refuse(self, error: ApiError, incoming: web.BaseRequest, request_id: str) -> web.Response:
        code = _CODES.get(error.code, error.code)
        self._note_refusal(code, incoming.remote, request_id=request_id)
        status = _STATUSES.get(code, 400)
        body = error_json({"Type": "User" if status < 500 else "Service", "message": error.message})
        return web.Response(status=status, body=body, headers={"x-amzn-ErrorType": code})

    async def _serve(self, incoming: web.BaseRequest, request_id: str) -> web.Response:
        services, config = self._services, self._services.catalog.config
        path, _, query = incoming.raw_path.partition("?")
        request = sigv4.Request(incoming.method, path, read_query(query), incoming.headers)
        caller = access.admit(
            config.api, request.headers, time.time(), self._local, services.functions.key
        )
        found = _INVOKE_PATH.fullmatch(path)
        if found is None or request.method != "POST":
            raise ApiError(
                "UnsupportedOperationException",
                "Of Lambda's API, eventd serves only Invoke. Functions and their triggers are "
                "defined in its configuration file or a template.",
            )
        body = await self._bodies.read(incoming, MAX_PAYLOAD_BYTES)
        try:
            caller.authenticate(request, body)
            caller.authorize("lambda", "Invoke")
            region = caller.claim.region if caller.claim else config.daemon.region
            qualifier = dict(request.query).get("Qualifier")
            try:
                arn = function_arn(unquote(found[1]), qualifier, region, config.daemon.account)
            except ValueError as error:
                raise bad_value(str(error)) from None
            return await self._invoke(request, Invocation(body or b"{}", request_id, arn=arn))
        finally:
            self._bodies.release(body)

    async def _invoke(self, request: sigv4.Request, invocation: Invocation) -> web.Response:
        kind = request.headers.get("X-Amz-Invocation-Type", "RequestResponse")
        if kind not in ("RequestResponse", "Event", "DryRun"):
            raise bad_value("InvocationType must be RequestResponse, Event or DryRun.")
        name = self._services.functions.find(invocation.arn)
        if not is_json(invocation.payload):
            raise _bad_content("Could not parse request body into json.")
        if kind == "DryRun":
            return web.Response(status=204)
        if kind == "Event":
            await self._put(name, invocation)
            return web.Response(status=202)
        return await self._call(name, invocation, request)

    async def _put(self, name: str, invocation: Invocation) -> None:
        limit = min(MAX_EVENT_PAYLOAD_BYTES, self._services.catalog.config.daemon.max_event_bytes)
        if len(invocation.payload) > limit:
            message = f"An Event's payload is larger than the limit of {limit:,} bytes."
            raise ApiError("RequestTooLargeException", message)
        reply = await self._services.functions.put(name, invocation)
        if isinstance(reply, Refused):
            is_final = reply.error in ("MalformedJson", "InvalidEvent")
            raise (_bad_content if is_final else try_later)(f"{reply.error}: {reply.message}.")

    async def _call(
        self, name: str, invocation: Invocation, request: sigv4.Request
    ) -> web.Response:
        if self._unsent_bytes > MAX_HELD_BYTES:
            raise try_later("Too many large answers are waiting to be read.")
        if text := request.headers.get("X-Amz-Client-Context"):
            invocation.client_context = _read_client_context(text)
        if request.headers.get("X-Amz-Log-Type") == "Tail":
            invocation.log_tail = bytearray()
        has_succeeded, answer = await self._services.functions.call(name, invocation)
        headers = {"X-Amz-Executed-Version": "$LATEST"}
        if not has_succeeded:
            headers["X-Amz-Function-Error"] = "Unhandled"
        if invocation.log_tail is not None:
            tail = invocation.log_tail[-LOG_TAIL_BYTES:]
            headers["X-Amz-Log-Result"] = base64.b64encode(tail).decode()
        return web.Response(body=answer, headers=headers)


def _read_client_context(text: str) -> bytes:
    with suppress(ValueError, TypeError):
        given = orjson.loads(base64.b64decode(text, validate=True))
        if isinstance(given, dict) and len(text) <= MAX_CLIENT_CONTEXT_CHARS:
            return orjson.dumps(given)
    raise _bad_content(
        f"ClientContext must be a JSON object in up to {MAX_CLIENT_CONTEXT_CHARS:,} characters "
        "of Base64."
    )


def _as_lambda_says(error: Exception, request_id: str) -> ApiError:
    refusal = refusal_for(error, request_id)
    if isinstance(error, LimitExceeded):
        return try_later(refusal.message)
    if isinstance(error, Conflict):
        return ApiError("ResourceConflictException", refusal.message)
    return refusal


def _bad_content(message: str) -> ApiError:
    return ApiError("InvalidRequestContentException", message)
