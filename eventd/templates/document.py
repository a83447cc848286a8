"""A YAML or JSON file as maps, lists and text, with the line of each key.

Numbers and booleans stay text, until it is known what is wanted of them. YAML 1.1 would make an
account that starts with 0 octal, `OFF` false, and the version `1.10` into `1.1`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from eventd.core.units import shorten
from eventd.templates.errors import Mistake

MAX_BYTES = 16 * 1024**2
MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # An alias counts as all that it stands for.

_BARE = re.compile(
    r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|True|TRUE|false|False|FALSE"
)
_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:"]+')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH}"


class Bare(str):
    """A number, `true` or `false`, written without quotes."""

    __slots__ = ()


class Map(dict[str, Any]):
    __slots__ = ("line", "lines")

    def __init__(self, line: int, /, **members: Any) -> None:
        super().__init__(members)
        self.line = line
        self.lines: dict[str, int] = {}

    def line_of(self, key: str) -> int:
        return self.lines.get(key, self.line)

    def take(self, other: "Map", *keys: str, **renamed: str) -> "Map":
        """Add those of these members that `other` has. Each keyword is a new name for one."""
        for new, old in (*zip(keys, keys, strict=True), *renamed.items()):
            if old in other:
                self[new], self.lines[new] = other[old], other.line_of(old)
        return self

    def section(self, key: str) -> "Map":
        """A member that is a map, or absent."""
        value = self.get(key)
        if value is None:
            return Map(self.line_of(key))
        if not isinstance(value, Map):
            raise Mistake(f"{shorten(key)} must be a map of keys and values", self.line_of(key))
        return value


@dataclass(frozen=True)
class Document:
    root: Map
    repeats: list[tuple[Map, str, int]]  # Keys given again, and where. The last one counts.


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Mistake("the file is larger than the limit of 16MiB")
        text = data.decode(json.detect_encoding(data))  # YAML's encodings are JSON's.
    except OSError as error:
        raise Mistake(error.strerror or str(error)) from None
    except UnicodeError as error:
        raise Mistake(f"save the file as UTF-8 ({error})") from None
    builder = _Builder()
    (_read_json if _is_json(text, path) else _read_yaml)(text, builder)
    if len(builder.roots) > 1:
        raise Mistake("the file holds several YAML documents; a template is one")
    if not (builder.roots and isinstance(builder.roots[0], Map)):
        raise Mistake("this is not a template, which is a map with the key Resources")
    return Document(builder.roots[0], builder.repeats)


def to_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(str(k))}:{to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return str(value) if isinstance(value, Bare) else json.dumps(value, ensure_ascii=False)


@dataclass(slots=True)
class _Open:
    """A map or a list whose end has not been reached."""

    value: Any
    line: int
    tag: str | None
    anchor: str | None
    values_before: int
    height: int = 0
    key: str | None = None


class _Builder:
    """It keeps its own stack, since libyaml's builder overflows the real one on deep input."""

    def __init__(self) -> None:
        self.roots: list[Any] = []
        self.repeats: list[tuple[Map, str, int]] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # A value, its size and its height.
        self._values = 0

    def begin(
        self, value: Any, line: int, tag: str | None = None, anchor: str | None = None
    ) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise Mistake(_TOO_DEEP, line)
        self._open.append(_Open(value, line, tag, anchor, self._values))

    def end(self) -> None:
        done = self._open.pop()
        value = _tagged(done.value, done.tag, done.line)
        if done.anchor:
            size = self._values - done.values_before + 1
            self._anchors[done.anchor] = value, size, done.height + 1
        self._add(value, done.line, 1, done.height + 1)

    def scalar(
        self,
        text: str,
        is_plain: bool,
        line: int,
        tag: str | None = None,
        anchor: str | None = None,
    ) -> None:
        value: Any = text
        is_key = bool(self._open) and isinstance(self._open[-1].value, Map)
        if is_plain and not (is_key and self._open[-1].key is None):
            value = None if text in _NULLS else _bare(text) if _BARE.fullmatch(text) else text
        value = _tagged(value, tag, line)
        size = 1 + len(text) // 64
        if anchor:
            self._anchors[anchor] = value, size, 0
        self._add(value, line, size, 0)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            raise Mistake(f"the alias *{shorten(anchor)} follows no finished anchor", line)
        value, size, height = self._anchors[anchor]
        if len(self._open) + height > MAX_DEPTH:
            raise Mistake(_TOO_DEEP, line)
        self._add(value, line, size, height)

    def _add(self, value: Any, line: int, size: int, height: int) -> None:
        self._values += size
        if self._values > MAX_VALUES:
            raise Mistake(
                f"with its aliases written out, it has over the limit of {MAX_VALUES:,} values",
                line,
            )
        if not self._open:
            self.roots.append(value)
            return
        parent = self._open[-1]
        parent.height = max(parent.height, height)
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is None:
            if not isinstance(value, str):
                raise Mistake("a key must be text; put a value that starts with { in quotes", line)
            if value in parent.value.lines and value != "<<":
                self.repeats.append((parent.value, value, line))
            parent.key, parent.value.lines[value] = value, line
        else:
            key, parent.key = parent.key, None
            if key == "<<":
                _merge(parent.value, value, line)
            else:
                parent.value[key] = value


def _bare(text: str) -> Bare:
    """To CloudFormation a bare `True` is the text "true"."""
    return Bare(text.lower() if text.isalpha() else text)


def _merge(into: Map, value: Any, line: int) -> None:
    for other in value if isinstance(value, list) else [value]:
        if not isinstance(other, Map):
            raise Mistake("<< takes a map, or a list of maps", line)
        for key in other:
            into.setdefault(key, other[key])


def _tagged(value: Any, tag: str | None, line: int) -> Any:
    """`!Sub x` is short for `{Fn::Sub: x}`."""
    if tag is None or tag == "!" or not tag.startswith("!"):
        return value
    name = tag[1:]
    return Map(line, **{name if name in ("Ref", "Condition") else f"Fn::{name}": value})


def _is_json(text: str, path: Path) -> bool:
    must_be = path.suffix.lower() == ".json"
    if not (must_be or text.lstrip().startswith("{")):
        return False
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except RecursionError:
        raise Mistake(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        if must_be:
            raise Mistake(f"this is not JSON: {error.msg}", error.lineno) from None
        return False
    return True


def _read_json(text: str, builder: _Builder) -> None:
    """It is known to be valid. YAML would refuse its tabs, long keys and surrogate pairs."""
    line = 1
    for found in _JSON_TOKEN.finditer(text):
        token = found[0]
        if token == "\n":
            line += 1
        elif token in ("{", "["):
            builder.begin(Map(line) if token == "{" else [], line)
        elif token in ("}", "]"):
            builder.end()
        elif not token.startswith('"'):
            builder.scalar(token, True, line)
        elif _SURROGATE.search(value := json.loads(token)):
            raise Mistake("a string holds half of a surrogate pair", line)
        else:
            builder.scalar(value, False, line)


def _read_yaml(text: str, builder: _Builder) -> None:
    for event in _yaml_events(text):
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            is_typed = (event.tag or "").endswith((":int", ":float", ":bool", ":null"))
            is_plain = is_typed or not (event.style or event.tag)
            builder.scalar(event.value, is_plain, line, event.tag, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            empty = Map(line) if isinstance(event, yaml.MappingStartEvent) else []
            builder.begin(empty, line, event.tag, event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            builder.end()
        elif isinstance(event, yaml.AliasEvent):
            builder.alias(event.anchor or "", line)


def _yaml_events(text: str) -> Iterator[Any]:
    """PyYAML's own messages quote the line, which may hold a secret."""
    try:
        yield from yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        mark, context = error.problem_mark, error.context_mark
        since = f", {error.context} from line {context.line + 1}" if context else ""
        line = mark.line + 1 if mark else None
        near = "".join(text.split("\n", line)[:line][-2:]) if line else ""
        if "\t" in near:
            since += "; indent with spaces, not tabs"
        elif "\xa0" in near:
            since += "; replace the no-break space here, or just above, with a plain one"
        raise Mistake(f"this is not YAML: {error.problem}{since}", line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise Mistake(f"this is not YAML: {error.reason}", line) from None
