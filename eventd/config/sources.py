"""The `[sources.NAME]` tables: who may send webhooks, and how those become events."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from eventd.config.daemon import SHORTEST_SAFE_TOKEN, DaemonSettings
from eventd.config.http import is_header_name
from eventd.config.values import (
    ConfigError,
    Converter,
    Duration,
    Secret,
    Settings,
    Size,
    check_name,
    parse_address,
    suggestion,
)
from eventd.core.jsonpath import JsonPath, PathError
from eventd.core.model import DEFAULT_BUS
from eventd.core.units import shorten
from eventd.core.webhooks.presets import PRESETS
from eventd.core.webhooks.reading import MAX_TYPE_CHARS, Reader, is_reserved
from eventd.core.webhooks.selectors import Selector
from eventd.core.webhooks.verifying import Scheme, Verifier

MAX_SOURCES = 1_000
_DEDUP_WINDOW_MS = 4 * 86_400_000  # The longest that a known sender retries is about 76 hours.
_TOLERANCE_MS = 300_000
_ONLY_FOR = {
    "header": ("hmac", "bearer"),
    "algorithm": ("hmac",),
    "encoding": ("hmac",),
    "prefix": ("hmac",),
    "time_header": ("hmac",),
    "signed": ("hmac",),
    "username": ("basic",),
}
_is_like_credential = re.compile(
    r"auth(?!or(?!iz))|cookie|token|secret|signature|hmac|passw|credential|api-?key|jwt", re.I
).search
_is_signed_form = re.compile(r"[^{}]*+\{time\}[^{}]*+\{body\}").fullmatch

Text = Annotated[str, Meta(min_length=1)]


class SourceSettings(Settings, frozen=True, kw_only=True):
    verify: str
    secret: Secret | None = None
    previous_secret: Secret | None = None
    tolerance_ms: Duration = field(default=Duration(_TOLERANCE_MS), name="tolerance")
    header: Text | None = None
    algorithm: Literal["sha1", "sha256", "sha512"] | None = None
    encoding: Literal["hex", "base64"] | None = None
    prefix: str | None = None
    time_header: Text | None = None
    signed: str | None = None
    username: str | None = None

    bus: str = DEFAULT_BUS
    format: Literal["json", "cloudevents"] = "json"
    detail_type: Annotated[str, Meta(min_length=1, max_length=MAX_TYPE_CHARS)] | None = None
    dedup_key: Text | None = None
    dedup_window_ms: Duration = field(default=Duration(_DEDUP_WINDOW_MS), name="dedup_window")
    split: str | None = None
    keep_headers: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    max_body_bytes: Size | None = field(default=None, name="max_body")
    rate: Annotated[float, Meta(ge=0.0001, le=1e9)] | None = None


@dataclass(frozen=True, slots=True)
class Source:
    settings: SourceSettings
    verifier: Verifier | None  # None takes every request.
    reader: Reader
    max_body_bytes: int

    @property
    def summary(self) -> dict[str, str]:
        return {"verify": self.settings.verify, "bus": self.settings.bus}


def read_sources(
    tables: Mapping[str, Any], converter: Converter, daemon: DaemonSettings
) -> dict[str, Source]:
    if len(tables) > MAX_SOURCES:
        raise ConfigError(f"sources: there are more than the limit of {MAX_SOURCES:,}")
    sources, names = {}, frozenset(tables)
    for name, table in tables.items():
        check_name("sources", name)
        if is_reserved(name) or not name.strip("."):
            raise ConfigError(f"sources.{name}: the name is reserved; choose another")
        settings = converter.convert(table, SourceSettings, f"sources.{name}")
        try:
            schemes = _schemes(settings)
            verifier = _verifier(settings, schemes, converter.read_secrets)
            reader = _reader(name, settings, schemes, names)
            sources[name] = Source(settings, verifier, reader, _max_body(settings, daemon))
        except ConfigError as error:
            raise ConfigError(f"sources.{name}.{error}") from None
    return sources


def source_warnings(sources: Mapping[str, Source], daemon: DaemonSettings) -> list[str]:
    if daemon.webhooks is None:
        return ['sources need a listener; set daemon.webhooks = "127.0.0.1:4012"'] * bool(sources)
    host, found = parse_address(daemon.webhooks).host, []
    is_exposed = not (host in ("localhost", "::1") or host.startswith("127."))
    for name, source in sources.items():
        given = source.settings
        if given.verify == "none" and is_exposed:
            found.append(f"sources.{name}: anyone who can reach {daemon.webhooks} can publish")
        if given.verify in ("bearer", "basic", "gitlab") and given.secret and is_exposed:
            if daemon.webhooks_tls_cert is None:
                found.append(f"sources.{name}: its secret is sent as it is, so it needs TLS")
            if 0 < len(given.secret.value) < SHORTEST_SAFE_TOKEN:
                shortest = f"{SHORTEST_SAFE_TOKEN} characters"
                found.append(f"sources.{name}: a secret of under {shortest} can be guessed")
    return found


def _schemes(given: SourceSettings) -> tuple[Scheme, ...]:
    if (preset := PRESETS.get(given.verify)) is None:
        hint = suggestion(given.verify, PRESETS) or f"; use one of {', '.join(PRESETS)}"
        raise ConfigError(f"verify: there is no {shorten(given.verify)!r}{hint}")
    for key, kinds in _ONLY_FOR.items():
        if getattr(given, key) is not None and given.verify not in kinds:
            raise ConfigError(f"{key}: is only for verify = {' or '.join(map(repr, kinds))}")
    for key in ("header", "time_header"):
        if (name := getattr(given, key)) is not None:
            _check_header(key, name)
    if given.verify == "bearer" and (given.header or "authorization").lower() != "authorization":
        return (replace(preset.schemes[0], header=given.header or "", prefix=""),)
    if given.verify != "hmac":
        return preset.schemes
    signed = given.signed or ("{time}:{body}" if given.time_header else "{body}")
    if not (_is_signed_form(signed) if given.time_header else signed == "{body}"):
        raise ConfigError('signed: write it as "{time}.{body}", and name a time_header')
    scheme = Scheme(
        given.header or preset.schemes[0].header,
        given.algorithm or "sha256",
        given.encoding or "hex",
        given.prefix or "",
        before_body=signed.removesuffix("{body}"),
        time_header=given.time_header,
    )
    return (scheme,)


def _verifier(given: SourceSettings, schemes: tuple[Scheme, ...], is_read: bool) -> Verifier | None:
    named = {key: x for key in ("secret", "previous_secret") if (x := getattr(given, key))}
    if not schemes:
        if named:
            raise ConfigError(f'{next(iter(named))}: verify = "none" would not check it')
        return None
    if given.secret is None:
        raise ConfigError('secret: is required, unless verify = "none"')
    secrets: list[str] = []
    verifier = Verifier(schemes, secrets, given.tolerance_ms)  # With none read, it refuses all.
    for key, secret in named.items():
        if is_read or secret.in_place:
            try:
                secrets.append(_secret_text(given, secret))
                verifier = Verifier(schemes, secrets, given.tolerance_ms)
            except UnicodeError:
                raise ConfigError(f"{key}: is not UTF-8") from None
            except ValueError as error:
                raise ConfigError(f"{key}: {error}") from None
    return verifier


def _secret_text(given: SourceSettings, secret: Secret) -> str:
    if not (text := secret.value.strip()):
        raise ValueError("is empty, so anyone could sign with it")
    if given.username is not None:
        return f"{given.username}:{text}"
    if given.verify == "basic" and ":" not in text.rstrip(":"):
        raise ValueError('write it as "USER:PASSWORD", or set username')
    return text


def _reader(
    name: str, given: SourceSettings, schemes: tuple[Scheme, ...], names: frozenset[str]
) -> Reader:
    preset, credentials = PRESETS[given.verify], {scheme.header.lower() for scheme in schemes}
    for key in ("detail_type", "dedup_key", "split"):
        if given.format == "cloudevents" and getattr(given, key) is not None:
            raise ConfigError(f"{key}: CloudEvents bring their own")
    if given.format == "cloudevents" and any(each.startswith("ce-") for each in credentials):
        raise ConfigError("header: ce- headers are put in the event, and a credential never is")
    for header in given.keep_headers:
        _check_kept("keep_headers", header, credentials)
    try:
        split = None if given.split is None else JsonPath(given.split)
    except PathError as error:
        raise ConfigError(f"split: {error}") from None
    return Reader(
        name,
        preset,
        detail_type=_selectors("detail_type", given, credentials),
        dedup_key=_selectors("dedup_key", given, credentials),
        uses_signed_id=given.dedup_key is None,
        split=split,
        kept_headers=[header.lower() for header in given.keep_headers],
        is_cloudevents=given.format == "cloudevents",
        source_names=names,
    )


def _selectors(key: str, given: SourceSettings, credentials: Collection[str]) -> list[Selector]:
    if (text := getattr(given, key)) is None:
        return list(map(Selector, getattr(PRESETS[given.verify], key)))
    try:
        selector = Selector(text)
    except PathError as error:
        raise ConfigError(f"{key}: {error}") from None
    if selector.header is not None and key == "detail_type":
        _check_kept(key, selector.header, credentials)
    elif selector.header is not None:  # Only a digest of it is stored.
        _check_header(key, selector.header)
    elif selector.is_for_element and given.split is None:
        raise ConfigError(f"{key}: there are no elements without split")
    elif selector.path is None and key == "dedup_key":
        raise ConfigError(
            f'{key}: fixed text would make every request a repeat; write "$.id" or "header:NAME"'
        )
    return [selector]


def _check_header(key: str, name: str) -> None:
    if not is_header_name(name):
        raise ConfigError(f"{key}: {shorten(name)!r} is not a header's name")


def _check_kept(key: str, name: str, credentials: Collection[str]) -> None:
    _check_header(key, name)
    if name.lower() in credentials or _is_like_credential(name):
        raise ConfigError(f"{key}: {name} may hold a credential, which is never put in an event")


def _max_body(given: SourceSettings, daemon: DaemonSettings) -> int:
    limit_bytes = daemon.max_event_bytes if given.max_body_bytes is None else given.max_body_bytes
    if not 0 < limit_bytes <= daemon.max_event_bytes:
        raise ConfigError(
            f"max_body: must be from 1B to daemon.max_event_size, which is "
            f"{daemon.max_event_bytes:,} bytes and can be raised to 16MiB"
        )
    return int(limit_bytes)
