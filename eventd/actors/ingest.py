"""The ingest actor: the one way in. It checks envelopes, and holds senders back when it must."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from eventd.config.daemon import DaemonSettings
from eventd.core.envelope import EventReader
from eventd.core.model import Event, Reply
from eventd.core.units import format_time
from eventd.runtime.clock import Clock
from eventd.runtime.idle import Activity
from eventd.runtime.mailbox import Submission
from eventd.runtime.stats import Stats
from eventd.store.sqlite.database import StorageFull, Transaction

MAX_IN_FLIGHT_BYTES = 4 * 1024**2
MAILBOX_SUBMISSIONS = 256
_ENTRY_OVERHEAD_BYTES = 256
_VARIANT_DIGITS = bytes.maketrans(b"0123456789abcdef", b"89ab" * 4)


def random_ids(at_a_time: int = 256) -> Iterator[str]:
    """Version 4 UUIDs, made in bulk: `uuid4()` costs as much as parsing an event."""
    while True:
        text = bytearray(os.urandom(18 * at_a_time).hex(" ", 18), "ascii")
        for dash in (8, 13, 18, 23):
            text[dash::37] = b"-" * at_a_time
        text[14::37] = b"4" * at_a_time
        text[19::37] = text[19::37].translate(_VARIANT_DIGITS)
        yield from text.decode().split(" ")


class IngestActor:
    def __init__(
        self,
        settings: DaemonSettings,
        matcher: MemoryObjectSendStream[Submission],
        make_room: Callable[[], Awaitable[str | None]],
        clock: Clock,
        activity: Activity,
        stats: Stats,
    ) -> None:
        self.in_flight_bytes = 0
        self._matcher = matcher
        self._make_room = make_room
        self._clock = clock
        self._activity = activity
        self._stats = stats
        self._send, self._mailbox = anyio.create_memory_object_stream[Submission](
            MAILBOX_SUBMISSIONS
        )
        self._in_flight = 0
        self._ended = False
        self._held_back: deque[asyncio.Future[None]] = deque()
        self._second, self._time = -1, ""
        self.configure(settings)

    def configure(self, settings: DaemonSettings) -> None:
        self.reader = EventReader(settings.account, settings.region, random_ids().__next__)
        # What is in flight when storage fills still lands, so it must be small beside the limit.
        self._max_in_flight_bytes = min(MAX_IN_FLIGHT_BYTES, settings.max_storage_bytes // 16)

    @property
    def mailbox_depth(self) -> int:
        return self._mailbox.statistics().current_buffer_used

    def time_now(self) -> str:
        """The `time` of an event that arrives now."""
        second = self._clock.now_ms() // 1000
        if second != self._second:
            self._second, self._time = second, format_time(second * 1000)
        return self._time

    @property
    def has_room(self) -> bool:
        return (
            self.in_flight_bytes < self._max_in_flight_bytes
            and self._in_flight < MAILBOX_SUBMISSIONS
            and not self._ended  # The process is ending too, so senders need only be held.
        )

    async def room(self) -> None:
        """Wait one's turn to `submit`, which must follow before any other await."""
        while not self.has_room:
            turn = asyncio.get_running_loop().create_future()
            self._held_back.append(turn)
            await turn

    def submit(self, submission: Submission) -> None:
        """From here on nothing cancels it: it is answered once, after those before it."""
        # `answered` must not refer to the submission: a cycle would keep every event in memory.
        answer, internal, started_s = submission.answer, submission.internal, time.perf_counter()
        count = len(submission.lines or submission.entries)
        weight = submission.size_bytes + _ENTRY_OVERHEAD_BYTES * count

        def answered(replies: list[Reply]) -> None:
            answer(replies)
            if not internal:
                self._stats.ack_latency.observe(time.perf_counter() - started_s, len(replies))
            self.in_flight_bytes -= weight
            self._in_flight -= 1
            while self._held_back:
                if not (turn := self._held_back.popleft()).done():
                    turn.set_result(None)
            if not self._in_flight:
                self._activity.end(self)

        submission.answer = answered
        self.in_flight_bytes += weight
        self._in_flight += 1
        self._activity.begin(self)
        self._send.send_nowait(submission)

    async def put(self, events: Sequence[Event]) -> list[Reply]:
        """Publish for a sender. Each event is accepted or refused by itself."""
        return await self._call(Submission(events))

    async def publish(
        self,
        events: Sequence[Event],
        also: Callable[[Transaction], None] | None = None,
        *,
        even_if_full: bool = False,
    ) -> None:
        """See `Publish`."""
        submission = Submission(events, internal=True, even_if_full=even_if_full, also=also)
        await self._call(submission)
        if submission.refusal is not None:
            raise StorageFull(submission.refusal)

    async def flush(self) -> None:
        """Wait until everything submitted so far, here or to the store, has been answered."""
        await self._call(Submission((), internal=True, even_if_full=True))

    async def run(self) -> None:
        try:
            await self._pass_on()
        finally:
            self._ended = True

    async def _pass_on(self) -> None:
        with self._send, self._mailbox, self._matcher:
            async for submission in self._mailbox:
                if not submission.even_if_full:
                    submission.refusal = await self._make_room()
                if submission.lines:
                    submission.entries = self.reader.read_all(submission.lines, self.time_now())
                    submission.lines = ()
                self._matcher.send_nowait(submission)  # It holds as many as can be in flight.

    async def _call(self, submission: Submission) -> list[Reply]:
        replies: asyncio.Future[list[Reply]] = asyncio.get_running_loop().create_future()
        submission.answer = lambda result: None if replies.done() else replies.set_result(result)
        submission.size_bytes = sum(len(e.body) for e in submission.entries if type(e) is Event)
        await self.room()
        self.submit(submission)
        return await replies
