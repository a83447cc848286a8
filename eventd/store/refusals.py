"""What a full store has refused, so that it can tell those who wait when there is room."""

from collections.abc import Callable

import structlog

from eventd.core.errors import StorageFull
from eventd.store.events import Admission
from eventd.store.storage import is_new

log = structlog.get_logger()


class Refusals:
    def __init__(self) -> None:
        self.is_refusing_events = False
        self._refused: set[Admission] = set()

    def refuse(self, admission: Admission, reason: str) -> StorageFull:
        self._refused.add(admission)
        if is_new(admission) and not self.is_refusing_events:
            self.is_refusing_events = True
            log.error("storage is full: refusing events", reason=reason)
        return StorageFull(reason)

    def note_admitted(self, admission: Admission) -> None:
        if self.is_refusing_events and is_new(admission):
            self.is_refusing_events = False
            log.info("storage has room again: accepting events")

    def review(self, has_room: Callable[[Admission], bool]) -> bool:
        """Says whether something that was refused would now be let in."""
        if not self._refused:
            return False
        freed = set(filter(has_room, self._refused))
        self._refused -= freed
        return bool(freed)
