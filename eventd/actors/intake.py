"""The ingest actor's inbox. Its bound covers each submission until that has been answered."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import cast

from eventd.actors.messages import Submit
from eventd.core.errors import WriteRefused
from eventd.core.model import Event, Refused, Reply
from eventd.runtime.idle import IdleTracker
from eventd.runtime.mailbox import Mailbox
from eventd.runtime.stats import Stats
from eventd.store.events import Admission, Progress

MAX_BYTES = 4 * 1024**2
MAX_SUBMISSIONS = 256
SMALL_BYTES = 16 * 1024  # As many again of these may pass, so a flood shuts no light sender out.
_ENTRY_OVERHEAD_BYTES = 256


class Intake:
    def __init__(self, idle: IdleTracker, stats: Stats) -> None:
        self.inbox: Mailbox[Submit] = Mailbox(2 * MAX_SUBMISSIONS, idle)
        self._stats = stats
        self._size_bytes = self._submissions = 0
        self._calls_bytes = 0  # The part that did not come from the socket.
        self._held_back: deque[asyncio.Future[None]] = deque()

    @property
    def has_room(self) -> bool:
        return self._size_bytes < MAX_BYTES and self._submissions < MAX_SUBMISSIONS

    @property
    def has_small_room(self) -> bool:
        """For `SMALL_BYTES` from a sender that has nothing else waiting."""
        return self._size_bytes < 2 * MAX_BYTES and self._submissions < 2 * MAX_SUBMISSIONS

    def has_unanswered(self) -> bool:
        return self._submissions > 0

    async def answered(self) -> None:
        """Wait until some submission has been answered."""
        self._held_back.append(turn := asyncio.get_running_loop().create_future())
        await turn

    def submit_lines(
        self,
        sender: Hashable,
        lines: Sequence[bytes | Refused],
        answer: Callable[[list[Reply]], None],
    ) -> None:
        """`answer` is called straight after the commit, to spare the sender a turn of the loop."""
        size_bytes = sum([len(line) for line in lines if type(line) is bytes])
        replied = cast(Callable[[list[Reply] | WriteRefused], None], answer)
        self.inbox.reply(Submit(self._counted(replied, size_bytes, len(lines)), sender, lines))

    async def put(self, events: Sequence[Event]) -> list[Reply]:
        """Publish for a sender. Each event is accepted or refused by itself."""
        return await self._call(events, Admission.SENDER, None)

    async def put_whole(self, events: Sequence[Event]) -> list[Reply]:
        return await self._call(events, Admission.SENDER, None, is_whole=True)

    async def publish(
        self, events: Sequence[Event], admission: Admission, progress: Progress | None = None
    ) -> int:
        """Publish the first of eventd's own events, and say how many. Raises as the store does."""
        return len(await self._call(events, admission, progress))

    async def _call(
        self,
        events: Sequence[Event],
        admission: Admission,
        progress: Progress | None,
        *,
        is_whole: bool = False,
    ) -> list[Reply]:
        size_bytes = sum([len(event.body) for event in events])
        while not (self.has_room or self._may_pass_flood(size_bytes)):
            await self.answered()
        ended: asyncio.Future[list[Reply] | WriteRefused]
        ended = asyncio.get_running_loop().create_future()

        def answer(result: list[Reply] | WriteRefused) -> None:
            self._calls_bytes -= size_bytes
            if not ended.done():
                ended.set_result(result)

        self._calls_bytes += size_bytes
        counted = self._counted(answer, size_bytes, len(events), admission is Admission.SENDER)
        self.inbox.reply(Submit(counted, ended, (), events, admission, progress, is_whole))
        if isinstance(result := await ended, WriteRefused):
            raise result
        return result

    def _may_pass_flood(self, size_bytes: int) -> bool:
        """The socket takes any room the moment it is free, so calls have a share besides."""
        is_within_share = size_bytes <= SMALL_BYTES or self._calls_bytes < MAX_BYTES // 4
        return is_within_share and self.has_small_room

    def _counted(
        self,
        answer: Callable[[list[Reply] | WriteRefused], None],
        size_bytes: int,
        count: int,
        is_acknowledged: bool = True,
    ) -> Callable[[list[Reply] | WriteRefused], None]:
        size_bytes += _ENTRY_OVERHEAD_BYTES * count
        started_s = time.perf_counter()

        def answered(result: list[Reply] | WriteRefused) -> None:
            answer(result)
            if is_acknowledged:
                self._stats.ack_latency.observe(time.perf_counter() - started_s, count)
            self._size_bytes -= size_bytes
            self._submissions -= 1
            while self._held_back:
                if not (turn := self._held_back.popleft()).done():
                    turn.set_result(None)

        self._size_bytes += size_bytes
        self._submissions += 1
        return answered
