"""Read a function's error, and word it for a dead letter: the message, then the stack."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import orjson

from eventd.core.units import shorten
from eventd.targets.failures import one_line
from eventd.targets.redaction import Redactor
from eventd.targets.sink import MAX_ERROR_CHARS

MAX_MESSAGE_CHARS = 2048
MAX_FRAME_CHARS = 400
MAX_FRAMES = 32
STACK_CHARS = 200  # Of a dead letter's reason, however long the message is.
_PYTHON_FRAME = re.compile(r'File "(.+?)", line (\d+), in (\S+)')
_NO_PYTHON_MODULE = re.compile(r"No module named '(\w+)'")
_NO_NODE_SDK = re.compile(r"Cannot find (?:module|package) '(aws-sdk|@aws-sdk/[\w-]+)'")


@dataclass(frozen=True)
class FunctionError:
    message: str
    stack: list[str]  # The innermost call first.

    @classmethod
    def read(cls, body: bytes, directory: Path, redactor: Redactor) -> "FunctionError":
        """A `bootstrap` may send anything."""

        def clean(value: object, chars: int) -> str:
            text = value if isinstance(value, str) else orjson.dumps(value).decode()
            hide = redactor.hide if len(text) <= chars else redactor.hide_in_beginning
            return one_line(hide(text[:chars]))

        try:
            # A message may hold half a surrogate pair, which orjson refuses: it becomes a "?".
            mended = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
            given = orjson.loads(mended)
            orjson.dumps(given)  # orjson writes less deeply than it reads.
        except (ValueError, TypeError, RecursionError):
            given = None
        if not isinstance(given, dict) or not given.keys() & {"errorType", "errorMessage"}:
            return cls(clean(body.decode(errors="replace"), MAX_MESSAGE_CHARS), [])
        parts = [given.get("errorType"), given.get("errorMessage")]
        message = ": ".join(clean(part, MAX_MESSAGE_CHARS) for part in parts if part)
        frames = _frames(given.get("stackTrace") or given.get("trace"))
        stack = [clean(frame, MAX_FRAME_CHARS) for frame in frames[:MAX_FRAMES]]
        for prefix in (f"file://{directory}/", f"{directory}/") if directory.name else ():
            stack = [frame.replace(prefix, "") for frame in stack]
        return cls(message or "the function failed", stack)

    def with_remedy(self, handler: str, program: str) -> "FunctionError":
        """Lambda has AWS's SDKs built in, so an app does not say that it needs them."""
        if found := _NO_NODE_SDK.search(self.message):
            remedy = f"run npm install {found[1]} in the function's directory"
        elif (found := _NO_PYTHON_MODULE.search(self.message)) and (
            found[1] not in re.split(r"[./]", handler)
        ):
            remedy = (
                f"install it for {program}, or name a Python that has it "
                "as `interpreter` in the function's or the stack's table"
            )
        else:
            return self
        return FunctionError(f"{self.message}; {remedy}", self.stack)

    @property
    def reason(self) -> str:
        stack = "".join(f"; at {frame}" for frame in self.stack)
        return shorten(self.message, MAX_ERROR_CHARS - min(len(stack), STACK_CHARS)) + stack


def _frames(trace: object) -> list[object]:
    if not isinstance(trace, list):
        return []
    lines = [line.strip() for line in trace if isinstance(line, str)]
    if python := [found for line in lines if (found := _PYTHON_FRAME.match(line[:4096]))]:
        return [f"{found[3]} ({found[1]}:{found[2]})" for found in reversed(python)]
    node: list[object] = [line[3:] for line in lines if line.startswith("at ")]
    return node or trace
