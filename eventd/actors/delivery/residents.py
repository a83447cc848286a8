"""Which endpoints have an actor now. One takes 40 KB, and an event may go to 50,000 endpoints.

So actors start a few at a time, and only so many stay idle. One that ends with work still to come
leaves a `Memory` a hundredth of its size, from which the next goes on.

A *crowd* is too many to stay. It has a line of its own, so that one customer's event does not wait
for it. Its actors end as soon as they are idle, or they would push out those that are used often.
"""

import asyncio
import heapq
from collections import OrderedDict
from typing import NamedTuple

from msgspec.structs import replace

from eventd.actors.context import Context, Timer
from eventd.actors.delivery.bounds import Tallies
from eventd.actors.messages import Wakeup
from eventd.core.delivery import TargetState
from eventd.runtime.budgets import Wake

MAX_ACTORS = 3_000
MAX_FROM_CROWD = 2_500  # Once there are so many actors, no more of a crowd start.
MAX_FAILING = 2_000  # Likewise, for those that are known to fail.
MAX_IDLE = 1_000
MAX_BEHIND = 128  # A crowd waits while it has so many actors, and so many actors wait for turns.
MAX_STARTING = 32
STARTING_S = 0.05  # From its first turn. One that is still busy then must not hold up the line.


class Memory(NamedTuple):
    state: TargetState
    tallies: Tallies


class Called(NamedTuple):
    name: str
    is_edited: bool
    is_of_crowd: bool


class Residents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._actors: set[str] = set()
        self._starting: dict[str, asyncio.TimerHandle | None] = {}
        self._idle: OrderedDict[str, Wake] = OrderedDict()  # The longest idle is first.
        self._leaving: set[str] = set()
        self._is_crowd_next = False
        self._next_look: asyncio.TimerHandle | None = None
        # Each name has whether it was edited.
        self._line: OrderedDict[str, bool] = OrderedDict()
        self._crowd: OrderedDict[str, bool] = OrderedDict()
        self._failing_line: OrderedDict[str, bool] = OrderedDict()
        self._memories: dict[str, Memory] = {}
        self._due_ms: dict[str, int] = {}
        self._alarms: list[tuple[int, str]] = []  # A heap. Those not in `_due_ms` are stale.
        self._timer = Timer(context, context.supervisor)

    def line_up(self, name: str, *, is_edited: bool = False, among: int = 1) -> None:
        """`among` is how many targets have got work together."""
        if (memory := self._memories.get(name)) and memory.state.failures:
            line = self._failing_line
        elif name not in self._line and max(among, len(self._line)) > MAX_IDLE:
            line = self._crowd
        else:
            line = self._line
            is_edited |= self._crowd.pop(name, False)
        line[name] = is_edited or line.get(name, False)

    def note_news(self, name: str) -> None:
        """A target that is down is probed sooner for a new event."""
        if (memory := self._memories.get(name)) and not memory.state.has_arrivals:
            self._memories[name] = memory._replace(state=replace(memory.state, has_arrivals=True))

    def next_in_line(self, awaiting_turns: int = 0) -> Called | None:
        """The line and the crowd take turns. Those that are failing come last."""
        if len(self._starting) >= MAX_STARTING:
            return None
        lines = [(self._line, MAX_ACTORS)]
        if min(len(self._leaving), awaiting_turns) < MAX_BEHIND:
            lines.append((self._crowd, MAX_FROM_CROWD))
        elif self._crowd and self._next_look is None:  # Those that hang will not wake it soon.
            self._next_look = asyncio.get_running_loop().call_later(STARTING_S, self._look_again)
        if self._is_crowd_next:
            lines.reverse()
        for line, most in (*lines, (self._failing_line, MAX_FAILING)):
            if line and len(self._actors) < most:
                self._is_crowd_next = line is self._line
                return Called(*line.popitem(last=False), is_of_crowd=line is self._crowd)
        return None

    def note_started(self, name: str, *, is_of_crowd: bool) -> None:
        self._actors.add(name)
        if is_of_crowd:
            self._leaving.add(name)
        self._starting[name] = None

    def note_first_turn(self, name: str) -> None:
        """Until now it counted as starting, or actors would start faster than they get turns."""
        if name in self._starting:
            loop = asyncio.get_running_loop()
            self._starting[name] = loop.call_later(STARTING_S, self._end_start, name)

    def note_busy(self, name: str) -> None:
        self._idle.pop(name, None)

    def note_idle(self, name: str, wake: Wake) -> bool:
        """Says whether the actor is to end."""
        self._end_start(name)
        if name in self._leaving:
            return True
        self._idle[name] = wake
        if len(self._idle) > MAX_IDLE:
            longest, wake_it = self._idle.popitem(last=False)
            self._leaving.add(longest)
            wake_it()
        return False

    def note_ended(self, name: str) -> None:
        self._actors.discard(name)
        self._leaving.discard(name)
        self._end_start(name)

    def remember(self, name: str, memory: Memory, due_ms: int | None) -> None:
        self._memories[name] = memory
        if due_ms is not None:
            self._due_ms[name] = due_ms
            heapq.heappush(self._alarms, (due_ms, name))
            if len(self._alarms) > 2 * len(self._due_ms) + MAX_IDLE:
                self._alarms = sorted((ms, each) for each, ms in self._due_ms.items())
            self._timer.set(self._alarms[0][0])

    def recall(self, name: str) -> Memory | None:
        """The caller sees to it that an actor looks at the backlog."""
        self._due_ms.pop(name, None)
        return self._memories.pop(name, None)

    def forget_all(self) -> None:
        """For when another node may have been delivering, or the settings may have changed."""
        self._memories.clear()

    def wake_those_due(self, *, all_of_them: bool) -> None:
        self._timer.note_fired()
        alarms, now_ms = self._alarms, self._context.clock.now_ms()
        while alarms and (all_of_them or alarms[0][0] <= now_ms):
            due_ms, name = heapq.heappop(alarms)
            if self._due_ms.get(name) == due_ms:
                del self._due_ms[name]
                self.line_up(name, is_edited=all_of_them)
        self._timer.set(alarms[0][0] if alarms else None)

    def _look_again(self) -> None:
        self._next_look = None
        self._context.supervisor.merge(Wakeup())

    def _end_start(self, name: str) -> None:
        if name in self._starting:
            if alarm := self._starting.pop(name):
                alarm.cancel()
            if self._line or self._crowd or self._failing_line:
                self._context.supervisor.merge(Wakeup())
