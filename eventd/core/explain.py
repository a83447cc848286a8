"""Why each rule does or does not match an event, and what its targets would get."""

from functools import lru_cache
from typing import Any

import orjson

from eventd.core.errors import NotFound
from eventd.core.model import Route
from eventd.core.patterns import first_miss, parse_pattern, pattern_warnings
from eventd.core.payload import render_payload
from eventd.core.resources import Rule
from eventd.core.transform import RenderError

_parsed = lru_cache(maxsize=1024)(parse_pattern)  # A file of events meets the same rules each time.
_warnings = lru_cache(maxsize=1024)(pattern_warnings)


class Explanation:
    """Built a rule at a time, so that the daemon can do other work in between."""

    def __init__(self, body: bytes, bus: str, at_ms: int) -> None:
        self.matched: list[dict[str, Any]] = []
        self.missed: list[dict[str, Any]] = []
        self.warnings: list[dict[str, Any]] = []
        self._body = body
        self._fields = orjson.loads(body)
        self._bus = bus
        self._at_ms = at_ms

    def add(self, rule: Rule) -> None:
        if rule.pattern is None:
            return
        if rule.bus == self._bus:
            self.warnings += [{"rule": rule.name, "warning": x} for x in _warnings(rule.pattern)]
        if rule.bus != self._bus:
            self._miss(
                rule, "bus", f"the rule is on the bus {rule.bus}; the event is on {self._bus}"
            )
        elif miss := first_miss(_parsed(rule.pattern), self._fields):
            self._miss(rule, miss.path, miss.reason)
        elif not rule.enabled:
            self._miss(rule, None, "the pattern matches, but the rule is disabled")
        elif rule.routes:
            self.matched += [self._delivery(route) for route in rule.routes]
        else:
            self.matched.append({"rule": rule.name, "target": None, "payload": None})

    def as_json(self, only_rule: str | None = None) -> dict[str, Any]:
        """Raises NotFound if it was to be about one rule, and that has not been added."""
        if only_rule is not None and not (self.matched or self.missed):
            raise NotFound(f"there is no rule {only_rule!r} with a pattern")
        answer = {"id": self._fields["id"], "matched": self.matched, "missed": self.missed}
        return answer | ({"warnings": self.warnings} if self.warnings else {})

    def _miss(self, rule: Rule, path: str | None, reason: str) -> None:
        self.missed.append({"rule": rule.name, "path": path, "reason": reason})

    def _delivery(self, route: Route) -> dict[str, Any]:
        entry = {"rule": route.rule, "target": route.target}
        try:
            return entry | {"payload": render_payload(route, self._body, self._at_ms).decode()}
        except RenderError as error:
            return entry | {"payload": None, "error": str(error)}
