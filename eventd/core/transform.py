"""What a target receives in place of the event: a constant, a part of it, or a filled template.

A template is cut into fixed text and placeholders once. Rendering only joins pieces, so a value
is never read as template text.
"""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol, TypeAlias

import orjson

from eventd.core.characters import hidden_cause
from eventd.core.jsonpath import JsonPath, PathError
from eventd.core.rawjson import Document, as_text, compact, without_quotes
from eventd.core.units import as_rfc3339, format_time

MAX_TEMPLATE_CHARS = 65_536  # For a constant input too.
MAX_PATHS = 100
MAX_OUTPUT_BYTES = 8 * 1024 * 1024

_NAME = r"[A-Za-z0-9_-]{1,256}"
_MARKS = re.compile(rf'\\.|"|<({_NAME}|aws\.[A-Za-z0-9_.-]{{1,256}})>')
_NEVER_ONE_VALUE = {"$", "$.detail", "$.resources", "aws.events.event", "aws.events.event.json"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class TransformError(ValueError):
    """The input settings cannot be used."""


class ConflictingInputs(TransformError):
    """More than one kind of input is set."""


class UndeclaredPlaceholder(TransformError):
    """The template has a placeholder, `name`, that is neither a path's name nor reserved."""

    def __init__(self, name: str) -> None:
        fix = (
            f"the reserved variables are {', '.join(_RESERVED)}"
            if "." in name
            else f'add {name} = "$.detail.{name}" to input_paths, or write \\u003c for a plain <'
        )
        super().__init__(f"input_template: <{name}> is not declared; {fix}")
        self.name = name


class RenderError(ValueError):
    """This event cannot be transformed, and trying again will not help."""


@dataclass(frozen=True, slots=True)
class Context:
    """What the reserved variables tell beyond the event itself."""

    rule_name: str
    rule_arn: str
    ingested_ms: int


class Transform(Protocol):
    def render(self, event: bytes, context: Context) -> bytes:
        """The payload for `event`, a JSON envelope. Raises RenderError."""


def compile_transform(
    *,
    input: str | None = None,  # noqa: A002 - The setting's name, here and on AWS.
    input_path: str | None = None,
    input_paths: Mapping[str, str] | None = None,
    input_template: str | None = None,
) -> Transform | None:
    """The transform these settings ask for, or None if the event goes as it is."""
    settings = {
        "input": input,
        "input_path": input_path,
        "input_paths": input_paths if input_template is None else None,
        "input_template": input_template,
    }
    given = [name for name, value in settings.items() if value is not None]
    if len(given) > 1:
        raise ConflictingInputs(f"{' and '.join(given)} exclude one another; keep one")
    if input is not None:
        return _compile_constant(input)
    if input_path is not None:
        return _Selection(_compile_path("input_path", input_path))
    if input_template is not None:
        return _compile_template(input_template, input_paths or {})
    if input_paths is not None:
        raise TransformError("input_paths does nothing alone; add an input_template that uses it")
    return None


def template_warnings(template: str, paths: Mapping[str, str]) -> list[str]:
    """The placeholders of a valid template that will dead-letter most events, or all."""
    compiled = _compile_template(template, paths)
    return [
        f"input_template: <{name}> is an array or object inside a quoted string, so an event is "
        "dead-lettered if that holds any text; take it out of the quotes, or select one value"
        for name, quoted in compiled.uses
        if quoted and not compiled.is_text
        if "*" in paths.get(name, "") or paths.get(name, name) in _NEVER_ONE_VALUE
    ]


@dataclass(frozen=True, slots=True)
class _Constant:
    payload: bytes

    def render(self, event: bytes, context: Context) -> bytes:
        return self.payload


@dataclass(frozen=True, slots=True)
class _Selection:
    path: JsonPath

    def render(self, event: bytes, context: Context) -> bytes:
        value = self.path.select(event)
        return b"{}" if value is None or value == b"null" else compact(value)


class _Placeholder(NamedTuple):
    name: str
    quoted: bool


_Variable: TypeAlias = Callable[[Document, Context], bytes | None]


@dataclass(frozen=True, slots=True)
class _Template:
    pieces: tuple[bytes | _Placeholder, ...]
    fixed_bytes: int
    uses: Mapping[_Placeholder, int]
    variables: Mapping[str, _Variable]
    is_text: bool

    def render(self, event: bytes, context: Context) -> bytes:
        document = Document(event)
        filled = {}
        output_bytes = self.fixed_bytes
        for placeholder, count in self.uses.items():
            value = self.variables[placeholder.name](document, context)
            filled[placeholder] = text = self._spell(placeholder, value)
            output_bytes += count * len(text)
            if output_bytes > MAX_OUTPUT_BYTES:
                raise RenderError(
                    f"input_template: <{placeholder.name}> takes the payload past the limit of "
                    f"{MAX_OUTPUT_BYTES:,} bytes"
                )
        return b"".join(
            [piece if isinstance(piece, bytes) else filled[piece] for piece in self.pieces]
        )

    def _spell(self, placeholder: _Placeholder, value: bytes | None) -> bytes:
        if not placeholder.quoted:
            return b'""' if value is None else compact(value)
        if value is None:
            return b""
        if value.startswith(b'"'):
            return value[1:-1]  # Still escaped, so a quote or newline stays text.
        if b'"' in value and not self.is_text:
            kind = "an object" if value.startswith(b"{") else "an array"
            raise RenderError(
                f"input_template: <{placeholder.name}> is {kind}, which inside a quoted string "
                "makes invalid JSON; take it out of the quotes"
            )
        return without_quotes(compact(value))


def _compile_constant(text: str) -> _Constant:
    payload = _encode("input", text)
    if fault := _json_fault(payload):
        raise TransformError(f"input is not JSON: {fault}; text needs its own double quotes")
    return _Constant(payload)


def _compile_path(setting: str, text: str) -> JsonPath:
    try:
        return JsonPath(text)
    except PathError as error:
        raise TransformError(f"{setting}: {error}") from None


def _compile_template(template: str, paths: Mapping[str, str]) -> _Template:
    if len(paths) > MAX_PATHS:
        raise TransformError(f"input_paths has {len(paths):,} paths; the limit is {MAX_PATHS}")
    variables = _RESERVED | {name: _path_variable(name, text) for name, text in paths.items()}
    _encode("input_template", template)
    pieces = _cut(template)
    uses = Counter(piece for piece in pieces if isinstance(piece, _Placeholder))
    for name, _ in uses:
        if name not in variables:
            raise UndeclaredPlaceholder(name)

    sample = b"".join(piece if isinstance(piece, bytes) else _stand_in(piece) for piece in pieces)
    lines = [line.strip() for line in sample.splitlines() if line.strip()]
    is_text = bool(lines) and all(line[:1] == b'"' and not _json_fault(line) for line in lines)
    if not is_text and (fault := _json_fault(sample)):
        raise TransformError(
            f"input_template is neither JSON nor quoted text: {fault}; write it like "
            '{"id": <id>}, or like "<id> is gone" with double quotes around each line'
        )
    fixed_bytes = sum(len(piece) for piece in pieces if isinstance(piece, bytes))
    return _Template(pieces, fixed_bytes, uses, variables, is_text)


def _path_variable(name: str, text: str) -> _Variable:
    if not re.fullmatch(_NAME, name):
        raise TransformError(
            f"input_paths: {reprlib.repr(name)} cannot be a name; "
            "use 1 to 256 ASCII letters, digits, hyphens and underscores"
        )
    path = _compile_path(f"input_paths.{name}", text)
    return lambda document, _: path.select_in(document)


def _cut(template: str) -> tuple[bytes | _Placeholder, ...]:
    pieces: list[bytes | _Placeholder] = []
    quoted = False
    position = 0
    for mark in _MARKS.finditer(template):
        if mark[0] == '"':
            quoted = not quoted
        elif mark[1]:
            pieces += template[position : mark.start()].encode(), _Placeholder(mark[1], quoted)
            position = mark.end()
    return (*pieces, template[position:].encode())


def _stand_in(placeholder: _Placeholder) -> bytes:
    """JSON that fits wherever every value would, as wide as the placeholder to keep columns."""
    width = len(placeholder.name) + 2
    return b"_" * width if placeholder.quoted else b"[]".ljust(width)


def _encode(setting: str, text: str) -> bytes:
    if len(text) > MAX_TEMPLATE_CHARS:
        raise TransformError(
            f"{setting} has {len(text):,} characters; the limit is {MAX_TEMPLATE_CHARS:,}"
        )
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise TransformError(
            f"{setting}: character {error.start + 1} is half of a surrogate pair; remove it"
        ) from None


def _json_fault(text: bytes) -> str | None:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        cause = hidden_cause(error.doc, error.pos)
        return f"{error.msg} at line {error.lineno}, column {error.colno}{cause}"
    return None


def _ingestion_time(_: Document, context: Context) -> bytes:
    return orjson.dumps(format_time(context.ingested_ms, milliseconds=True))


def _envelope(document: Document, _: Context) -> bytes:
    """The event without its detail, with `detailType` and `time` spelt as AWS spells them."""
    members = document.members(document.root)
    if not isinstance(members, dict):
        raise RenderError("input_template: <aws.events.event> needs an event that is an object")
    fields = {
        "detailType" if key == "detail-type" else key: compact(bytes(node))
        for key, node in members.items()
        if key != "detail"
    }
    if "time" in fields:
        try:
            moment = datetime.fromisoformat(as_rfc3339(as_text(fields["time"])))
            fields["time"] = b"%d" % ((moment - _EPOCH) // _MILLISECOND)
        except ValueError:
            raise RenderError(
                "input_template: <aws.events.event> needs the event's time in RFC 3339 form"
            ) from None
    return orjson.dumps({key: orjson.Fragment(value) for key, value in fields.items()})


_RESERVED: dict[str, _Variable] = {
    "aws.events.rule-arn": lambda _, context: orjson.dumps(context.rule_arn),
    "aws.events.rule-name": lambda _, context: orjson.dumps(context.rule_name),
    "aws.events.event.ingestion-time": _ingestion_time,
    "aws.events.event": _envelope,
    "aws.events.event.json": lambda document, _: bytes(document.root),
}
