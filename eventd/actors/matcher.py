"""The matcher actor: finds each event's routes, commits batches, and then tells everyone."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import anyio
import msgspec
import orjson
from anyio.streams.memory import MemoryObjectReceiveStream

from eventd.config.daemon import DaemonSettings
from eventd.core.envelope import parse_body
from eventd.core.model import TO_BUS, Accepted, Event, Origin, Refused, Reply, Route
from eventd.core.packing import BATCH_BYTES, NewBatch, pack
from eventd.core.routing import RoutingTable
from eventd.core.units import format_time, shorten
from eventd.runtime.clock import Clock
from eventd.runtime.mailbox import Submission
from eventd.runtime.stats import Stats
from eventd.store.sqlite import batches, schedules
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database, Transaction

MAX_SUBMISSIONS = 64  # In one commit.
_COUNTED = (Origin.PUBLISHED, Origin.DELAYED)


@dataclass(slots=True)
class _Commit:
    """What one or more submissions come to."""

    now_ms: int
    matched: list[tuple[Event, list[str]]] = field(default_factory=list)  # With its rules.
    size_bytes: int = 0
    batches: list[NewBatch] = field(default_factory=list)
    answers: list[tuple[Submission, list[Reply]]] = field(default_factory=list)
    delayed: list[Event] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)
    reserved: Counter[str] = field(default_factory=Counter)  # Of targets with a max_backlog.
    accepted: int = 0
    unmatched: int = 0


class MatcherActor:
    """It never awaits within a commit's events, so they all meet one version of the rules."""

    def __init__(
        self,
        settings: DaemonSettings,
        mailbox: MemoryObjectReceiveStream[Submission],
        routing: RoutingTable,
        target_for: Callable[[str], str],
        database: Database,
        stored: Batches,
        clock: Clock,
        stats: Stats,
    ) -> None:
        self.settings = settings
        self.backlog_limits: dict[str, int] = {}  # Of targets that refuse events when full.
        self.listeners: list[Callable[[NewBatch], None]] = []  # They must not wait.
        self.on_delayed: Callable[[], None] = lambda: None
        self._mailbox = mailbox
        self._routing = routing
        self._target_for = target_for
        self._database = database
        self._stored = stored
        self._clock = clock
        self._stats = stats
        self._uncommitted_keys: dict[str, str] = {}
        self._reserved: Counter[str] = Counter()

    @property
    def mailbox_depth(self) -> int:
        return self._mailbox.statistics().current_buffer_used

    async def run(self) -> None:
        with self._mailbox:
            async for first in self._mailbox:
                commit = _Commit(self._clock.now_ms())
                self._add(commit, first)
                try:
                    while commit.size_bytes < BATCH_BYTES and len(commit.answers) < MAX_SUBMISSIONS:
                        self._add(commit, self._mailbox.receive_nowait())
                except (anyio.WouldBlock, anyio.EndOfStream):
                    pass
                self._submit(commit)
                if commit.size_bytes > BATCH_BYTES // 4:
                    await asyncio.sleep(0)  # Start the sync before matching more.

    def _add(self, commit: _Commit, submission: Submission) -> None:
        entries = submission.entries
        replies: list[Reply]
        if submission.refusal is not None:
            replies = _without_room(entries, submission.refusal)
        elif submission.internal:
            replies = [self._route_own(commit, cast(Event, event)) for event in entries]
        else:
            replies = self._route_published(commit, entries)
        commit.answers.append((submission, replies))
        commit.size_bytes += submission.size_bytes

    def _route_published(self, commit: _Commit, entries: Sequence[Event | Refused]) -> list[Reply]:
        """The one loop that runs for every sender's event, so it makes few calls.

        Even `isinstance` is a slow one here, because a Struct has a metaclass.
        """
        replies: list[Reply] = []
        buses, limited = self._routing.buses, bool(self.backlog_limits)
        for event in entries:
            if type(event) is Refused:
                replies.append(event)
                continue
            fields = parse_body(event.body)
            if type(fields) is Refused:
                replies.append(fields)
                continue
            if event.bus not in buses:
                replies.append(Refused("UnknownBus", f"there is no bus {shorten(event.bus)!r}"))
                continue
            keys = buses[event.bus].match(fields)
            if limited or event.dedup_key is not None or event.deliver_at_ms is not None:
                if (reply := self._admit(commit, event, keys)) is not None:
                    replies.append(reply)
                    continue
            commit.accepted += 1
            if not keys:
                commit.unmatched += 1
            commit.matched.append((event, keys))
            replies.append(Accepted(event.id))
        return replies

    def _route_own(self, commit: _Commit, event: Event) -> Reply:
        """Nobody is there to be refused: one whose bus has gone waits for it in the DLQ."""
        keys: list[str] = []
        if event.routes is None and event.bus in self._routing.buses:
            keys = self._routing.buses[event.bus].match(orjson.loads(event.body))
            commit.unmatched += not keys and event.origin in _COUNTED
        elif event.routes is None:
            to_dlq = Route(target=TO_BUS + event.bus, bus=event.bus)
            event = msgspec.structs.replace(event, routes=(to_dlq,))
        commit.matched.append((event, keys))
        return Accepted(event.id)

    def _admit(self, commit: _Commit, event: Event, keys: list[str]) -> Reply | None:
        """The reply to a sender's event, if it is not to be routed now."""
        key, now_ms = event.dedup_key, commit.now_ms
        if key is not None:
            first_id = self._uncommitted_keys.get(key) or self._stored.first_id_for(key, now_ms)
            if first_id is not None:
                return Accepted(first_id, duplicate=True)
        delayed = event.deliver_at_ms is not None and event.deliver_at_ms > now_ms
        if self.backlog_limits and not delayed and (refusal := self._reserve(commit, keys)):
            return refusal
        if key is not None:
            self._uncommitted_keys[key] = commit.keys[key] = event.id
        if not delayed:
            return None
        commit.delayed.append(event)
        commit.accepted += 1
        return Accepted(event.id)

    def _reserve(self, commit: _Commit, keys: list[str]) -> Refused | None:
        targets = [self._resolved(r).target for key in keys for r in self._routing.routes[key]]
        limited = [target for target in targets if target in self.backlog_limits]
        for target in limited:
            waiting = self._database.tally.targets[target].backlog + self._reserved[target]
            if waiting >= self.backlog_limits[target]:
                message = (
                    f"target {target} has {waiting:,} events waiting, which is its max_backlog"
                )
                return Refused("StorageFull", message)
        self._reserved.update(limited)
        commit.reserved.update(limited)
        return None

    def _resolved(self, route: Route) -> Route:
        if route.arn and (target := self._target_for(route.arn)) != route.target:
            return msgspec.structs.replace(route, target=target)
        return route

    def _submit(self, commit: _Commit) -> None:
        commit.batches = pack(commit.matched, self._routing.routes, self._resolved, commit.now_ms)
        self._database.submit(
            lambda transaction: self._write(transaction, commit),
            lambda _: self._committed(commit),
            lambda: self._refused(commit),
        )

    def _write(self, transaction: Transaction, commit: _Commit) -> None:
        self._release(commit)
        for new in commit.batches:
            batches.append(transaction, new)
        for event in commit.delayed:
            schedules.delay(transaction, event.id, event.body, event.bus, event.deliver_at_ms or 0)
        if commit.keys:
            expires_ms = commit.now_ms + self.settings.dedup_window_ms
            batches.remember_keys(transaction, commit.keys, expires_ms)
        transaction.tally.counters.accepted += commit.accepted
        transaction.tally.counters.unmatched += commit.unmatched
        for submission, _ in commit.answers:
            if submission.also is not None and submission.refusal is None:
                submission.also(transaction)

    def _release(self, commit: _Commit) -> None:
        if commit.reserved:
            self._reserved -= commit.reserved
            commit.reserved.clear()

    def _committed(self, commit: _Commit) -> None:
        for new in commit.batches:
            for listener in self.listeners:
                listener(new)
        if commit.delayed:
            self.on_delayed()
        self._answer(commit)
        self._log(commit)

    def _refused(self, commit: _Commit) -> None:
        self._release(commit)
        for submission, replies in commit.answers:
            submission.refusal = "the disk is full"
            replies[:] = _without_room(replies, submission.refusal)
        self._answer(commit)

    def _answer(self, commit: _Commit) -> None:
        for key in commit.keys:
            del self._uncommitted_keys[key]
        for submission, replies in commit.answers:
            submission.answer(replies)
            if not submission.internal and Refused in map(type, replies):
                for reply in replies:
                    if isinstance(reply, Refused):
                        self._stats.count_refusal(reply.error, reply.message)

    def _log(self, commit: _Commit) -> None:
        lines = self._stats.accepted_lines
        for batch, ids, _, _ in commit.batches:
            if lines.has_room(len(ids), "events"):
                matched = batch.routes_by_offset()
                for event_id, bus, routes in zip(ids, batch.buses, matched, strict=True):
                    rules = list(dict.fromkeys(route.rule for route in routes))
                    lines.line(id=event_id, bus=bus, rules=rules[:100])
        if commit.delayed and lines.has_room(len(commit.delayed), "delayed events"):
            for event in commit.delayed:
                at = format_time(event.deliver_at_ms or 0)
                lines.line(id=event.id, bus=event.bus, deliver_at=at)


def _without_room(entries: Sequence[Event | Reply], why: str) -> list[Reply]:
    """What is wrong with an event matters more to its sender than that it would not have fitted."""
    full = Refused("StorageFull", why)
    return [entry if isinstance(entry, Refused) else full for entry in entries]
