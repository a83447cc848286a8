"""Has the store give up what has expired, and warns when nothing is left to give up."""

import structlog

from eventd.actors.context import Context, Timer
from eventd.actors.messages import TimerFired, Wakeup
from eventd.store.notices import PruneDue, Rebalanced
from eventd.store.storage import Expired

SHORTEST_REST_MS = 1_000
REARM_SHARE = 0.8  # Of max_storage. Use must fall below it before the warning is given again.

log = structlog.get_logger()


class Retention:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._timer = Timer(context, context.retention)
        self._has_warned = False

    async def run(self) -> None:
        context, inbox = self._context, self._context.retention
        with context.store.watch(inbox, PruneDue, Rebalanced):
            inbox.merge(Wakeup())
            while True:
                if TimerFired() in await inbox.receive():
                    self._timer.note_fired()
                if not context.is_leader:
                    continue
                while (pruned := await context.store.prune(self._expired())).has_more:
                    pass
                await self._warn_if_tight()
                soonest_ms = context.clock.now_ms() + SHORTEST_REST_MS
                self._timer.set(pruned.next_ms and max(pruned.next_ms, soonest_ms))

    def _expired(self) -> Expired:
        archives = self._context.catalog.archives.values()
        retentions_ms = {a.name: a.retention_ms for a in archives if a.retention_ms is not None}
        return Expired(self._context.clock.now_ms(), retentions_ms)

    async def _warn_if_tight(self) -> None:
        usage = await self._context.store.usage()
        if usage.is_tight and not (usage.history_bytes or self._has_warned):
            self._has_warned = True
            sizes = {"used_bytes": usage.used_bytes, "max_bytes": usage.max_bytes}
            if usage.disk_free_bytes is not None:
                sizes["disk_free_bytes"] = usage.disk_free_bytes
            log.warning("storage is nearly full, and all history has been given up", **sizes)
            self._context.announce("Storage Nearly Full", **sizes)
        elif not usage.is_tight and usage.used_bytes < usage.max_bytes * REARM_SHARE:
            self._has_warned = False
