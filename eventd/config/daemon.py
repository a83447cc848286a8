"""The `[daemon]` and `[api]` tables."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr

from eventd.config.values import Duration, Secret, Settings, Size, check_name, parse_address
from eventd.core.envelope import MAX_EVENT_BYTES
from eventd.core.regions import plain, qualified, region_of

LARGEST_EVENT_LIMIT = 16 * 1024**2
MAX_TOKENS = 1_000
SHORTEST_SAFE_TOKEN = 16

Right = Literal["publish", "consume", "read", "manage"]


class DaemonSettings(Settings, frozen=True, kw_only=True):
    data_dir: Path | None = None
    store: Secret | None = None  # A cluster's PostgreSQL URL.
    socket: Path | None = None
    socket_mode: str = "0660"
    socket_group: str | None = None
    http: str | None = None
    metrics: str | None = None
    webhooks: str | None = None
    webhooks_tls_cert: Path | None = None
    webhooks_tls_key: Path | None = None
    max_connections: Annotated[int, Meta(ge=1)] = 4096
    max_event_bytes: Size = field(default=Size(MAX_EVENT_BYTES), name="max_event_size")
    dedup_window_ms: Duration = field(default=Duration(300_000), name="dedup_window")
    history_ms: Duration = field(default=Duration(86_400_000), name="history")
    history_bytes: Size = field(default=Size(2 * 1024**3), name="history_size")
    max_storage_bytes: Size = field(default=Size(10 * 1024**3), name="max_storage")
    account: str = "123456789012"
    region: str = "us-east-1"
    allow_aws_sources: bool = False
    aws_quotas: bool = False
    aws_strict: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"0?[0-7]{3}", self.socket_mode):
            raise ValueError('socket_mode must be octal text, such as "0660"')
        if not re.fullmatch(r"[0-9]{12}", self.account):
            raise ValueError("account must be twelve digits")
        if not re.fullmatch(r"[a-z0-9-]{1,32}", self.region):
            raise ValueError('region must be a name such as "us-east-1"')
        if not 256 <= self.max_event_bytes <= LARGEST_EVENT_LIMIT:
            raise ValueError("max_event_size must be from 256B to 16MiB")
        if self.max_storage_bytes < 1_000_000:
            raise ValueError("max_storage must be at least 1MB")
        if (self.webhooks_tls_cert is None) != (self.webhooks_tls_key is None):
            raise ValueError("webhooks_tls_cert and webhooks_tls_key go together")
        for name in ("http", "metrics", "webhooks"):
            try:
                if (address := getattr(self, name)) is not None:
                    parse_address(address)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        if self.aws_strict:
            force_setattr(self, "aws_quotas", True)

    def is_apart(self, region: str) -> bool:
        """Whether the region's resources are kept apart from the configured one's."""
        return self.aws_strict and region not in ("", self.region)

    def name_in(self, region: str, name: str) -> str:
        """What eventd calls that region's resource: see `core/regions.py`."""
        return qualified(name, region) if self.is_apart(region) else name

    def current_name(self, stored: str) -> str:
        """A name that was stored with an event, whose region may have been merged since."""
        return self.name_in(region_of(stored), plain(stored))


class ApiKey(Settings, frozen=True, kw_only=True):
    secret: Secret
    publish_only: bool = False


class ApiToken(Settings, frozen=True, kw_only=True):
    secret: Secret
    can: Annotated[tuple[Right, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        secret = self.secret.value.strip()
        if self.secret.in_place and not secret:
            raise ValueError("secret is empty; make one with: openssl rand -hex 32")
        if not (secret.isascii() and secret.isprintable()):
            raise ValueError("secret must be printable ASCII, to go in a header")


class ApiSettings(Settings, frozen=True, kw_only=True):
    """Who may call over TCP, and where the destinations that they define may point."""

    keys: dict[str, ApiKey] = {}  # By access key id.
    tokens: dict[str, ApiToken] = {}  # By name.
    behind_proxy: bool = False  # Something in front does the TLS, and lets strangers in.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allowed_hosts: tuple[str, ...] = ()  # Host names answered without keys, besides loopback's.
    allow_networks: tuple[str, ...] = ()  # Exceptions to the ban on link-local and metadata.
    deny_networks: tuple[str, ...] = ()
    endpoint_networks: tuple[str, ...] = ()  # The private networks that endpoints may reach.

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together")
        for network in self.allow_networks + self.deny_networks + self.endpoint_networks:
            ipaddress.ip_network(network, strict=False)
        if len(self.tokens) > MAX_TOKENS:
            raise ValueError(f"there are more tokens than the limit of {MAX_TOKENS:,}")
        holders: dict[str, str] = {}
        for name, token in self.tokens.items():
            check_name("tokens", name)
            if (secret := token.secret.value.strip()) and holders.setdefault(secret, name) != name:
                raise ValueError(f"tokens.{holders[secret]} and tokens.{name} have the same secret")

    def warnings(self) -> list[str]:
        return [
            f"api.tokens.{name}: a secret of under {SHORTEST_SAFE_TOKEN} characters can be guessed"
            for name, token in self.tokens.items()
            if 0 < len(token.secret.value) < SHORTEST_SAFE_TOKEN
        ]
