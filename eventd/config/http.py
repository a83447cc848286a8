"""Read an HTTP target's URL, headers and keys. No error quotes a value: any may be a secret."""

import base64
import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from eventd.config.values import Secret
from eventd.core.jsonpath import JsonPath

if TYPE_CHECKING:
    from yarl import URL

# eventd sets these itself: they frame the request or name the event.
OWN_HEADERS = frozenset(
    {"content-length", "transfer-encoding", "expect", "upgrade", "x-eventd-event-id"}
    | {"webhook-id", "webhook-timestamp", "webhook-signature"}
)
SIGNING_KEY_BYTES = range(24, 65)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_IN_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_NOT_IN_URL = re.compile(r"[\s\x00-\x1f\x7f\ud800-\udfff]")


def is_header_name(text: str) -> bool:
    return _HEADER_NAME.fullmatch(text) is not None


def is_header_value(text: str) -> bool:
    return _NOT_IN_HEADER.search(text) is None


def header_path(value: Secret) -> JsonPath | None:
    """A value written in place as `$` or `$.…` is a path. One from elsewhere is always text."""
    if value.in_place and (value.value == "$" or value.value.startswith(("$.", "$["))):
        return JsonPath(value.value)
    return None


def parse_url(text: str) -> "URL":
    """An ASCII path and query are kept byte for byte, since a token in them may be signed."""
    from yarl import URL  # Only here, to keep it out of every command's start-up.

    if _NOT_IN_URL.search(text):
        raise ValueError("holds a space or control character; write a space as %20")
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            url.raw_host.encode("idna")
            spelt = URL(text, encoded=True) if text.isascii() else url
            return URL.build(
                scheme=url.scheme,
                authority=url.raw_authority,
                path=spelt.raw_path,
                query_string=spelt.raw_query_string,
                encoded=True,
            )
    except ValueError:
        pass
    raise ValueError('is not an HTTP URL; write it as "https://example.com:8443/path"')


def parse_signing_keys(text: str) -> list[bytes]:
    encoded = [word.removeprefix("whsec_").rstrip("=") for word in text.split()]
    try:
        keys = [base64.b64decode(word + "=" * (-len(word) % 4), validate=True) for word in encoded]
    except ValueError:
        keys = []
    if not keys or any(len(key) not in SIGNING_KEY_BYTES for key in keys):
        raise ValueError(
            "must be whsec_ and the base64 of 24 to 64 bytes; "
            'make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return keys


def check_ca_file(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a file")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise ValueError(f"{path} holds no certificate in PEM form") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
