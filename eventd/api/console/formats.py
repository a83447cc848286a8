"""Numbers, times and JSON as pages show them."""

import re
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from markupsafe import Markup, escape
from msgspec import Raw

from eventd.core.rawjson import Document, as_text, is_json
from eventd.core.terminal import escape_json_controls
from eventd.core.units import format_duration, shorten

MAX_JSON_CHARS = 100_000
_MAX_INDENT = 24
_TOKENS = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<key>\s*+:)?|\{\s*+\}|\[\s*+\]|[][{},]|[^][{},"\s]++')
_WHOLE_NAMES = 26


class Brief(NamedTuple):
    id: str
    source: str
    type: str
    detail: str


def brief(event: Raw) -> Brief:
    document = Document(bytes(event))
    members = document.members(document.root)
    assert isinstance(members, dict)
    *named, detail = (
        bytes(members.get(key, b'""')) for key in ("id", "source", "detail-type", "detail")
    )
    event_id, source, kind = map(as_text, named)
    start = detail[:600].decode(errors="ignore")
    kind = kind if kind.strip() else "(blank)"  # It is the text of a link.
    return Brief(event_id, shorten(source), shorten(kind), shorten(start, 160))


def in_plain_order(value: object) -> object:
    """For whatever a template writes. A mark that reorders text would turn our own words round."""
    return escape_json_controls(value) if type(value) is str and not value.isascii() else value


def pretty(value: Raw | str | dict[str, Any], limit: int = MAX_JSON_CHARS) -> Markup:
    """JSON, indented and marked up, with every token as it was written. Other text is as it is."""
    if isinstance(value, dict):
        value = orjson.dumps(value).decode()
    text = value if isinstance(value, str) else bytes(value).decode()
    if isinstance(value, str) and not is_json(text.encode(errors="replace")):
        return escape(in_plain_order(shorten(text, limit)))
    parts, depth, left = list[str](), 0, limit
    for found in _TOKENS.finditer(text):
        token = found[0]
        if token in "{[":
            depth += 1
            part = token + _line(depth)
        elif token in "}]":
            depth -= 1
            part = _line(depth) + token
        elif token == ",":
            part = token + _line(depth)
        else:
            part = _marked(token[:left], found["key"])
        parts.append(part)
        if (left := left - len(token) - 2 * min(depth, _MAX_INDENT)) <= 0:
            parts.append(f"\n… cut short; the whole has {len(text):,} characters")
            break
    return Markup("".join(parts))


def compact(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{letter}"
    return f"{value:.0f}" if value >= 10 else f"{round(value, 1):g}"


def seconds(value: float) -> str:
    return f"{compact(value * 1000)} ms" if value < 0.9995 else f"{compact(value)} s"


def age(age_s: float) -> str:
    return format_duration(int(age_s) * 1000)


def moment(text: str, now_ms: int, *, is_relative: bool = False) -> Markup:
    """In UTC, so that it reads the same to everyone who is sent the link."""
    at = datetime.fromisoformat(text)
    ahead_s = at.timestamp() - now_ms / 1000
    shown = text[11:19] if at.timestamp() // 86_400 == now_ms // 86_400_000 else text[:19]
    shown = shown.replace("T", " ")
    if is_relative:
        shown = f"in {age(ahead_s)}" if ahead_s >= 1 else f"{age(max(0, -ahead_s))} ago"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(text, shown)


def with_commands(text: str) -> Markup:
    parts = enumerate(escape_json_controls(text).split("`"))
    return Markup().join(Markup("<code>%s</code>") % x if odd % 2 else x for odd, x in parts)


def label(name: str, limit: int = _WHOLE_NAMES) -> str:
    """ARNs differ at their ends."""
    return (
        "…" + name[1 - limit :]
        if name.startswith("arn:") and name[limit:]
        else shorten(name, limit)
    )


def _line(depth: int) -> str:
    return "\n" + "  " * min(depth, _MAX_INDENT)


def _marked(token: str, colon: str | None) -> str:
    kind = "key" if colon else "text" if token.startswith('"') else "value"
    shown = escape(escape_json_controls(token.removesuffix(colon or "")))
    return f'<span class="{kind}">{shown}</span>{": " if colon else ""}'
