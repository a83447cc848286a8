"""Targets inside eventd. Each settles its deliveries in the very transaction that stores them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

from eventd.actors.context import Context
from eventd.actors.delivery.forwards import forward
from eventd.actors.delivery.queue_calls import QueueCallSink
from eventd.actors.delivery.scheduled_entries import put_entries
from eventd.actors.delivery.to_queues import QueueSink
from eventd.config.catalog import PutEventsTarget
from eventd.config.targets import (
    ArchiveTarget,
    BusTarget,
    MissingTarget,
    QueueCallTarget,
    QueueTarget,
    Target,
)
from eventd.core.errors import StorageFull
from eventd.core.model import DELIVERED, NO_ROOM, Delivery, Event, Outcome, Verdict
from eventd.store.deliveries import Lease, Results
from eventd.store.events import Admission, Forwarded
from eventd.targets.sink import Sink


def sink_for(
    context: Context, lease: Lease, settings: Target, open_sink: Callable[[str, Target], Sink]
) -> Sink:
    match settings:
        case PutEventsTarget():
            return BusSink(context, lease, partial(put_entries, context))
        case BusTarget(bus=bus):
            return BusSink(context, lease, partial(forward, context, bus))
        case ArchiveTarget(archive=archive):
            return ArchiveSink(context, lease, archive)
        case QueueTarget():
            return QueueSink(context, lease, settings)
        case QueueCallTarget(other=other):
            outside = None if other is None else open_sink(lease.target, other)
            return QueueCallSink(context, lease, settings, outside)
        case MissingTarget(reason=reason):
            return MissingSink(reason)
    return open_sink(lease.target, settings)


class _Published(Forwarded, frozen=True):
    """A delivery may come to any number of events, and is settled with the last of them."""

    ends: Sequence[int]  # How many events there are up to and including each delivery's.

    def first(self, events: int) -> Forwarded:
        return Forwarded(self.lease, self.deliveries[: bisect_right(self.ends, events)])


class BusSink(Sink):
    batch_count = 500
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False  # The forward would be stored all the same.

    def __init__(
        self,
        context: Context,
        lease: Lease,
        events_for: Callable[[Delivery], list[Event] | Outcome],
    ) -> None:
        self._context = context
        self._lease = lease
        self._events_for = events_for

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        results = list(map(self._events_for, deliveries))
        outcomes = [DELIVERED if isinstance(result, list) else result for result in results]
        unsent = {place: each for place, each in enumerate(results) if isinstance(each, list)}
        events = [event for each in unsent.values() for event in each]
        places, ends = list(unsent), list(accumulate(map(len, unsent.values())))
        try:
            while events:
                progress = _Published(self._lease, [deliveries[place] for place in places], ends)
                stored = await self._context.ingest.publish(events, Admission.MOVE, progress)
                settled = bisect_right(ends, stored)
                events, places = events[stored:], places[settled:]
                ends = [end - stored for end in ends[settled:]]
        except StorageFull as error:
            for place in places:
                outcomes[place] = _without_room(error)
        return outcomes


class ArchiveSink(Sink):
    batch_count = 250
    batch_bytes = 256 * 1024
    descriptors = 0
    may_be_cut_short = False

    def __init__(self, context: Context, lease: Lease, archive: str) -> None:
        self._context = context
        self._lease = lease
        self._archive = archive

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        now_ms = self._context.clock.now_ms()
        results = Results(
            now_ms=now_ms, is_urgent=True, delivered=list(deliveries), archive=self._archive
        )
        try:
            await self._context.store.settle(self._lease, results)
        except StorageFull as error:
            return [_without_room(error)] * len(deliveries)
        return [DELIVERED] * len(deliveries)


class MissingSink(Sink):
    batch_count = 500
    descriptors = 0

    def __init__(self, reason: str) -> None:
        self._outcome = Outcome(Verdict.REFUSED, reason, "NO_RESOURCE")

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        return [self._outcome] * len(deliveries)


def _without_room(error: StorageFull) -> Outcome:
    return Outcome(Verdict.POSTPONED, str(error), NO_ROOM)
