"""The matcher actor: it owns the rules, finds each event's routes, and publishes batches.

Matching is done in slices, and senders take turns, so that no event or change of rules holds up
the rest. Each job is a generator, which yields wherever it may be interrupted.

A batch names the version of the rules that it met. If the store has a newer one, it refuses that
batch and all behind it; once the change arrives here, whatever is unanswered is matched again.
"""

import asyncio
from collections import deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from time import perf_counter
from typing import Any, cast

import orjson
from msgspec.structs import replace

from eventd.actors.context import Context
from eventd.actors.messages import (
    ApplyChanges,
    Committed,
    FindRoutes,
    Match,
    StageChanges,
    ToMatcher,
)
from eventd.actors.publications import Draft, Job, answer_refused, answer_stored, refuse_whole
from eventd.core.envelope import parse_body
from eventd.core.errors import WriteRefused
from eventd.core.model import TO_BUS, Accepted, Event, Refused, Route
from eventd.core.packing import BATCH_BYTES, BATCH_DELIVERIES, BatchBuilder
from eventd.core.patterns.stepped import Matching, SteppedRuleSet
from eventd.core.resources import Bus, Resource, Rule
from eventd.core.routing import RoutingTable
from eventd.core.units import shorten
from eventd.runtime.turns import SLICE_S
from eventd.store.catalog import CatalogChanged
from eventd.store.events import Admission, Published
from eventd.store.notices import GaveUp
from eventd.store.storage import RESERVED_BYTES

OWN_BATCH_BYTES = 2 * 1024**2  # Holds a whole page of schedules, forwards or replayed events.
WHOLE_BATCH_BYTES = 32 * 1024**2  # The largest body, and an envelope for each of its elements.
_COMMITTED = Committed()
_TOO_MUCH = Refused(
    "EventTooLarge", "the events and their deliveries are too much to store at once"
)

Steps = Generator[None, None, None]


class MatcherActor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._inbox = context.matcher
        self._table = RoutingTable()
        self._version = -1  # Nothing is matched until the first rules have been applied.
        self._wanted_version = 0

        self._jobs: dict[Job, None] = {}  # All that are unanswered, in order of arrival.
        self._lanes: dict[Hashable, deque[Steps]] = {}  # What is left to match, by sender.
        self._draft: Draft | None = None  # Senders' events share it.
        self._publishing: deque[tuple[Draft, asyncio.Future[Published]]] = deque()
        self._publishing_deliveries = 0
        self._slice_ends_s = 0.0

        self._indexing: deque[Iterator[None]] = deque()
        self._to_apply: ApplyChanges | None = None
        self._long_matches = 0  # Under way. The index must not change beneath them.
        self._indexing_waits = False

    async def run(self) -> None:
        with self._context.store.watch(self._inbox, GaveUp):
            await self._serve()

    async def _serve(self) -> None:
        inbox, cluster = self._inbox, self._context.store.cluster
        while True:
            if len(inbox) or not (self._indexing or self._may_match()):
                for message in await inbox.receive(busy=bool(self._jobs)):
                    self._handle(message)
            else:
                await asyncio.sleep(0)
            if self._to_apply is not None and not self._publishing:
                self._apply(self._to_apply)
            if self._version < self._wanted_version and not self._publishing:
                if cluster is not None and cluster.is_given_up:  # So the new rules cannot be read.
                    self._wanted_version = self._version
                    self._match_again()
            if self._indexing:
                self._index_for_a_slice()
            if self._lanes:
                self._match_for_a_slice()

    def _handle(self, message: ToMatcher) -> None:
        match message:
            case Committed():
                while self._publishing and self._publishing[0][1].done():
                    self._conclude(*self._publishing.popleft())
            case Match() | FindRoutes():
                job = Job(message)
                self._jobs[job] = None
                self._enqueue(job)
            case StageChanges():
                self._indexing.append(self._stage(message))
            case ApplyChanges():
                self._to_apply = message

    # Changing the rules

    def _stage(self, message: StageChanges) -> Steps:
        yield from self._table.stage(message.saved, message.deleted, message.parsed)
        message.answer.set_result(None)

    def _index_for_a_slice(self) -> None:
        self._indexing_waits = self._long_matches > 0
        ends_s = perf_counter() + SLICE_S / 2
        while self._indexing and not self._indexing_waits:
            for _ in self._indexing[0]:
                if perf_counter() > ends_s:
                    return
            self._indexing.popleft()

    def _apply(self, message: ApplyChanges) -> None:
        self._forget_counts(self._table.apply())
        self._version, self._to_apply = message.version, None
        self._indexing.append(self._table.clean())
        self._match_again()
        message.answer.set_result(None)

    def _forget_counts(self, deleted: Sequence[Resource]) -> None:
        stats = self._context.stats
        for resource in deleted:
            if isinstance(resource, Bus):
                stats.routed.pop(resource.name, None)
            elif isinstance(resource, Rule):
                stats.matched.pop(resource.key, None)

    def _match_again(self) -> None:
        for lane in self._lanes.values():
            lane[0].close()
        self._lanes.clear()
        for job in self._jobs:
            job.rewind()
            self._enqueue(job)

    # Matching

    def _enqueue(self, job: Job) -> None:
        request = job.request
        sender: Hashable = job
        if isinstance(request, FindRoutes):
            steps = self._find_routes(job, request)
        elif request.submit.is_whole:
            steps = self._route_whole(job, request)
        elif request.submit.admission is Admission.SENDER:
            steps, sender = self._route_senders(job, request), request.submit.sender
        else:
            steps = self._route_own(job, request)
        self._lanes.setdefault(sender, deque()).append(steps)

    def _may_match(self) -> bool:
        return (
            bool(self._lanes)
            and self._to_apply is None
            and self._version >= self._wanted_version
            # Wide batches are slow to store, and a light sender's would wait behind them all.
            and self._publishing_deliveries < 2 * BATCH_DELIVERIES
        )

    def _match_for_a_slice(self) -> None:
        lanes = self._lanes
        self._slice_ends_s = perf_counter() + SLICE_S
        while self._may_match() and perf_counter() < self._slice_ends_s:
            sender = next(iter(lanes))
            lane = lanes.pop(sender)
            if next(lane[0], True):
                lane.popleft()
            if lane:
                lanes[sender] = lane
            if self._draft is not None and self._draft.is_full:
                break  # Start the sync before matching more.
        if self._draft is not None:
            self._publish(self._draft)
            self._draft = None

    def _route_senders(self, job: Job, request: Match) -> Steps:
        """The one loop that runs for every sender's event, so it makes few calls.

        Even `isinstance` is a slow one here, because a Struct has a metaclass.
        """
        replies, buses = job.replies, self._table.buses
        draft = self._join_draft(job)
        for event in request.entries[len(replies) :]:
            if draft.is_full or perf_counter() > self._slice_ends_s:
                yield
                draft = self._join_draft(job)
            if type(event) is Refused:
                replies.append(event)
            elif type(fields := parse_body(event.body)) is Refused:
                replies.append(fields)
            elif (rules := buses.get(event.bus)) is None:
                replies.append(_no_bus(event.bus))
            else:
                names = rules.start_match(fields) if event.routes is None else []
                if not isinstance(names, list):
                    names = yield from self._finish_match(names, rules, fields)
                    draft = self._join_draft(job)
                draft.is_full = draft.builder.add(event, names)
                replies.append(Accepted(event.id))

    def _route_whole(self, job: Job, request: Match) -> Steps:
        """One batch is one transaction, so these events get a batch to themselves."""
        draft = Draft(self._new_builder(WHOLE_BATCH_BYTES, shares=4), is_whole=True)
        draft.join(job)
        for event in cast(list[Event], request.entries):
            # Under a stream of changes to the rules, it might otherwise never be finished.
            if perf_counter() > self._slice_ends_s and not job.was_rewound:
                yield
            fields = _TOO_MUCH if draft.is_full else parse_body(event.body)
            if isinstance(fields, Refused) or (rules := self._table.buses.get(event.bus)) is None:
                refusal = fields if isinstance(fields, Refused) else _no_bus(event.bus)
                refuse_whole(job, refusal, self._context.stats)
                del self._jobs[job]
                return
            if not isinstance(names := rules.start_match(fields), list):
                names = yield from self._finish_match(names, rules, fields)
            draft.is_full = draft.builder.add(event, names)
            job.replies.append(Accepted(event.id))
        self._publish(draft)

    def _route_own(self, job: Job, request: Match) -> Steps:
        """Nobody is there to be refused: an event whose bus has gone waits for it in the DLQ."""
        submit = request.submit
        draft = Draft(self._new_builder(OWN_BATCH_BYTES), submit.admission, submit.progress)
        draft.join(job)
        buses = self._table.buses
        for event in cast(list[Event], request.entries):
            names: list[str] | Matching = []
            if event.routes is None and (rules := buses.get(event.bus)) is not None:
                if perf_counter() > self._slice_ends_s and not job.was_rewound:
                    yield
                names = rules.start_match(fields := orjson.loads(event.body))
            elif event.routes is None:
                event = replace(event, routes=(Route(target=TO_BUS + event.bus, bus=event.bus),))
            was_long = not isinstance(names, list)
            if not isinstance(names, list):
                names = yield from self._finish_match(names, buses[event.bus], fields)
            job.replies.append(Accepted(event.id))
            if draft.builder.add(event, names):
                break
            # Under a stream of changes to the rules, a whole page might never be finished.
            if job.was_rewound and (was_long or perf_counter() > self._slice_ends_s):
                break
        if draft.progress is not None and len(job.replies) < len(request.entries):
            draft.progress = draft.progress.first(len(job.replies))
        self._publish(draft)

    def _find_routes(self, job: Job, request: FindRoutes) -> Steps:
        found, routes = job.found, self._table.routes
        for event in request.events[len(found) :]:
            names: list[str] | Matching = []
            if (rules := self._table.buses.get(event.bus)) is not None:
                names = rules.start_match(fields := orjson.loads(event.body))
            if not isinstance(names, list):
                names = yield from self._finish_match(names, self._table.buses[event.bus], fields)
            if perf_counter() > self._slice_ends_s:
                yield
            found.append([route for name in names for route in routes.get(name, ())])
        del self._jobs[job]
        request.answer.set_result(found)

    def _finish_match(self, steps: Matching, rules: SteppedRuleSet, fields: Any) -> Matching:
        """For a match that has not ended in its first step."""
        if self._indexing_waits:  # Or a stream of long matches would keep it waiting for ever.
            while self._indexing_waits:
                yield
            steps = rules.match_in_steps(fields)
        self._long_matches += 1
        try:
            return (yield from steps)
        finally:
            self._long_matches -= 1

    # Publishing

    def _join_draft(self, job: Job) -> Draft:
        if self._draft is None:
            self._draft = Draft(self._new_builder(BATCH_BYTES))
        self._draft.join(job)
        return self._draft

    def _new_builder(self, max_bytes: int, shares: int = 16) -> BatchBuilder:
        # A batch is let in whole while there is any room, so it must be small beside the limit.
        share_bytes = self._context.catalog.config.daemon.max_storage_bytes // shares
        max_deliveries = min(BATCH_DELIVERIES, share_bytes // RESERVED_BYTES)
        return BatchBuilder(self._table.routes, min(max_bytes, share_bytes), max_deliveries)

    def _publish(self, draft: Draft) -> None:
        context = self._context
        publication = draft.seal(context.catalog.resolve, context.clock.now_ms(), self._version)
        stored = self._inbox.call(context.store.publish(publication), lambda _: _COMMITTED)
        self._publishing.append((draft, stored))
        self._publishing_deliveries += draft.builder.deliveries

    def _conclude(self, draft: Draft, stored: asyncio.Future[Published]) -> None:
        self._publishing_deliveries -= draft.builder.deliveries
        try:
            published = stored.result()
        except CatalogChanged as changed:
            self._wanted_version = changed.version
            return
        except WriteRefused as refusal:
            if self._version < self._wanted_version:
                return  # Its jobs have earlier events that are to be matched again.
            answered = answer_refused(draft, refusal.with_traceback(None), self._context.stats)
        else:
            answered = answer_stored(draft, published, self._context.stats)
        for job in answered:
            del self._jobs[job]


def _no_bus(name: str) -> Refused:
    return Refused("UnknownBus", f"there is no bus {shorten(name)!r}")
