"""Take valid JSON apart without parsing its values, so that `1.10` stays `1.10`."""

import json  # Only `json` reads a string that holds a lone surrogate.
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import orjson

from eventd.core.error_text import is_truncated, malformed_reason

_STRING = rb'"((?:[^"\\]++|\\.)*+)"'
_STRINGS = re.compile(_STRING)
_SPACE = re.compile(rb"\s")
_UP_TO_SPACE = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"|[^"\s]++)++')
_BRACKETS = re.compile(_STRING + rb"|(?P<open>[\[{])|(?P<close>[\]}])")
_TOKEN = re.compile(_STRING + rb'|(?P<close>[\]}])|[\[{]|[^\s,:"\]}]++')
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ENDS_IN_HALF_A_PAIR = re.compile(rb"\\u[dD][89abAB]\w\w[^\\]{1,5}$")

skim = msgspec.json.Decoder(msgspec.Raw).decode
"""Check that it is one JSON value, without building it."""


def is_json(text: bytes) -> bool:
    """Whether it is exactly one JSON value. A string in it may have half a surrogate pair."""
    try:
        try:
            skim(text)  # Unlike orjson, this takes numbers of any size...
        except RecursionError:
            orjson.loads(text)  # ...but not the deepest events.
    except ValueError:
        without_surrogates, count = _SURROGATE.subn(rb"\\u00", text)
        return bool(count) and is_json(without_surrogates)
    return True


def why_malformed(error: Exception, text: bytes) -> str:
    """The decoder's words for half a surrogate pair do not say what it is."""
    if is_truncated(error) and _ENDS_IN_HALF_A_PAIR.search(text[-11:]):
        return "JSON is malformed: it ends with half of a surrogate pair"
    return malformed_reason(error)


@dataclass(slots=True)
class _Span:
    """A value within text that msgspec cannot split."""

    text: bytes
    ends: dict[int, int]  # Where each object or array in the text ends, by where it starts.
    start: int
    end: int

    def __bytes__(self) -> bytes:
        return self.text[self.start : self.end]


Node: TypeAlias = msgspec.Raw | _Span  # bytes(node) is the value's text.
Members: TypeAlias = dict[str, Node] | list[Node]

_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    dict[str, msgspec.Raw] | list[msgspec.Raw]
)


def compact(value: bytes) -> bytes:
    """`value` without the white space between its tokens."""
    if value.startswith(b'"') or not _SPACE.search(value):
        return value
    return b"".join(_UP_TO_SPACE.findall(value))


def without_quotes(value: bytes) -> bytes:
    """`value` without the quotes around its strings; what is escaped in them stays so."""
    return b"".join(_STRINGS.split(value))


def as_text(value: bytes) -> str:
    """A string's own text, or any other value as compact JSON. It always encodes as UTF-8."""
    if value.startswith(b'"'):
        text: str = json.loads(value)
        return text.encode(errors="replace").decode()
    return compact(value).decode()


class Document:
    """One JSON text. Each object or array is split once, when first asked for."""

    __slots__ = ("_members", "root")

    def __init__(self, text: bytes) -> None:
        self.root: Node = msgspec.Raw(text.strip())
        self._members: dict[int, Members] = {}  # By identity: a node's parent keeps it alive.

    def members(self, node: Node) -> Members | None:
        """An object's values by key (the last, of a repeated key), an array's in order, or None."""
        first = node.text[node.start] if isinstance(node, _Span) else memoryview(node)[0]
        if first not in b"[{":
            return None
        members = self._members.get(id(node))
        if members is None:
            members = self._members[id(node)] = _split(node)
        return members


def _split(node: Node) -> Members:
    if isinstance(node, _Span):
        return _scan(node)
    try:
        members: Members = _DECODER.decode(node)
    except (RecursionError, msgspec.DecodeError):
        # msgspec recurses even to skip a value, and refuses an escaped lone surrogate.
        return _scan(_pair_brackets(bytes(node)))
    return members


def _pair_brackets(text: bytes) -> _Span:
    opened = []
    ends = {}
    for token in _BRACKETS.finditer(text):
        if token.lastgroup == "open":
            opened.append(token.start())
        elif token.lastgroup == "close":
            ends[opened.pop()] = token.end()
    return _Span(text, ends, 0, len(text))


def _scan(span: _Span) -> Members:
    nodes: list[Node] = []
    end = span.start + 1
    while (token := _TOKEN.search(span.text, end)) and token.lastgroup != "close":
        end = span.ends.get(token.start(), token.end())
        nodes.append(_Span(span.text, span.ends, token.start(), end))
    if span.text.startswith(b"[", span.start):
        return nodes
    keys = (json.loads(bytes(key)) for key in nodes[::2])
    return dict(zip(keys, nodes[1::2], strict=True))
