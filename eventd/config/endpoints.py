"""An endpoint's delivery keys: their defaults and limits, and the target that they make.

They come through the API, so each is plain data. None can name a file or a variable.
"""

import base64
import secrets
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from eventd.config import http
from eventd.config.daemon import ApiSettings
from eventd.config.targets import DeletedEndpointTarget, EndpointTarget, Format, Target
from eventd.config.values import ConfigError, Converter, Settings
from eventd.core.resources import Endpoint
from eventd.core.units import parse_duration_ms

MAX_ENDPOINTS = 100_000
MAX_OLD_SECRETS = 10
MAX_HEADER_CHARS = 8_192  # Of all names and values together.
MAX_PATTERN_BYTES = 16_384
HIDDEN = "***"
NEVER = "never"
_DURATIONS = {
    "timeout": ("1ms", "60s"),
    "max_age": ("1ms", "30d"),
    "backoff_first": ("10ms", "1d"),
    "backoff_max": ("10ms", "1d"),
}

_Count = Annotated[int, Meta(ge=1, le=1_000_000)]
_Status = Annotated[int, Meta(ge=300, le=599)]
_Duration = Annotated[str, Meta(max_length=64, examples=["10s"])]


class DeliveryKeys(Settings, frozen=True, kw_only=True):
    """By default an event outlasts `disable_after`, so that an outage dead-letters nothing."""

    method: Literal["POST", "PUT", "PATCH"] = "POST"
    headers: Annotated[dict[str, str], Meta(max_length=32)] = {}
    format: Format = "plain"
    timeout: _Duration = "15s"
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 8
    rate: Annotated[float, Meta(ge=0.0001, le=1e9)] | None = None
    max_retries: Annotated[int, Meta(ge=0, le=1_000_000)] = 10_000
    max_age: _Duration = "7d"
    backoff_first: _Duration = "1s"
    backoff_max: _Duration = "15m"
    ordered: bool = False
    order_by: Annotated[str, Meta(max_length=256)] | None = None
    max_backlog: _Count = 10_000
    when_full: Literal["drop-oldest"] = "drop-oldest"
    max_dead_letters: _Count = 10_000
    disable_on: Annotated[tuple[_Status, ...], Meta(max_length=32)] = (410,)
    disable_after: Annotated[_Duration, Meta(description=f"A duration, or {NEVER}.")] = "5d"


DEFAULTS = msgspec.structs.asdict(DeliveryKeys())


def unlike_defaults(keys: DeliveryKeys) -> dict[str, Any]:
    """As they are stored, with lists for tuples."""
    given = {key: x for key, default in DEFAULTS.items() if (x := getattr(keys, key)) != default}
    return {key: list(x) if isinstance(x, tuple) else x for key, x in given.items()}


def check(endpoint: Endpoint) -> None:
    """Raises ConfigError."""
    if f"={HIDDEN}" in endpoint.url or f"{HIDDEN}@" in endpoint.url:
        raise ConfigError(f"url: {HIDDEN} stands for what a listing hides; give the whole URL")
    if len((endpoint.pattern or "").encode()) > MAX_PATTERN_BYTES:
        raise ConfigError(f"pattern: is over the limit of {MAX_PATTERN_BYTES:,} bytes")
    try:
        (_,) = http.parse_signing_keys(endpoint.secret)
    except ValueError:
        raise ConfigError(
            "secret: must be whsec_ and the base64 of 24 to 64 bytes; leave it out to have one made"
        ) from None
    headers = endpoint.settings.get("headers", {})
    if sum(len(name) + len(value) for name, value in headers.items()) > MAX_HEADER_CHARS:
        raise ConfigError(f"headers: are over the limit of {MAX_HEADER_CHARS:,} characters in all")
    target = target_of(endpoint, ApiSettings())
    for key, (least, most) in _DURATIONS.items():
        if not parse_duration_ms(least) <= getattr(target, f"{key}_ms") <= parse_duration_ms(most):
            raise ConfigError(f"{key}: must be from {least} to {most}")


def target_of(endpoint: Endpoint, api: ApiSettings) -> Target:
    """It is made when it is wanted, since most endpoints are idle."""
    if not endpoint.enabled:
        return DeletedEndpointTarget()
    table = DEFAULTS | endpoint.settings
    if table["disable_after"] == NEVER:
        del table["disable_after"]
    table |= {"url": endpoint.url, "signing_secret": endpoint.secret}
    table |= {"allow_networks": api.endpoint_networks, "deny_networks": api.deny_networks}
    table["old_secrets"] = endpoint.old_secrets
    return Converter(read_secrets=False).convert(table, EndpointTarget, "")


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def rotated(endpoint: Endpoint, secret: str, now_ms: int, overlap_ms: int) -> Endpoint:
    """No earlier secret outlasts the overlap, so an overlap of nothing revokes them all."""
    until_ms = now_ms + overlap_ms
    old = [(each, min(ms, until_ms)) for each, ms in endpoint.old_secrets]
    kept = [(each, ms) for each, ms in [(endpoint.secret, until_ms), *old] if ms > now_ms]
    return replace(endpoint, secret=secret, old_secrets=tuple(kept[:MAX_OLD_SECRETS]))


def shown_url(url: str) -> str:
    """Without its user, its password and its query's values."""
    start, mark, query = url.partition("#")[0].partition("?")
    scheme, _, rest = start.partition("://")
    authority, slash, path = rest.partition("/")
    if "@" in authority:
        authority = f"{HIDDEN}@{authority.rpartition('@')[2]}"
    names = [part.partition("=")[0] if "=" in part.rstrip("=") else "" for part in query.split("&")]
    hidden = "&".join(f"{name}={HIDDEN}" for name in names) if query else ""
    return f"{scheme}://{authority}{slash}{path}{mark}{hidden}"
