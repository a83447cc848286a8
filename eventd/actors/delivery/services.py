"""What every delivery actor is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from anyio.streams.memory import MemoryObjectSendStream

from eventd.activity import Activity
from eventd.clock import Clock, Timers
from eventd.config.targets import Target
from eventd.core.routing import RoutingTable
from eventd.mailbox import Announce
from eventd.stats import Stats
from eventd.store.batches import Batches
from eventd.store.database import Database
from eventd.store.dead_letters import Burial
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
