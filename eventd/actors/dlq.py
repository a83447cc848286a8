"""The DLQ actor: every dead letter is added, redriven or purged here.

A letter whose route names a dead-letter queue is offered to it by that queue's delivery actor.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable

from eventd.actors.context import Context
from eventd.actors.messages import AddDead, Purge, Redrive, ToDlq
from eventd.core.envelope import is_own_event
from eventd.core.errors import WriteRefused

QUIET_MS = 10 * 60_000  # A letter after this long without one is news again.


class DlqActor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unannounced: set[str] = set()  # Targets whose first letters are yet to be announced.
        self._latest_ms: OrderedDict[str, int] = OrderedDict()  # Of targets that are not quiet.

    async def run(self) -> None:
        while True:
            messages = await self._context.dlq.receive()
            # All are begun before any is awaited, so that they share a sync.
            writes = [asyncio.ensure_future(self._write(message)) for message in messages]
            for message, write in zip(messages, writes, strict=True):
                try:
                    count = await write
                except WriteRefused as refusal:
                    message.answer.set_exception(refusal)
                    continue
                if isinstance(message, AddDead):
                    self._report(message, letters_before=count)
                message.answer.set_result(count)

    def _write(self, message: ToDlq) -> Awaitable[int]:
        store, now_ms = self._context.store, self._context.clock.now_ms()
        match message:
            case AddDead(lease, failures):
                return store.add_dead(lease, failures, now_ms)
            case Redrive(letters):
                target_for = self._context.catalog.target_for
                return store.redrive(
                    letters, {x.target: target_for(x.target) for x in letters}, now_ms
                )
            case Purge(letters):
                return store.purge(letters, now_ms)

    def _report(self, added: AddDead, letters_before: int) -> None:
        target, lines = added.lease.target, self._context.stats.dead_lines
        if lines.has_room(len(added.failures), target):
            for d, attempts, _, reason, _ in added.failures:
                lines.line(
                    id=d.id, rule=d.route.rule, target=target, attempts=attempts, reason=reason
                )
        if self._note_letter(target) or not letters_before:
            self._unannounced.add(target)
        if target in self._unannounced:
            for d, _, _, reason, _ in added.failures:
                if not is_own_event(d.event):
                    self._unannounced.remove(target)
                    self._context.announce("Dead Letters", target=target, id=d.id, reason=reason)
                    break

    def _note_letter(self, target: str) -> bool:
        """Says whether it ends a quiet spell."""
        latest_ms, now_ms = self._latest_ms, self._context.clock.now_ms()
        while latest_ms and next(iter(latest_ms.values())) <= now_ms - QUIET_MS:
            latest_ms.popitem(last=False)
        was_quiet = latest_ms.pop(target, None) is None
        latest_ms[target] = now_ms
        return was_quiet
