"""One verifier for every sender. A `Scheme` says where its proof is, and what that covers."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product, starmap
from typing import Literal

from eventd.core.units import format_duration

MAX_SIGNATURES = 16  # In one header. Those after them are ignored.

Header = Callable[[str], str | None]
"""A request's header, by its name in any case."""

_is_seconds = re.compile(r"[0-9]{1,12}").fullmatch


class NotVerified(Exception):
    """The message is safe to show to anyone: it quotes nothing of the request or the secret."""


@dataclass(frozen=True, slots=True)
class Scheme:
    header: str
    algorithm: Literal["sha1", "sha256", "sha512"] | None = "sha256"  # None: the secret itself.
    encoding: Literal["hex", "base64", "text"] = "hex"
    prefix: str = ""
    separator: str | None = None  # Between the header's items, if it may have several.
    before_body: str = ""  # Signed too. It may hold {id} and {time}.
    id_header: str | None = None
    time_header: str | None = None
    time_prefix: str | None = None  # Of the item that holds the time.
    allows_future: bool = False
    has_base64_key: bool = False

    def key(self, secret: str) -> bytes:
        """Raises ValueError."""
        if not self.has_base64_key:
            return secret.encode()
        text = secret.removeprefix("whsec_").rstrip("=")
        try:
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            key = b""
        if not key:
            raise ValueError("must be whsec_ and then base64, as the sender shows it")
        return key


@dataclass(slots=True)
class Claim:
    """What a request's headers offer, before its body has been read."""

    scheme: Scheme
    keys: Sequence["hmac.HMAC"] = field(repr=False)
    proofs: Sequence[bytes] = field(repr=False)
    time: str
    id: str | None


class Verifier:
    """A request is held to the first of the schemes whose header it has."""

    def __init__(
        self, schemes: Sequence[Scheme], secrets: Sequence[str], tolerance_ms: int
    ) -> None:
        """Raises ValueError if a secret suits no scheme."""
        self._tolerance_ms = tolerance_ms
        self._keys: list[tuple[Scheme, list[hmac.HMAC]]] = []
        faults: dict[str, list[ValueError]] = {secret: [] for secret in secrets}
        for scheme in schemes:
            keys = []
            for secret in faults:
                try:
                    keys.append(hmac.new(scheme.key(secret), None, scheme.algorithm or "sha256"))
                except ValueError as error:
                    faults[secret].append(error)
            if keys:
                self._keys.append((scheme, keys))
        for errors in faults.values():
            if len(errors) == len(schemes):
                raise errors[0]
        self._tokens = [hashlib.sha256(secret.encode()).digest() for secret in secrets]
        self._wanted = schemes[-1].header

    def read(self, header: Header) -> Claim | None:
        """Raises NotVerified. None means that the headers were proof enough."""
        for scheme, keys in self._keys:
            if (text := header(scheme.header)) is None:
                continue
            items = text.split(scheme.separator, MAX_SIGNATURES) if scheme.separator else [text]
            proofs = _proofs(scheme, items)
            if scheme.algorithm is None:
                # As digests, so that the time taken says nothing of the secret's length either.
                if not _any_equal([hashlib.sha256(x).digest() for x in proofs], self._tokens):
                    raise NotVerified(f"{scheme.header} does not hold the secret")
                return None
            delivery_id = scheme.id_header and _required(header, scheme.id_header)
            return Claim(scheme, keys, proofs, _time(scheme, header, items), delivery_id)
        raise NotVerified(f"there is no {self._wanted} header")

    def check(self, claim: Claim, body: bytes, now_ms: int) -> None:
        """Raises NotVerified. The time is looked at last, so that a wrong clock is told apart."""
        scheme, expected = claim.scheme, []
        before = scheme.before_body and scheme.before_body.format(id=claim.id, time=claim.time)
        for key in claim.keys:
            signer = key.copy()
            if before:
                signer.update(before.encode(errors="surrogateescape"))
            signer.update(body)
            expected.append(signer.digest())
        if not _any_equal(claim.proofs, expected):
            raise NotVerified("the signature does not match the secret")
        if claim.time:
            age_ms = now_ms - int(claim.time) * 1000
            if age_ms > self._tolerance_ms:
                raise NotVerified(f"the signature is right, but {_about(age_ms)} old")
            if -age_ms > self._tolerance_ms and not scheme.allows_future:
                raise NotVerified(f"the signature is right, but {_about(-age_ms)} in the future")


def _about(ms: int) -> str:
    return format_duration(ms // 1000 * 1000)


def _any_equal(given: Sequence[bytes], expected: Sequence[bytes]) -> bool:
    return any(starmap(hmac.compare_digest, product(given, expected)))


def _proofs(scheme: Scheme, items: list[str]) -> list[bytes]:
    prefix, proofs = scheme.prefix, []
    for item in map(str.strip, items):
        if item[: len(prefix)].lower() == prefix.lower():
            text = item[len(prefix) :].strip()
            try:
                if scheme.encoding == "hex":
                    proofs.append(bytes.fromhex(text))
                elif scheme.encoding == "base64":
                    proofs.append(base64.b64decode(text + "=" * (-len(text) % 4), validate=True))
                else:
                    proofs.append(text.encode(errors="surrogateescape"))
            except ValueError:
                continue
    if not proofs:
        form = prefix + {"text": "SECRET"}.get(scheme.encoding, scheme.encoding.upper())
        raise NotVerified(f"{scheme.header} is not of the form {form}")
    return proofs


def _required(header: Header, name: str) -> str:
    if not (value := header(name)):
        raise NotVerified(f"there is no {name} header")
    return value


def _time(scheme: Scheme, header: Header, items: list[str]) -> str:
    if scheme.time_header is not None:
        text = _required(header, scheme.time_header)
    elif (prefix := scheme.time_prefix) is not None:
        text = next((x[len(prefix) :] for x in map(str.strip, items) if x.startswith(prefix)), "")
    else:
        return ""
    if not _is_seconds(text):
        raise NotVerified(f"{scheme.time_header or scheme.header} has no time in Unix seconds")
    return text
