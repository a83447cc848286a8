"""How a pipe has fared on this node since the daemon started."""

from collections import Counter
from dataclasses import dataclass

from eventd.runtime.log import Folder
from eventd.service.pipes.results import UNTRIED, Results


@dataclass(slots=True)
class Tally:
    """Its counts are of messages."""

    delivered: int = 0
    filtered: int = 0
    failed: int = 0
    in_flight: int = 0
    last_error: str | None = None
    failing_since_ms: int | None = None

    @property
    def is_healthy(self) -> bool:
        return bool(self.delivered) and self.failing_since_ms is None

    def note(self, name: str, results: Results, now_ms: int, lines: Folder) -> None:
        failures = {seq: x.error for seq, x in results.kept.items() if x is not UNTRIED}
        delivered = len(results.ids) - len(results.kept)
        self.delivered += delivered
        self.failed += len(failures)
        if not failures:
            self.failing_since_ms = None if delivered else self.failing_since_ms
            return
        self.failing_since_ms = self.failing_since_ms or now_ms
        self.last_error = Counter(failures.values()).most_common(1)[0][0]
        if lines.has_room(1, name):
            first = results.ids[min(failures)]
            lines.line(pipe=name, messages=len(failures), first=first, error=self.last_error)
