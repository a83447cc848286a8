"""Turn TOML or JSON tables into typed settings, with errors that name the key."""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from eventd.core.error_text import read_invalid
from eventd.core.units import parse_duration_ms, parse_size, parse_time_ms, shorten

T = TypeVar("T")
MAX_SECRET_BYTES = 64 * 1024
is_name = re.compile(r"[\w.-]{1,256}").fullmatch
_TYPE_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class ConfigError(ValueError):
    """A setting is wrong. The message starts with its key."""


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings in which an unknown key is an error."""


class Duration(int):
    """Milliseconds, written as "5s"."""


class Size(int):
    """Bytes, written as "1GiB"."""


class Time(int):
    """Milliseconds since the epoch, written in RFC 3339."""


class Secret:
    """Text given in place, or as `{ env = "NAME" }` or `{ file = "PATH" }`. It never prints."""

    __slots__ = ("in_place", "value")

    def __init__(self, value: str, *, in_place: bool = True) -> None:
        self.value = value
        self.in_place = in_place

    @property
    def was_read(self) -> bool:
        """False under `--skip-secrets`, which leaves variables and files empty."""
        return self.in_place or bool(self.value)

    def __repr__(self) -> str:
        return "Secret(…)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


class Address(NamedTuple):
    host: str
    port: int


def parse_address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError(f"{shorten(text)!r} is not HOST:PORT; write it as 127.0.0.1:4010")
    return Address(found[1] or found[2], int(found[3]))


@contextmanager
def checking(key: str) -> Iterator[None]:
    """Put the key in front of a ValueError's message."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def check_name(key: str, name: str) -> None:
    if not is_name(name):
        raise ConfigError(
            f"{key}: {shorten(name)!r} is not a name; use 1 to 256 letters, digits, '.', '-' or '_'"
        )


def read_name(key: str, name: str) -> str:
    """A Mac may write an accent apart from its letter. Joined again, they are a letter."""
    if not is_name(name):
        name = unicodedata.normalize("NFC", name)
        check_name(key, name)
    return name


def suggestion(word: str, known: Any) -> str:
    close = difflib.get_close_matches(word[:256], list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


class _SecretSource(Settings, frozen=True):
    env: str | None = None
    file: str | None = None
    prefix: str = ""


@dataclass(frozen=True)
class Converter:
    directory: Path = Path()  # Relative paths start here.
    read_secrets: bool = True  # Without, a secret from a file or the environment reads as empty.

    def convert(self, table: object, kind: type[T], key: str) -> T:
        try:
            return msgspec.convert(table, kind, dec_hook=self._decode)
        except msgspec.ValidationError as error:
            raise ConfigError(describe_invalid(error, kind, key)) from None

    def decoder(self, kind: type[T]) -> Callable[[bytes], T]:
        """Straight from JSON. Its errors are msgspec's own."""
        return msgspec.json.Decoder(kind, dec_hook=self._decode).decode

    def _decode(self, kind: type, value: object) -> object:
        if kind is Secret:
            return Secret(value) if isinstance(value, str) else self._read_secret(value)
        if kind is Size and type(value) is int:
            value = f"{value}B"
        text = value.isoformat() if isinstance(value, date) else str(value)
        if kind is Duration:
            return Duration(parse_duration_ms(text))
        if kind is Size:
            return Size(parse_size(text))
        if kind is Time:
            return Time(parse_time_ms(text))
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("expected a path in quotes")
        return self.directory / os.path.expanduser(value)  # noqa: PTH111 - leaves ~unknown as it is

    def _read_secret(self, table: object) -> Secret:
        source = self.convert(table, _SecretSource, "") if isinstance(table, dict) else None
        if source is None or (source.env is None) == (source.file is None):
            raise ValueError('write text, { env = "NAME" } or { file = "PATH" }')
        if not self.read_secrets:
            return Secret("", in_place=False)
        if source.env is not None:
            if source.env not in os.environ:
                raise ValueError(f"the environment variable {source.env} is not set")
            return Secret(source.prefix + os.environ[source.env], in_place=False)
        # Variables are expanded for the sake of systemd's $CREDENTIALS_DIRECTORY.
        path = self.directory / os.path.expandvars(source.file or "")
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SECRET_BYTES + 1)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise ValueError(f"{path} is not UTF-8 text") from None
        if len(text) > MAX_SECRET_BYTES:
            raise ValueError(f"{path} is longer than the limit of {MAX_SECRET_BYTES:,} characters")
        return Secret(source.prefix + text.strip(), in_place=False)


def convert(table: object, kind: type[T], key: str) -> T:
    """A quicker `Converter.convert`, for settings that need none of the types above."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(describe_invalid(error, kind, key)) from None


def describe_invalid(error: Exception, kind: object, key: str) -> str:
    """Reword one of msgspec's messages as "key.path: what is wrong"."""
    invalid = read_invalid(error)
    place = key + invalid.path
    if invalid.unknown_key is not None:
        known = getattr(kind, "__struct_encode_fields__", ())
        place = f"{place}.{shorten(invalid.unknown_key)}"
        message = "unknown key" + suggestion(invalid.unknown_key, known)
    elif invalid.missing_key is not None:
        place, message = f"{place}.{invalid.missing_key}", "is required"
    else:
        message = invalid.reworded(_TYPE_WORDS)
    place = place.lstrip(".")
    return f"{place}: {message}" if place else message
