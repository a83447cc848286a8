"""A pipe's input template, whose paths are inline: `{"id": <$.body.id>}`.

Any text is a template. One that is JSON around its placeholders gives JSON, whatever they hold.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from eventd.core.jsonpath import JsonPath, is_path
from eventd.core.pipe_items import MAX_PAYLOAD_BYTES
from eventd.core.rawjson import Document, as_text, compact, without_quotes
from eventd.core.transform import RenderError
from eventd.core.units import format_time

_MARKS = re.compile(r'\\[\\"]|"|<(\$[^<>"]*|aws\.pipes\.[a-z.-]+)>')
_OF_THE_EVENT = ("aws.pipes.event", "aws.pipes.event.json", "aws.pipes.event.ingestion-time")


class _Placeholder(NamedTuple):
    name: str
    quoted: bool


class PipeTemplate:
    def __init__(self, text: str, constants: Mapping[str, str]) -> None:
        """`constants` are the reserved variables that tell of the pipe."""
        self._constants = {name: orjson.dumps(value) for name, value in constants.items()}
        self._paths: dict[str, JsonPath] = {}
        self._pieces = self._cut(text)
        filled = [x for x in self._pieces if not isinstance(x, bytes) or x.strip()]
        self._is_bare = len(filled) == 1 and isinstance(filled[0], _Placeholder)
        if self._is_bare:
            self._pieces = filled
        sample = b"".join(
            piece if isinstance(piece, bytes) else b"_" if piece.quoted else b"[]"
            for piece in self._pieces
        )
        try:
            orjson.loads(sample)
            self._is_json = True
        except orjson.JSONDecodeError:
            self._is_json = False

    def render(self, item: bytes, parsed: bytes, now_ms: int) -> bytes:
        """`parsed` is the item with its body parsed. Raises RenderError."""
        document, size_bytes, output = Document(parsed), 0, []
        moment = orjson.dumps(format_time(now_ms, milliseconds=True))
        reserved = self._constants | dict(zip(_OF_THE_EVENT, (item, parsed, moment), strict=True))
        filled: dict[_Placeholder, bytes] = {}
        for piece in self._pieces:
            if isinstance(piece, _Placeholder) and piece not in filled:
                path = self._paths.get(piece.name)
                value = path.select_in(document) if path else reserved[piece.name]
                filled[piece] = self._spell(value, piece.quoted)
            output.append(piece if isinstance(piece, bytes) else filled[piece])
            size_bytes += len(output[-1])
            if size_bytes > MAX_PAYLOAD_BYTES:
                raise RenderError(f"the input template gives over {MAX_PAYLOAD_BYTES:,} bytes")
        payload = b"".join(output)
        return payload.strip() if self._is_json and not self._is_bare else payload

    def _spell(self, value: bytes | None, quoted: bool) -> bytes:
        is_text = self._is_bare or not self._is_json
        if value is None:
            return b"" if quoted or is_text else b'""'
        if value.startswith(b'"'):
            # In JSON it stays escaped, so a quote in a message cannot add a member.
            return as_text(value).encode() if is_text else value[1:-1] if quoted else value
        is_whole = self._is_json and not quoted
        return compact(value) if is_whole else without_quotes(compact(value))

    def _cut(self, text: str) -> list[bytes | _Placeholder]:
        """What only looks like a placeholder stays as it is."""
        pieces: list[bytes | _Placeholder] = []
        quoted, position = False, 0
        for mark in _MARKS.finditer(text):
            quoted ^= mark[0] == '"'
            name = mark[1] or ""
            if is_path(name):
                self._paths[name] = JsonPath(name)
            elif name not in self._constants and name not in _OF_THE_EVENT:
                continue
            pieces += text[position : mark.start()].encode(), _Placeholder(name, quoted)
            position = mark.end()
        return [*pieces, text[position:].encode()]
