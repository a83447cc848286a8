"""A delivery and its attempts, as answers show them."""

from collections.abc import Iterable

from eventd.client import answers
from eventd.core.model import AttemptRecord, Origin
from eventd.core.units import format_time, time_or_none
from eventd.service.history import AttemptLog, DeliveryTrace, EventTrace
from eventd.service.search import Found
from eventd.service.targets import TargetService

ORIGINS = {origin.value: origin.name.lower() for origin in Origin}
_WAITING = ("pending", "retrying")


class Describer:
    """For one answer, in which each target is looked at only once."""

    def __init__(self, targets: TargetService) -> None:
        self._targets = targets
        self._hold_ups: dict[str, str | None] = {}

    async def look_ahead(self, deliveries: Iterable[DeliveryTrace]) -> None:
        """Read together the targets that these will need."""
        waiting = {each.target for each in deliveries if each.state in _WAITING}
        if names := [name for name in waiting if name not in self._hold_ups]:
            self._hold_ups |= await self._targets.hold_ups(names)

    async def delivery(
        self, event_id: str, copy: EventTrace | Found, found: DeliveryTrace, log: AttemptLog
    ) -> answers.Delivery:
        is_waiting = found.state in _WAITING
        if is_waiting and found.target not in self._hold_ups:
            await self.look_ahead([found])
        return {
            "id": event_id,
            "rule": found.rule,
            "target": found.target,
            "state": found.state,
            "attempts": found.attempts,
            "last_error": found.last_error,
            "bus": copy.bus,
            "origin": ORIGINS[copy.origin],
            "queued_at": time_or_none(copy.accepted_ms),
            "last_attempt_at": time_or_none(
                found.last_ms or (log[max(log)].time_ms if log else None)
            ),
            "next_attempt_at": time_or_none(found.next_ms if found.attempts else None),
            "held_because": self._hold_ups[found.target] if is_waiting else None,
            "log": [describe_attempt(number, record) for number, record in log.items()],
        }


def describe_attempt(number: int, record: AttemptRecord) -> answers.Attempt:
    return {
        "attempt": number,
        "time": format_time(record.time_ms, milliseconds=True),
        "outcome": "delivered" if record.was_delivered else "failed",
        "status": record.status,
        "duration_ms": record.duration_us / 1000,
        "answer": record.answer,
    }
