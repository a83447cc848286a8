"""One request, from its headers to its answer."""

import logging
import time
from functools import partial

import structlog
from aiohttp import web

from eventd.api.aws import access, client_tokens, errors, regions, sigv4
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import ApiError
from eventd.api.aws.memory import Memory
from eventd.api.aws.sqs.wire import SqsWire
from eventd.api.aws.wire import (
    CborWire,
    EventsWire,
    PipesWire,
    SchedulerWire,
    StsWire,
    Wire,
    read_query,
)
from eventd.api.bodies import Bodies, BodyRefused
from eventd.core.errors import (
    ControlError,
    LimitExceeded,
    NotFound,
    ReadOnly,
    StoreError,
    TryLater,
)
from eventd.runtime.envelopes import random_ids
from eventd.runtime.log import Folder
from eventd.service.services import Services

MAX_BODY_BYTES = 4 * 1024**2  # PutEvents' 1 MiB, even once every character is escaped.
MAX_HELD_BYTES = 64 * 1024**2
_BODY_CODES = {
    400: "SerializationException",
    408: "RequestTimeout",
    413: "RequestEntityTooLargeException",
    503: "ThrottlingException",
}
_CONTROL_CODES: dict[type[Exception], str] = {
    NotFound: "ResourceNotFoundException",
    ReadOnly: "AccessDeniedException",
    LimitExceeded: "LimitExceededException",
}
_ABSENCES = (
    "ResourceNotFoundException",
    "NotFoundException",
    "QueueDoesNotExist",
)  # Asking is how clients learn of one.
_NAMING_MEMBERS = (
    "QueueName",
    "QueueUrl",
    "Name",
    "Rule",
    "ArchiveName",
    "ReplayName",
    "EventBusName",
)

log = structlog.get_logger()


class Front:
    def __init__(self, services: Services, *, local: bool) -> None:
        self._services = services
        self._local = local
        self._events, self._scheduler, self._sts = EventsWire(), SchedulerWire(), StsWire()
        self._cbor, self._sqs, self._pipes = CborWire(), SqsWire(), PipesWire()
        self._memory = Memory()
        self._bodies = Bodies(MAX_HELD_BYTES)
        self._answers = Memory()  # By ClientToken, on the real clock.
        self._new_id = random_ids().__next__
        self._changed_lines = Folder("changed through the API")
        self._refused_lines = Folder("API request refused", logging.WARNING)

    async def handle(self, incoming: web.BaseRequest) -> web.Response:
        path, _, query = incoming.raw_path.partition("?")
        wire: Wire = self._events
        if (target := incoming.headers.get("X-Amz-Target")) is not None:
            wire = self._sqs if target.startswith(SqsWire.PREFIX) else wire
        else:
            # SQS's older clients post a form to the queue's URL.
            wire = self._sts if path == "/" or path[1:2].isdigit() else self._scheduler
            if incoming.headers.get("Smithy-Protocol") == CborWire.PROTOCOL:
                wire = self._cbor
            elif PipesWire.serves(path):
                wire = self._pipes
        request_id = self._new_id()
        headers = {
            "Content-Type": wire.content_type,
            "x-amzn-RequestId": request_id,
            "Server": "eventd",
            **wire.headers,
        }
        try:
            fields = read_query(query) if query else ()
            request = sigv4.Request(incoming.method, path, fields, incoming.headers)
            body = await self._serve(wire, incoming, request, request_id)
        except Exception as error:
            status, code, body, more = wire.failure(refusal_for(error, request_id), request_id)
            if code not in _ABSENCES:
                self.note_refusal(code, incoming.remote, request_id=request_id)
            headers["x-amzn-ErrorType"] = code
            return web.Response(status=status, body=body, headers={**headers, **more})
        return web.Response(body=body, headers=headers)

    def note_refusal(self, why: str, peer: str | None = None, **fields: str) -> None:
        if self._refused_lines.has_room(1, why):
            self._refused_lines.line(error=why, peer=peer, **fields)

    async def _serve(
        self, wire: Wire, incoming: web.BaseRequest, request: sigv4.Request, request_id: str
    ) -> bytes:
        config = self._services.catalog.config
        # Signatures go by the real time, even under a manual clock.
        own_key = self._services.functions.key
        caller = access.admit(config.api, request.headers, time.time(), self._local, own_key)
        body = await self._bodies.read(incoming, MAX_BODY_BYTES)
        try:
            caller.authenticate(request, body)
            operation = wire.operation(request, body)
            caller.authorize(wire.service, operation)
            claim = caller.claim
            call = Call(
                self._services,
                claim.region if claim else config.daemon.region,
                claim.key_id if claim and caller.key else "",
                _origin(incoming, config.api.behind_proxy) if wire is self._sqs else "",
                self._memory,
            )
            given = wire.read(operation, request, body)
            if wire is self._sts or (operation == "PutEvents" and not regions.is_new(call)):
                members = await wire.operations[operation](call, given)
            else:
                async with self._services.cluster.request():
                    members = await self._operate(wire, operation, call, given)
            return wire.answer(operation, members, request_id)
        finally:
            self._bodies.release(body)

    async def _operate(self, wire: Wire, operation: str, call: Call, given: Members) -> Members:
        edit = self._services.resources.edit
        if wire.changes_catalog(operation):
            return await edit(partial(self._change, wire, operation, call, given))
        if regions.is_new(call):
            await edit(partial(regions.open_if_new, call))
        return await wire.operations[operation](call, given)

    async def _change(self, wire: Wire, operation: str, call: Call, given: Members) -> Members:
        request = client_tokens.fingerprint(call, given)
        key, now_ms = (operation, request), int(time.monotonic() * 1000)
        if request and (earlier := self._answers.recall(key, now_ms)) is not None:
            return dict(earlier)
        await regions.open_if_new(call)
        members = await wire.operations[operation](call, given)
        if request:
            self._answers.keep(key, members, now_ms, client_tokens.KEPT_MS)
        self._note_change(operation, call, given)
        return members

    def _note_change(self, operation: str, call: Call, given: Members) -> None:
        if self._changed_lines.has_room(1, operation):
            name = next((given[member] for member in _NAMING_MEMBERS if member in given), None)
            self._changed_lines.line(operation=operation, name=name, key=call.key_id or None)


def is_a_receive(incoming: web.BaseRequest) -> bool:
    return incoming.headers.get("X-Amz-Target") == f"{SqsWire.PREFIX}.ReceiveMessage"


def _origin(incoming: web.BaseRequest, is_behind_proxy: bool) -> str:
    is_forwarded_tls = is_behind_proxy and incoming.headers.get("X-Forwarded-Proto") == "https"
    host = incoming.host.encode(errors="replace").decode()
    return f"{'https' if incoming.secure or is_forwarded_tls else 'http'}://{host}"


def refusal_for(error: Exception, request_id: str) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, TryLater):
        return errors.try_later(f"{type(error).__name__}: {error}")
    if isinstance(error, ControlError | BodyRefused):
        text, code = str(error), _CONTROL_CODES.get(type(error), "ValidationException")
        code = _BODY_CODES[error.status] if isinstance(error, BodyRefused) else code
        return ApiError(code, f"{text[:1].upper()}{text[1:]}.")
    if not isinstance(error, StoreError):  # The daemon is about to report that, and stop.
        log.error("unexpected error in the AWS API", request_id=request_id, exc_info=error)
    return ApiError("InternalException", f"eventd failed; its log has the request {request_id}.")
