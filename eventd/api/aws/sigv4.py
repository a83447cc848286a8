"""Signature Version 4, from the server's side. No I/O, and the time is an argument."""

import hashlib
import hmac
import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from multidict import MultiMapping

from eventd.api.aws.errors import ApiError

MAX_SKEW_S = 300

_ALGORITHM = "AWS4-HMAC-SHA256"
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} +Credential=([!-+\--.0-~]{{1,128}})/([0-9]{{8}})/([a-z0-9-]{{1,32}})"
    r"/([a-z0-9-]{1,64})/aws4_request *, *SignedHeaders=([!-+\--~]+) *, *Signature=([0-9a-f]{64})"
)
_TIME = re.compile(r"[0-9]{8}T[0-9]{6}Z")


class Claim(NamedTuple):
    """What an Authorization header says, none of it proved yet."""

    key_id: str
    day: str
    region: str
    service: str
    signed_headers: str
    signature: str


class Request(NamedTuple):
    method: str
    path: str  # As sent, still percent-encoded.
    query: Sequence[tuple[str, str]]  # Decoded, as the operation will read it.
    headers: MultiMapping[str]


def read_claim(authorization: str) -> Claim | None:
    found = _AUTHORIZATION.fullmatch(authorization)
    return None if found is None else Claim(*found.groups())


def check_claim(claim: Claim, headers: MultiMapping[str], now_s: float) -> None:
    """All that can be refused before the body is read."""
    signed = claim.signed_headers.split(";")
    if len(set(signed)) != len(signed):  # Or a short request could have megabytes hashed.
        raise _incomplete("SignedHeaders names a header twice.")
    # Unsigned, X-Amz-Target would let a captured DescribeRule be sent again as DeleteRule.
    for name in ("host", "x-amz-target"):
        if name not in signed and (name == "host" or name in headers):
            raise _incomplete(f"'{name}' must be one of the SignedHeaders.")
    if claim.signed_headers != claim.signed_headers.lower():
        raise _incomplete("SignedHeaders must be in lower case.")
    stamp = headers.get("X-Amz-Date", "")
    signed_s = _seconds(stamp)
    if signed_s is None:
        raise _incomplete("X-Amz-Date must be a time such as 20270105T090500Z.")
    if stamp[:8] != claim.day:
        raise wrong_signature("The date in the Credential is not that of X-Amz-Date.")
    if abs(now_s - signed_s) > MAX_SKEW_S:
        # SDKs look for these first words, and then correct their clocks.
        problem = "Signature expired" if signed_s < now_s else "Signature not yet current"
        raise wrong_signature(
            f"{problem}: {stamp} is more than {MAX_SKEW_S // 60} minutes from the server's time."
        )


def check_signature(claim: Claim, secret: str, request: Request, body: bytes) -> None:
    """The body is always hashed here, whatever X-Amz-Content-SHA256 says of it."""
    headers = request.headers
    lines = []
    for name in claim.signed_headers.split(";"):
        values = [" ".join(value.split()) for value in headers.getall(name, ())]
        lines.append(f"{name}:{','.join(values)}")
    lines += ["", claim.signed_headers, hashlib.sha256(body).hexdigest()]
    scope = f"{claim.day}/{claim.region}/{claim.service}/aws4_request"

    def fits(path: str, query: str) -> bool:
        canonical = "\n".join([request.method, _escape(path, "/"), query, *lines])
        digest = hashlib.sha256(canonical.encode(errors="surrogateescape")).hexdigest()
        text = f"{_ALGORITHM}\n{headers['X-Amz-Date']}\n{scope}\n{digest}"
        expected = hmac.digest(_signing_key(secret, scope), text.encode(), "sha256").hex()
        return hmac.compare_digest(expected, claim.signature)

    if not any(fits(path, q) for path in _paths(request.path) for q in _queries(request.query)):
        raise wrong_signature(
            "The signature does not match the request. Check the secret access key, "
            "and that no proxy changes the Host header, the path or the body."
        )


def wrong_signature(message: str) -> ApiError:
    return ApiError("InvalidSignatureException", message)


def _paths(path: str) -> Iterator[str]:
    """Some signers sign the path as they send it; botocore drops dot and empty segments first."""
    yield path
    tidy = "/" + posixpath.normpath(path).lstrip("/")
    yield f"{tidy}/" if path.endswith("/") and tidy != "/" else tidy


def _queries(fields: Sequence[tuple[str, str]]) -> Iterator[str]:
    """The specification sorts the fields after escaping them, and Go's SDK before."""
    yield "&".join(map("=".join, sorted((_escape(name), _escape(text)) for name, text in fields)))
    yield "&".join(f"{_escape(name)}={_escape(text)}" for name, text in sorted(fields))


def _incomplete(message: str) -> ApiError:
    return ApiError("IncompleteSignatureException", message)


def _seconds(stamp: str) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp() if _TIME.fullmatch(stamp) else None
    except ValueError:
        return None


def _escape(text: str, safe: str = "") -> str:
    return quote(text, safe, errors="surrogateescape")


@lru_cache(maxsize=256)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode(errors="surrogateescape")
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
