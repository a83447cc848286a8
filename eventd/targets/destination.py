"""An API destination: an HTTP call shaped by its connection and the route's HttpParameters."""

import time
from collections.abc import Sequence

from multidict import CIMultiDict
from yarl import URL

from eventd.config.http import is_header_name
from eventd.config.targets import DestinationTarget
from eventd.core.model import Delivery, Outcome
from eventd.targets.address_guard import AddressGuard
from eventd.targets.destination_requests import (
    AWS_HEADERS,
    ConnectionParameters,
    Endpoint,
    add_headers,
    merge_into_body,
)
from eventd.targets.failures import Unsendable
from eventd.targets.http_answers import Answer, judge_answer, judge_error, with_whole_body
from eventd.targets.http_client import MAX_ANSWER_BYTES, HttpClient
from eventd.targets.http_exchange import NETWORK_ERRORS
from eventd.targets.http_requests import basic_credentials, id_headers
from eventd.targets.oauth import TokenSource, kept_token
from eventd.targets.parameters import resolve_all
from eventd.targets.redaction import Redactor
from eventd.targets.sink import WHOLE_ANSWER_BYTES, Sink


class DestinationSink(Sink):
    def __init__(self, name: str, target: DestinationTarget) -> None:
        self._target = target
        guard = AddressGuard(target.allow_networks, target.deny_networks)
        self._client = HttpClient(name, target.timeout_ms, guard=guard)
        self._headers, self._query, self._body = (
            ConnectionParameters(target.connection.auth.get("InvocationHttpParameters"), kind)
            for kind in ("HeaderParameters", "QueryStringParameters", "BodyParameters")
        )
        self._secrets = self._headers.secrets + self._query.secrets + self._body.secrets
        self._credentials: CIMultiDict[str] = CIMultiDict()
        self._tokens: TokenSource | None = None
        self._unusable: Outcome | None = None
        try:
            self._endpoint = Endpoint(target.destination.endpoint)
            self._secrets += self._endpoint.secrets
            self.descriptors = self._endpoint.sockets
            self._read_credentials(name)
        except Unsendable as error:
            self._unusable = error.outcome

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        (delivery,) = deliveries
        outcome, _ = await self._attempt(delivery, MAX_ANSWER_BYTES)
        return [outcome]

    async def call(self, delivery: Delivery) -> tuple[Outcome, bytes]:
        return with_whole_body(*await self._attempt(delivery, WHOLE_ANSWER_BYTES))

    async def close(self) -> None:
        await self._client.close()

    async def _attempt(self, delivery: Delivery, most_bytes: int) -> tuple[Outcome, Answer | None]:
        if self._unusable is not None:
            return self._unusable, None
        try:
            url, headers, body = self._prepare(delivery)
            if most_bytes == WHOLE_ANSWER_BYTES:
                del headers["Range"]
            return await self._request(url, headers, body, most_bytes)
        except Unsendable as error:
            return error.outcome, None
        except NETWORK_ERRORS as error:
            return judge_error(error, self._target.timeout_ms), None

    def _read_credentials(self, target_name: str) -> None:
        connection = self._target.connection
        if connection.auth_type == "BASIC":
            given = connection.auth.get("BasicAuthParameters") or {}
            password = given.get("Password", "")
            header = basic_credentials(given.get("Username", ""), password)
            self._credentials["Authorization"] = header
            self._secrets += [password, header]
        elif connection.auth_type == "API_KEY":
            given = connection.auth.get("ApiKeyAuthParameters") or {}
            name, key = given.get("ApiKeyName", ""), given.get("ApiKeyValue", "")
            if not is_header_name(name):
                raise Unsendable("the connection's ApiKeyName is not a header name")
            add_headers(self._credentials, {name: key})
            self._secrets.append(key)
        else:
            given = connection.auth.get("OAuthParameters") or {}
            kept = kept_token(target_name, self._target)
            self._tokens = TokenSource(given, kept, self._client, self._target.timeout_ms)
            self.descriptors += self._tokens.sockets
            self._secrets += self._tokens.secrets

    def _prepare(self, delivery: Delivery) -> tuple[URL, CIMultiDict[str], bytes]:
        """Where the route and the connection clash, the connection wins."""
        event = delivery.event
        route = delivery.route.parameters.get("HttpParameters") or {}
        query = resolve_all(route.get("QueryStringParameters"), event) | self._query.for_event(
            event
        )
        url = self._endpoint.url(query, route.get("PathParameterValues") or (), event)
        headers = CIMultiDict(AWS_HEADERS)
        add_headers(headers, resolve_all(route.get("HeaderParameters"), event))
        add_headers(headers, self._headers.for_event(event))
        headers.update(self._credentials)
        for name, value in id_headers(delivery.id).items():
            headers.setdefault(name, value)
        return url, headers, merge_into_body(delivery.payload, self._body.for_event(event))

    async def _request(
        self, url: URL, headers: CIMultiDict[str], body: bytes, most_bytes: int
    ) -> tuple[Outcome, Answer | None]:
        token, timeout_s = "", None
        if self._tokens is not None:
            deadline_s = time.monotonic() + self._target.timeout_ms / 1000
            granted = await self._tokens.token()
            if isinstance(granted, Outcome):
                return granted, None
            token, timeout_s = granted, deadline_s - time.monotonic()
            headers["Authorization"] = f"Bearer {token}"
        method = self._target.destination.method
        answer = await self._client.request(
            method, url, headers, body, timeout_s=timeout_s, most_bytes=most_bytes
        )
        if self._tokens is not None and answer.status in (401, 407):
            self._tokens.discard(token)
        return judge_answer(answer, Redactor([*self._secrets, token])), answer
