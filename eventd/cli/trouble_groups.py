"""What is wrong with more targets than a screen can name."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from eventd.cli.output import counted
from eventd.core.units import shorten

MAX_GROUPS = 10
_NAMED = 3


def grouped(troubled: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """A heading and words for those with one state and error, the most numerous first."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name, facts in troubled.items():
        groups[_cause(facts)].append(name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    shown, rest = ranked[:MAX_GROUPS], ranked[MAX_GROUPS:]
    if rest:
        shown.append((counted(len(rest), "other cause"), [x for _, names in rest for x in names]))
    for cause, names in shown:
        heading = ", ".join(names[:_NAMED])
        if len(names) > _NAMED:
            heading += f" and {len(names) - _NAMED:,} more"
        words = f"{cause}, {sum([troubled[name]['backlog'] for name in names]):,} waiting"
        if dead := sum([troubled[name]["dead"] for name in names]):
            words += f", {counted(dead, 'dead letter')} (see `eventd dlq list`)"
        yield heading, words


def _cause(facts: dict[str, Any]) -> str:
    state: str = facts["state"]
    if state in ("ok", "paused", "disabled") or not facts["last_error"]:
        return state
    return f"{state} ({shorten(facts['last_error'], 200)})"
