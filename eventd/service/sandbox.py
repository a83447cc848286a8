"""Trying a pattern and a transform that belong to no rule."""

from typing import Any

import orjson

from eventd.core.errors import ControlError
from eventd.core.patterns import PatternError, first_miss, parse_pattern, pattern_warnings
from eventd.core.transform import (
    Context,
    RenderError,
    TransformError,
    compile_transform,
    template_warnings,
)
from eventd.core.units import shorten

RULE_NAME = "sandbox"
MAX_PAYLOAD_CHARS = 65_536


class Sandbox:
    def __init__(self, pattern: str | None, **inputs: Any) -> None:
        """`inputs` are a route's input settings. Raises ControlError."""
        try:
            self._pattern = None if pattern is None else parse_pattern(pattern)
            self._transform = compile_transform(**inputs)
        except PatternError as error:
            raise ControlError(f"pattern: {error}") from None
        except TransformError as error:
            raise ControlError(str(error)) from None
        self.warnings = [] if pattern is None else list(pattern_warnings(pattern))
        if (template := inputs["input_template"]) is not None:
            self.warnings += template_warnings(template, inputs["input_paths"] or {})

    def try_on(self, body: bytes, at_ms: int) -> dict[str, Any]:
        if self._pattern is not None and (miss := first_miss(self._pattern, orjson.loads(body))):
            return {"matched": False, "reason": miss.reason}
        if self._transform is None:
            return {"matched": True}
        try:
            payload = self._transform.render(body, Context(RULE_NAME, RULE_NAME, at_ms))
        except RenderError as error:
            return {"matched": True, "error": str(error)}
        return {"matched": True, "payload": shorten(payload.decode(), MAX_PAYLOAD_CHARS)}
