"""The `[stacks.*]` tables. `eventd.templates` reads the templates that they name."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from eventd.config.values import ConfigError, Converter, Secret, Settings
from eventd.core.units import shorten

FLAG_STACK = "app"  # Names come from it, so it must not follow the template's path.
_STACK_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,127}")


class StackSettings(Settings, frozen=True, kw_only=True):
    template: Path
    parameters: dict[str, Secret] = {}
    env: dict[str, Secret] = {}
    interpreter: str | None = None


class Listed(NamedTuple):
    """What became of one resource."""

    id: str
    type: str
    state: Literal["loaded", "skipped"]
    reason: str | None = None


@dataclass(frozen=True)
class LoadedStack:
    name: str
    path: Path
    resources: list[Listed] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # Apart from what is skipped.
    worth_noting: list[Listed] = field(default_factory=list)  # Skipped, and it may be missed.


def read_stacks(tables: dict[str, Any], converter: Converter) -> dict[str, StackSettings]:
    stacks = {}
    for name, table in tables.items():
        if not _STACK_NAME.fullmatch(name):
            raise ConfigError(
                f"stacks: {shorten(name)!r} is not a stack's name; "
                "use a letter and then up to 127 ASCII letters, digits, '-' or '_'"
            )
        table = dict(converter.convert(table, dict, f"stacks.{name}"))
        if isinstance(given := table.get("parameters"), dict):
            table["parameters"] = {key: _as_text(value) for key, value in given.items()}
        stack = converter.convert(table, StackSettings, f"stacks.{name}")
        if stack.interpreter and "/" in stack.interpreter:
            path = converter.convert(stack.interpreter, Path, f"stacks.{name}.interpreter")
            stack = msgspec.structs.replace(stack, interpreter=str(path))
        stacks[name] = stack
    return stacks


def with_flags(
    stacks: dict[str, StackSettings], template: Path | None, parameters: dict[str, str]
) -> dict[str, StackSettings]:
    """`--template` is the stack `app`, and keeps the rest of the file's table of that name."""
    if template is None:
        return stacks
    stack = stacks.get(FLAG_STACK) or StackSettings(template=template)
    merged = stack.parameters | {key: Secret(text) for key, text in parameters.items()}
    changed = msgspec.structs.replace(stack, template=template.absolute(), parameters=merged)
    return stacks | {FLAG_STACK: changed}


def _as_text(value: object) -> object:
    if isinstance(value, list):
        return ",".join(str(_as_text(item)) for item in value)
    return str(value).lower() if isinstance(value, int | float) else value
