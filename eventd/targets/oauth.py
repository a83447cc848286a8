"""A connection's OAuth token: fetched with client credentials, shared, and renewed."""

import asyncio
import hashlib
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
import orjson
from multidict import CIMultiDict

from eventd.config.targets import DestinationTarget
from eventd.core.model import Outcome, Verdict
from eventd.targets.destination_requests import ConnectionParameters, Endpoint, add_headers
from eventd.targets.failures import failure
from eventd.targets.http_answers import Answer, judge_answer, judge_error
from eventd.targets.http_client import HttpClient
from eventd.targets.http_exchange import NETWORK_ERRORS
from eventd.targets.http_requests import basic_credentials
from eventd.targets.redaction import Redactor

RENEW_WITHIN_S = 60  # Or half the lifetime, if that is less.
_REFUSED = (400, 401, 403, 422)  # Some frameworks answer 422 to a form that lacks a field.
KEPT_TOKENS = 4096  # Past this, the target that has been idle longest fetches a new one.


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


@dataclass(slots=True)
class Token:
    text: str = ""
    renew_at_s: float = -math.inf
    way: int = 0  # Which way of giving the credentials last worked.


def kept_token(name: str, target: DestinationTarget) -> Token:
    """Outlives the sink, which is closed when idle. An edit of the connection starts afresh."""
    connection = msgspec.to_builtins(target.connection)  # Its own repr hides the credentials.
    settings = (name, connection, target.allow_networks, target.deny_networks)
    return _kept_token(hashlib.sha256(repr(settings).encode()).digest())


@lru_cache(maxsize=KEPT_TOKENS)
def _kept_token(_settings_digest: bytes) -> Token:
    return Token()


class TokenSource:
    def __init__(
        self, parameters: Mapping[str, Any], kept: Token, client: HttpClient, timeout_ms: int
    ) -> None:
        """`parameters` are OAuthParameters. Raises Unsendable if they make no request."""
        self._client = client
        self._timeout_ms = timeout_ms
        headers, query, body = (
            ConnectionParameters(parameters.get("OAuthHttpParameters"), f"{kind}Parameters")
            for kind in ("Header", "QueryString", "Body")
        )
        credentials = parameters.get("ClientParameters") or {}
        endpoint = Endpoint(parameters.get("AuthorizationEndpoint", ""))
        self._method = parameters.get("HttpMethod", "POST")
        self._url = endpoint.url(query.values)
        given = CIMultiDict({"Content-Type": "application/x-www-form-urlencoded"})
        given["Accept"] = "application/json"
        add_headers(given, headers.values)
        form = {} if "grant_type" in query.values else {"grant_type": "client_credentials"}
        client_id, secret = credentials.get("ClientID", ""), credentials.get("ClientSecret", "")
        basic = basic_credentials(quote_plus(client_id), quote_plus(secret))
        in_header = given.copy()
        in_header.setdefault("Authorization", basic)
        in_body = {"client_id": client_id, "client_secret": secret}
        # A server need take only one of these, and a request may not use both.
        self._ways = [
            (given, _encode(form | in_body | body.values, given)),
            (in_header, _encode(form | body.values, given)),
        ]
        if given.get("Authorization", "").lower().startswith("basic "):
            self._ways.reverse()
        self.secrets = [secret, basic, *endpoint.secrets, *headers.secrets]
        self.secrets += [*query.secrets, *body.secrets]
        self._fetching = asyncio.Lock()
        self._fetches = 0
        self._latest: str | Outcome = ""
        self._kept = kept
        self.sockets = endpoint.sockets

    async def token(self) -> str | Outcome:
        """Those who ask during a fetch share its result, a failure included."""
        if time.monotonic() < self._kept.renew_at_s:
            return self._kept.text
        fetches = self._fetches
        async with self._fetching:
            if fetches == self._fetches:
                self._latest = await self._fetch()
                self._fetches += 1
            return self._latest

    def discard(self, token: str) -> None:
        if token == self._kept.text:  # A late refusal of an older token says nothing of this one.
            self._kept.renew_at_s = -math.inf

    async def _fetch(self) -> str | Outcome:
        asked_s = time.monotonic()
        try:
            answer = await self._ask_either_way()
        except NETWORK_ERRORS as error:
            failed = judge_error(error, self._timeout_ms)
            return _no_token(failed.error, failed.code, failed.verdict)
        if not 200 <= answer.status < 300:
            # Never final: the fault is not the event's, and mending the connection cures it.
            failed = judge_answer(answer, Redactor(self.secrets))
            code = failed.code if answer.status >= 429 else "NO_PERMISSIONS"
            return _no_token(failed.error, code, retry_after_ms=failed.retry_after_ms)
        try:
            grant = msgspec.json.decode(answer.body, type=_Grant, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            grant = _Grant("")
        if not re.fullmatch(r"[!-~]+", grant.access_token):
            return _no_token("the answer holds no usable access_token", "NO_PERMISSIONS")
        lifetime_s = math.inf if grant.expires_in is None else grant.expires_in
        self._kept.text = grant.access_token
        self._kept.renew_at_s = asked_s + lifetime_s - min(RENEW_WITHIN_S, lifetime_s / 2)
        return grant.access_token

    async def _ask_either_way(self) -> Answer:
        """If both are refused, the first refusal is the answer."""
        kept = self._kept
        answer = await self._ask(kept.way)
        if answer.status not in _REFUSED:
            return answer
        other = await self._ask(1 - kept.way)
        if 200 <= other.status < 300:
            kept.way = 1 - kept.way
        return answer if other.status in _REFUSED else other

    async def _ask(self, way: int) -> Answer:
        headers, body = self._ways[way]
        return await self._client.request(self._method, self._url, headers, body)


def _encode(form: Mapping[str, Any], headers: CIMultiDict[str]) -> bytes:
    return orjson.dumps(form) if "json" in headers["Content-Type"] else urlencode(form).encode()


def _no_token(
    cause: str, code: str, verdict: Verdict = Verdict.RETRY, retry_after_ms: int = 0
) -> Outcome:
    return failure(verdict, f"no OAuth token: {cause}", code, retry_after_ms)
