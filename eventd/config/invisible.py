"""Add to a configuration's error the cause that an editor does not show."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from eventd.config.values import ConfigError
from eventd.core.characters import first_invisible, hidden_cause

_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)$")
_BARE_CR = re.compile(r"\r(?!\n)")


def parse_toml(text: str) -> dict[str, Any]:
    """A compiled parser would be quicker, but would hold the GIL, and so acks, through a reload."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{error}{_syntax_cause(text, str(error))}") from None


def value_cause(document: dict[str, Any], message: str) -> str:
    """For a message that starts with a key: what is hidden in that key, or in its value."""
    blamed = message.partition(": ")[0]
    if invisible := first_invisible(blamed):
        return f"; the key holds {invisible}"
    for key, text in _texts("", document):
        if key == blamed and (invisible := first_invisible(text)) and invisible not in message:
            return f"; it holds {invisible}"
    return ""


def _syntax_cause(text: str, message: str) -> str:
    if bare := _BARE_CR.search(text):
        number = text.count("\n", 0, bare.start()) + 1
        return f"; line {number} ends in a bare CR, so save the file with LF or CRLF line ends"
    if not (place := _PLACE.search(message)):
        return ""
    line = text.split("\n", int(place[1]))[int(place[1]) - 1].removesuffix("\r")
    if cause := hidden_cause(line, int(place[2]) - 1):
        return cause
    invisible = first_invisible(line)
    return f"; that line holds {invisible}" if invisible else ""


def _texts(key: str, value: object) -> Iterator[tuple[str, str]]:
    """Each string and each table's names, under the key that an error about it would start with."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, member in value.items():
            yield key, name
            yield from _texts(f"{key}.{name}" if key else name, member)
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from _texts(f"{key}[{index}]", member)
