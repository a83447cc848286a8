"""Shape the URL, headers and body of a call to an API destination or its token endpoint."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from multidict import CIMultiDict
from yarl import URL

from eventd.config.http import is_header_name, parse_url
from eventd.core.rawjson import Document, is_json
from eventd.core.units import shorten
from eventd.targets.failures import Unsendable
from eventd.targets.http_connections import sockets_for
from eventd.targets.http_requests import header_value, url_secrets
from eventd.targets.parameters import resolve, resolve_all
from eventd.targets.redaction import SHORTEST_TOKEN_CHARS

MAX_URL_CHARS = 16 * 1024
AWS_HEADERS = {
    "User-Agent": "Amazon/EventBridge/ApiDestinations",
    "Range": "bytes=0-1048575",
    "Content-Type": "application/json; charset=utf-8",
    "Accept-Encoding": "gzip,deflate",
}
_DROPPED_HEADER = re.compile(
    "a-im|accept-(charset|datetime|encoding)|cache-control|connection|content-(encoding|length|md5)"
    "|date|expect|forwarded|from|host|http2-settings|if-(match|modified-since|none-match|range"
    "|unmodified-since)|max-forwards|origin|pragma|proxy-authorization|range|referer|te|trailer"
    "|transfer-encoding|upgrade|user-agent|via|warning",
    re.IGNORECASE,
)


class ConnectionParameters:
    """One of a connection's lists of `Key`, `Value` and `IsValueSecret`."""

    def __init__(self, parameters: Mapping[str, Any] | None, kind: str) -> None:
        given = [item for item in (parameters or {}).get(kind) or () if item.get("Key")]
        self.values: dict[str, str] = {item["Key"]: item.get("Value") or "" for item in given}
        self._secret = {i["Key"]: self.values[i["Key"]] for i in given if i.get("IsValueSecret")}

    @property
    def secrets(self) -> list[str]:
        long = [value for value in self.values.values() if len(value) >= SHORTEST_TOKEN_CHARS]
        return [*self._secret.values(), *long]

    def for_event(self, event: bytes) -> dict[str, str]:
        """A secret is never taken for a JSON path."""
        return resolve_all(self.values, event) | self._secret if self.values else {}


def add_headers(headers: CIMultiDict[str], given: Mapping[str, str]) -> None:
    for name, text in given.items():
        if not is_header_name(name):
            raise Unsendable(f"{shorten(name)!r} is not a header name")
        if not _DROPPED_HEADER.fullmatch(name):
            headers[name] = header_value(name, text)


class Endpoint:
    """A URL whose path and query may hold `*` marks. An event can never choose its host."""

    def __init__(self, text: str) -> None:
        try:
            url = parse_url(text)
        except ValueError as error:
            raise Unsendable(f"the endpoint {error}") from None
        if "*" in (url.raw_host or ""):
            raise Unsendable("the endpoint's host cannot hold a *")
        self.secrets = url_secrets(url)
        self.sockets = sockets_for(url)
        self._url = url.with_user(None)

    def url(
        self, query: Mapping[str, str], path_values: Sequence[str] = (), event: bytes = b""
    ) -> URL:
        if not query and not path_values:
            return self._url
        first, *rest = self._url.raw_path_qs.split("*", len(path_values))
        pieces = [first]
        for value, following in zip(path_values, rest, strict=False):
            text = resolve(value, event)
            if not text:
                raise Unsendable(f"path parameter {shorten(value)} is missing or empty")
            pieces += [quote(text, safe="", errors="replace"), following]
        path, _, own_query = "".join(pieces).partition("?")
        if path_values and not {".", ".."}.isdisjoint(path.split("/")):
            raise Unsendable('a path parameter cannot be "." or ".."')
        added_query = urlencode(query, quote_via=quote, errors="replace")
        if len(path) + len(own_query) + len(added_query) > MAX_URL_CHARS:
            raise Unsendable(f"the URL is over the limit of {MAX_URL_CHARS:,} characters")
        return URL.build(
            scheme=self._url.scheme,
            authority=self._url.raw_authority,
            path=path,
            query_string="&".join(filter(None, (own_query, added_query))),
            encoded=True,
        )


def merge_into_body(payload: bytes, added: Mapping[str, str]) -> bytes:
    """Set members of a JSON object, keeping the spelling of the rest. Other payloads pass as is."""
    if not added or not is_json(payload):
        return payload
    document = Document(payload)
    members = document.members(document.root)
    if not isinstance(members, dict):
        return payload
    merged = {key: bytes(node) for key, node in members.items()}
    merged |= {key: _json_string(text) for key, text in added.items()}
    return b"{%b}" % b",".join(_json_string(key) + b":" + value for key, value in merged.items())


def _json_string(text: str) -> bytes:
    return orjson.dumps(text.encode(errors="replace").decode())
