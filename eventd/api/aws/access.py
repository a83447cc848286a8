"""Who may call: a function, the holder of a configured key or, with none, any local program.

A browser is not such a program.
"""

import re
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from multidict import MultiMapping

from eventd.api.aws import sigv4
from eventd.api.aws.errors import ApiError, denied
from eventd.config.daemon import ApiKey, ApiSettings
from eventd.config.values import Secret
from eventd.service.functions import WorkersKey

PUBLISHERS_MAY = ("PutEvents", "GetCallerIdentity")

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]*)?", re.ASCII)


class Caller(NamedTuple):
    claim: sigv4.Claim | None
    key: ApiKey | None = None  # None where no keys are configured.

    def authenticate(self, request: sigv4.Request, body: bytes) -> None:
        if self.claim is not None and self.key is not None:
            sigv4.check_signature(self.claim, self.key.secret.value, request, body)

    def authorize(self, service: str, operation: str) -> None:
        if self.claim is None or self.key is None:
            return
        if self.claim.service != service:
            raise sigv4.wrong_signature(f"The Credential must be scoped to '{service}'.")
        if self.key.publish_only and operation not in PUBLISHERS_MAY:
            raise denied(f"The key {self.claim.key_id} is publish_only; it cannot {operation}.")


def admit(
    settings: ApiSettings,
    headers: MultiMapping[str],
    now_s: float,
    local: bool,
    workers: WorkersKey | None = None,
) -> Caller:
    """Judge a request by its headers. `local` says that the listener is on loopback."""
    authorization = headers.get("Authorization")
    claim = None if authorization is None else sigv4.read_claim(authorization)
    is_open = local and not (settings.keys or settings.behind_proxy)  # A proxy lets strangers in.
    if claim and workers and claim.key_id == workers.id and not is_open:
        sigv4.check_claim(claim, headers, now_s)
        return Caller(claim, ApiKey(secret=Secret(workers.secret)))
    if not settings.keys:
        if not is_open:
            raise denied("Beyond loopback the AWS API needs keys, and [api.keys] is empty.")
        _refuse_web_pages(headers, settings.allowed_hosts)
        return Caller(claim)
    if authorization is None:
        raise ApiError("MissingAuthenticationTokenException", "The request is not signed.")
    if claim is None:
        raise ApiError(
            "IncompleteSignatureException", "The Authorization header is not Signature Version 4."
        )
    if claim.key_id not in settings.keys:
        raise ApiError("UnrecognizedClientException", "The access key id is not in [api.keys].")
    key = settings.keys[claim.key_id]
    if not key.secret.value:  # As from a variable that was set to nothing: anyone could sign.
        raise denied(f"The secret of api.keys.{claim.key_id} is empty, so the key is not usable.")
    sigv4.check_claim(claim, headers, now_s)
    return Caller(claim, key)


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def _refuse_web_pages(headers: MultiMapping[str], allowed_hosts: tuple[str, ...]) -> None:
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        raise denied("Requests from web pages are refused unless [api.keys] is set.")
    # A page whose own name has been pointed at 127.0.0.1 sends that name.
    if not _is_our_host(headers.get("Host", ""), allowed_hosts):
        raise denied(
            "The Host is not a loopback name; add it to api.allowed_hosts, or set [api.keys]."
        )


@lru_cache(maxsize=64)
def _is_our_host(header: str, allowed_hosts: tuple[str, ...]) -> bool:
    found = _HOST.fullmatch(header.lower())
    if found is None:
        return False
    host = found[1] or found[2]
    return host == "localhost" or is_loopback(host) or host in map(str.lower, allowed_hosts)
