"""The console's URLs, and the fields of its forms."""

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

from multidict import MultiDict

from eventd.core.errors import ControlError

ROOT = "/console/"
MAX_FIELDS = 1_100
MAX_URL_BYTES = 8_000  # The listener takes a little more.
_ENCODED = "%"  # Ends the name of a field whose value is percent-encoded once more.
_is_ours = re.compile(r"/console/[!-\[\]-~]*").fullmatch


def url(page: str = "", /, *names: str, **query: object) -> str:
    """An empty argument is left out."""
    path = "/".join([page, *map(_segment, names)])
    given = urlencode({key: x for key, x in query.items() if x not in (None, "")}, doseq=True)
    return f"{ROOT}{path}?{given}" if given else ROOT + path


def fits(target: str) -> bool:
    return len(target) <= MAX_URL_BYTES


def hidden_field(key: str, value: object) -> tuple[str, str]:
    """A browser would change a NUL or a line's end, and the form would then name another thing."""
    text = str(value)
    return (key, text) if text.isprintable() else (key + _ENCODED, quote(text))


def fields_in(text: str) -> MultiDict[str]:
    """Of a query or a form."""
    if text.count("&") >= MAX_FIELDS:
        raise ControlError(f"there are more fields than the limit of {MAX_FIELDS:,}")
    pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
    return MultiDict(
        [(key[:-1], unquote(x)) if key.endswith(_ENCODED) else (key, x) for key, x in pairs]
    )


def name_in(segment: str) -> str:
    """Of a segment that has been percent-decoded."""
    return segment[1:] if re.fullmatch(r"~+\.\.?", segment) else segment


def inside(target: str | None) -> str:
    """Where a browser may be sent on to: nowhere but the console."""
    return target if target and _is_ours(target) else ROOT


def _segment(name: str) -> str:
    """A browser would resolve `.` and `..`, however they were encoded."""
    return "~" + name if re.fullmatch(r"~*\.\.?", name) else quote(name, safe="")
