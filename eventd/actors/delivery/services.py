"""What every delivery actor is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from anyio.streams.memory import MemoryObjectSendStream

from eventd.config.targets import Target
from eventd.core.routing import RoutingTable
from eventd.runtime.clock import Clock, Timers
from eventd.runtime.idle import Activity
from eventd.runtime.mailbox import Announce
from eventd.runtime.stats import Stats
from eventd.store.sqlite.batches import Batches
from eventd.store.sqlite.database import Database
from eventd.store.sqlite.dead_letters import Burial
from eventd.targets.sink import Sink


@dataclass(frozen=True, slots=True)
class Services:
    database: Database
    batches: Batches
    routing: RoutingTable
    dlq: MemoryObjectSendStream[Burial]
    open_sink: Callable[[str, Target], Sink]
    flush: Callable[[], Awaitable[None]]  # Waits for all that is on its way to the disk.
    announce: Announce
    timers: Timers
    clock: Clock
    activity: Activity
    stats: Stats
