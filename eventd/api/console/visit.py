"""One view of one page by a browser that is logged in, and its only way to the daemon."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import orjson
from multidict import MultiDict

from eventd.api.rest import operations, requests
from eventd.api.rest.call import Call, Refusal, Reload
from eventd.api.rest.front import Front
from eventd.api.rest.tokens import check_right
from eventd.client.wire import request_for
from eventd.core.errors import ControlError
from eventd.service.services import Services

PAGE_ROWS = 50
_OWNER = "(console link)"  # In the log, where a token's name would be.
_OPERATIONS = {operation.name: operation for operation in operations.OPERATIONS}

Context = dict[str, Any]
_decode_item = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Session(NamedTuple):
    key: str
    token: str | None  # None has every right.

    @property
    def csrf(self) -> str:
        return hmac.new(self.key.encode(), b"csrf", "sha256").hexdigest()


class Gateway(NamedTuple):
    services: Services
    reload: Reload
    api: Front


@dataclass
class Visit:
    gateway: Gateway
    session: Session
    path: str
    given: MultiDict[str]  # The query, or a form.
    max_age: str | None = None  # How old the counts of all targets may be.
    is_update: bool = False  # Only the page's live part is wanted.
    memory: dict[str, Any] = field(default_factory=dict)  # Kept from one update to the next.

    def get(self, key: str) -> str:
        """As it was typed: a browser ends a form's lines with CR LF. `given` has it exactly."""
        return self.given.get(key, "").replace("\r\n", "\n").strip()

    def pick(self, *keys: str) -> dict[str, str]:
        """Those that are filled in."""
        return {key: text for key in keys if (text := self.get(key))}

    def number(self, key: str) -> int:
        text = self.get(key) or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise ControlError(f"{key}: it must be a whole number")
        return int(text)

    def here(self, **changes: object) -> str:
        """This view's URL, with some of its query changed, or dropped if None."""
        kept = [(key, x) for key, x in self.given.items() if x and key not in changes]
        query = urlencode(kept + [(key, str(x)) for key, x in changes.items() if x is not None])
        return f"{self.path}?{query}" if query else self.path

    def can(self, operation: str) -> bool:
        try:
            self._admit(_OPERATIONS[operation])
        except Refusal:
            return False
        return True

    async def call(self, name: str, documents: Sequence[bytes] = (), /, **arguments: object) -> Any:
        """As a request with this session's token would be checked, limited and logged.

        An event in the answer stays JSON text, so that its numbers keep their spelling.
        """
        services, reload, api = self.gateway
        operation, token = _OPERATIONS[name], self.session.token
        self._admit(operation)
        try:
            request = request_for(name, arguments, documents)
        except ValueError as error:
            raise ControlError(str(error)) from None
        path, _, query = request.target.partition("?")
        _, in_path = operations.find(request.method, path)
        given = requests.read_arguments(operation, in_path, query, request.body or b"")
        call = Call(services, reload, token is None, list(documents), token)
        answer = await api.perform(operation, call, given, token or _OWNER)
        if "items" in answer:
            answer["items"] = list(map(_opened, answer["items"]))
        return answer

    def _admit(self, operation: operations.Operation) -> None:
        services, token = self.gateway.services, self.session.token
        if services.logins.session(self.session.key) is None:
            raise Refusal(401, "Unauthorized", "the session has ended")
        if token is not None:
            check_right(services.catalog.config.api, token, operation.needs)


def _opened(item: object) -> object:
    """A page's items come encoded."""
    if not isinstance(item, msgspec.Raw):
        return item
    try:
        parts = _decode_item(item).items()
        return {key: x if key == "event" else msgspec.json.decode(x) for key, x in parts}
    except RecursionError:  # orjson goes as deep as an event may.
        whole = orjson.loads(bytes(item))
        detail = {"detail": {"": "nested too deeply to show; see eventd trace"}}
        return whole | {"event": msgspec.Raw(orjson.dumps(whole["event"] | detail))}
