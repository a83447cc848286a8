"""The part of JSON path that EventBridge knows: `$`, `.key`, `[0]`, and `.*` or `[*]`."""

import re
import reprlib
from dataclasses import dataclass, field
from typing import TypeAlias

from eventd.core.rawjson import Document, Node, as_text

MAX_PATH_CHARS = 256

_Step: TypeAlias = str | int | None  # A key, an index, or every member.

_STEP = re.compile(
    r"""\.(?P<key>[^\s.\[\]()*?,'"<>\\\x00-\x1f\ud800-\udfff]+)|\[(?P<index>[0-9]+)\]|\.\*|\[\*\]"""
)
_PATH = re.compile(rf"\$(?:{_STEP.pattern})*")


class PathError(ValueError):
    """The text is not a JSON path that eventd can follow."""


def is_path(text: str) -> bool:
    """Whether the whole of a parameter's value is a JSON path, and not text to send as it is."""
    return len(text) <= MAX_PATH_CHARS and _PATH.fullmatch(text) is not None


@dataclass(frozen=True, slots=True)
class JsonPath:
    text: str
    _steps: tuple[_Step, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_steps", _parse(self.text))

    def select(self, document: bytes) -> bytes | None:
        """The value as the sender spelt it, or None if it is missing.

        Once a path reaches a wildcard, the value is an array of whatever the rest finds.
        """
        return self.select_in(Document(document))

    def select_text(self, document: bytes) -> str | None:
        """A string's own text, any other value as compact JSON, or None if it is missing."""
        value = self.select(document)
        return None if value is None else as_text(value)

    def select_in(self, document: Document) -> bytes | None:
        """As `select`, for several paths that share the work of splitting one document."""
        nodes = [document.root]
        fanned_out = False
        for step in self._steps:
            found: list[Node] = []
            for node in nodes:
                members = document.members(node)
                if members is None:
                    continue
                if step is None:
                    fanned_out = True
                    found += members.values() if isinstance(members, dict) else members
                elif isinstance(members, dict):
                    if isinstance(step, str) and step in members:
                        found.append(members[step])
                elif isinstance(step, int) and step < len(members):
                    found.append(members[step])
            nodes = found
        if fanned_out:
            return b"[%b]" % b",".join(map(bytes, nodes))
        return bytes(nodes[0]) if nodes else None


def _parse(text: str) -> tuple[_Step, ...]:
    if len(text) > MAX_PATH_CHARS:
        raise PathError(
            f"the path {reprlib.repr(text)} has {len(text):,} characters; "
            f"the limit is {MAX_PATH_CHARS}"
        )
    if not text.startswith("$"):
        rooted = "$." + text.lstrip(".")
        fix = rooted if is_path(rooted) else "$.detail.id"
        raise PathError(f"the path {text!r} does not start with $; write one like {fix}")
    steps: list[_Step] = []
    position = 1
    while position < len(text):
        step = _STEP.match(text, position)
        if step is None:
            raise PathError(
                f"the path {text!r} cannot be read from character {position + 1}, "
                f"{text[position:]!r}; after $ write only .key, [0], .* or [*]"
            )
        steps.append(int(step["index"]) if step["index"] else step["key"])
        position = step.end()
    return tuple(steps)
