"""What every actor, job and service is given: the store, what is shared, and the inboxes."""

from dataclasses import dataclass
from typing import Any

from eventd.actors.intake import Intake
from eventd.actors.messages import (
    Announce,
    SetTimer,
    ToDlq,
    ToMatcher,
    ToRetention,
    ToSupervisor,
    ToTick,
)
from eventd.config.catalog import Catalog
from eventd.runtime.clock import Clock
from eventd.runtime.envelopes import Envelopes
from eventd.runtime.idle import IdleTracker
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.stats import Stats
from eventd.store.interface import Store

MATCHER_MESSAGES = 1024  # More than the intake lets in, so ingest never waits.
SUPERVISOR_NOTICES = 1024
DLQ_MESSAGES = 64
TICK_NOTICES = 1024
ANNOUNCEMENTS = 10_000  # Past it they are dropped; each has had its log line.


@dataclass(frozen=True, slots=True)
class Context:
    store: Store
    catalog: Catalog
    clock: Clock
    envelopes: Envelopes
    idle: IdleTracker
    stats: Stats

    ingest: Intake
    matcher: Mailbox[ToMatcher]
    supervisor: Mailbox[ToSupervisor]
    dlq: Mailbox[ToDlq]
    tick: Mailbox[ToTick]
    announcements: Mailbox[Announce]
    retention: Mailbox[ToRetention]
    queue_retention: Mailbox[Any]
    pipes: Mailbox[Any]

    @classmethod
    def around(cls, store: Store, catalog: Catalog, clock: Clock) -> "Context":
        idle, stats = IdleTracker(), Stats()
        return cls(
            store,
            catalog,
            clock,
            Envelopes(catalog, clock),
            idle,
            stats,
            ingest=Intake(idle, stats),
            matcher=Mailbox(MATCHER_MESSAGES, idle),
            supervisor=Mailbox(SUPERVISOR_NOTICES, idle),
            dlq=Mailbox(DLQ_MESSAGES, idle),
            tick=Mailbox(TICK_NOTICES, idle),
            announcements=Mailbox(ANNOUNCEMENTS, idle),
            retention=Mailbox(1, idle),
            queue_retention=Mailbox(1, idle),
            pipes=Mailbox(1, idle),
        )

    @property
    def is_leader(self) -> bool:
        """Whether schedules, replays and pruning are this node's job."""
        return self.store.cluster is None or self.store.cluster.is_leader

    def announce(self, detail_type: str, **detail: Any) -> None:
        self.announcements.offer(Announce(detail_type, detail))


class Timer:
    """An inbox's timer in the tick actor's wheel."""

    def __init__(self, context: Context, inbox: Mailbox[Any]) -> None:
        self._tick = context.tick
        self._inbox = inbox
        self._due_ms: int | None = None

    def set(self, due_ms: int | None) -> None:
        if due_ms != self._due_ms:
            self._due_ms = due_ms
            self._tick.merge(SetTimer(self._inbox, due_ms), key=self)

    def note_fired(self) -> None:
        # It may have been set again meanwhile, so the next `set` must get through whatever it is.
        self._due_ms = -1
