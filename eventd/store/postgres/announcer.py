"""Turning the journal's entries into notices for this node's watchers."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import islice

from eventd.core.batch import Batch
from eventd.store import notices
from eventd.store.arrivals import Arrivals
from eventd.store.deliveries import Shard
from eventd.store.notices import UNKNOWN_BACKLOG, Watchers
from eventd.store.postgres import bodies, journal
from eventd.store.postgres.database import Database
from eventd.store.postgres.journal import Entry

MAX_UNREAD_BATCHES = 10_000


class Announcer:
    def __init__(self, database: Database, watchers: Watchers, arrivals: Arrivals) -> None:
        self.on_handover: Callable[[Shard], None]
        self.on_roll_call: Callable[[journal.IdleQuestion | journal.IdleAnswer], None]
        self._database = database
        self._watchers = watchers
        self._tell = watchers.tell
        self._arrivals = arrivals
        self._own: dict[int, Batch] = {}  # Committed, but not yet announced to those who follow.
        self._unread: deque[int] = deque()  # Batches for them, the first of which must be fetched.
        self._has_unread = asyncio.Event()

    def note_own(self, batch: Batch, horizon: int) -> None:
        if batch.first_seq > horizon and self._watchers.has_any(notices.EventsAdded):
            self._own[batch.first_seq] = batch

    def start_afresh(self) -> None:
        self._arrivals.forget_all()
        self._own.clear()
        self._watchers.tell_all_missed()

    def announce(self, entries: list[Entry]) -> None:
        fresh: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for entry in entries:
            self._arrivals.add([((name, n), seq, items) for name, n, seq, items in entry.work])
            for target, shard, _, _ in entry.work:
                fresh[shard][target] = UNKNOWN_BACKLOG
            for step in entry.news:
                for news in step:
                    self._pass_on(news, entry.pos)
        for shard, backlogs in fresh.items():
            self._tell(notices.WorkAdded(backlogs, shard=shard))

    async def run(self) -> None:
        """Fetch other nodes' batches, for as long as anyone follows events."""
        unread = self._unread
        while True:
            await self._has_unread.wait()
            self._has_unread.clear()
            while unread:
                wanted = list(islice(unread, bodies.READ_AHEAD_BATCHES))
                found = await bodies.read(self._database, wanted)
                last_seq = found[-1].first_seq if found else wanted[-1]
                while unread and unread[0] <= last_seq:
                    unread.popleft()
                for batch in found:
                    self._tell(notices.EventsAdded(batch))

    def _pass_on(self, news: journal.AnyNews, pos: int) -> None:
        match news:
            case journal.BatchNews(offset):
                self._show(pos + offset)
            case journal.RowNews(shards, were_redriven):
                by_shard: defaultdict[int, dict[str, int]] = defaultdict(dict)
                for target, shard in shards:
                    by_shard[shard][target] = UNKNOWN_BACKLOG
                for shard, backlogs in by_shard.items():
                    self._tell(notices.WorkAdded(backlogs, True, were_redriven, shard))
            case journal.LetterNews(queue_arn):
                self._tell(notices.LettersAdded(queue_arn))
            case journal.TargetNews(target, record, try_now):
                self._tell(notices.TargetChanged(target, record, try_now))
            case journal.ScheduleNews(due_ms):
                self._tell(notices.SchedulesChanged(due_ms))
            case journal.QueueNews(queue, has_tasks):
                self._tell(notices.QueueChanged(queue, has_tasks))
            case journal.ReplayNews():
                self._tell(notices.ReplaysChanged())
            case journal.HandoverNews(target, shard):
                self.on_handover((target, shard))
            case journal.IdleQuestion() | journal.IdleAnswer():
                self.on_roll_call(news)

    def _show(self, seq: int) -> None:
        batch = self._own.pop(seq, None)
        if batch is not None and not self._unread:
            self._tell(notices.EventsAdded(batch))
        elif not self._watchers.has_any(notices.EventsAdded):
            self._unread.clear()
        elif len(self._unread) < MAX_UNREAD_BATCHES:
            self._unread.append(seq)
            self._has_unread.set()
        else:
            self._watchers.tell_missed(notices.EventsAdded)
