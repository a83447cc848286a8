"""Find the keys that a valid pattern gives twice, which is legal but seldom meant."""

from itertools import islice
from typing import Any

from eventd.core.patterns.model import Path
from eventd.core.patterns.parse import load_json
from eventd.core.patterns.parse_values import JsonObject
from eventd.core.patterns.wording import show_path

MAX_WARNINGS = 10  # For one pattern.

_LAST_COUNTS = "only the last counts; put the alternatives in one list"
_BOTH_COUNT = "both count here, but most JSON tools keep only the last; write it once"


def pattern_warnings(text: str) -> list[str]:
    """`text` is a pattern that `parse_pattern` has accepted."""
    repeated: dict[Path, str] = {}
    _fields((), load_json(text), repeated)
    warnings = [
        f"{show_path(path)} is given more than once, and {effect}"
        for path, effect in islice(repeated.items(), MAX_WARNINGS)
    ]
    if len(repeated) > MAX_WARNINGS:
        warnings.append(f"{len(repeated) - MAX_WARNINGS:,} more keys are given more than once")
    return warnings


def _fields(path: Path, node: dict[str, Any], repeated: dict[Path, str]) -> set[Path]:
    """The paths that `node` tests. Two branches of one `$or` may test the same one."""
    fields: set[Path] = set()
    parents: set[str] = set()
    for key, value in node.pairs if isinstance(node, JsonObject) else node.items():
        here = (*path, *key.split("."))
        if key == "$or":
            added = set().union(*(_fields(path, branch, repeated) for branch in value))
        elif isinstance(value, dict):
            added = _fields(here, value, repeated)
        else:
            added = {here}
        if not fields.isdisjoint(added):
            repeated.update(dict.fromkeys(sorted(fields & added), _LAST_COUNTS))
        elif key in parents:
            repeated.setdefault(here, _BOTH_COUNT)
        parents.add(key)
        fields |= added
    return fields
