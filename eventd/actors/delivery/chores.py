"""What is done to a backlog without sending it: order keys and max_age."""

import hashlib

from eventd.actors.delivery.health import TargetHealth
from eventd.actors.delivery.messages import Settled
from eventd.actors.delivery.result_buffer import ResultBuffer
from eventd.actors.delivery.work_buffer import PAGE_DELIVERIES, WorkBuffer
from eventd.config.targets import BY_MESSAGE_GROUP, Target
from eventd.core.delivery import expire
from eventd.core.jsonpath import JsonPath
from eventd.core.retry import expired_through_ms, expires_ms
from eventd.runtime.budgets import Claim
from eventd.store.deliveries import Oldest, Unkeyed, Want, Work
from eventd.targets.parameters import message_group

PAGE_BYTES = 1024**2


class Chores:
    """Each does one page a turn. Storing that page wakes the actor for the next."""

    def __init__(
        self, settings: Target, health: TargetHealth, work: WorkBuffer, results: ResultBuffer
    ) -> None:
        self.is_ordered = settings.order_path is not None
        self._order_by = JsonPath(settings.order_by) if settings.order_by else None
        self._is_fifo = settings.order_path == BY_MESSAGE_GROUP
        self._health = health
        self._work = work
        self._results = results
        self._has_unkeyed_rows = True
        self._is_keying = False
        self._may_be_out_of_order = self.is_ordered  # An unkeyed row may be older than a due one.
        self._oldest_ms: int | None = 0  # No age in the backlog began sooner.

    @property
    def blocks_sending(self) -> bool:
        return self._may_be_out_of_order

    @property
    def are_done(self) -> bool:
        return not (self._has_unkeyed_rows or self._is_keying)

    @property
    def watch_arrivals(self) -> bool:
        return self._oldest_ms is None

    @property
    def next_expiry_ms(self) -> int | None:
        policy, oldest_ms = self._health.policy, self._oldest_ms
        return oldest_ms and expires_ms(oldest_ms, policy.max_age_ms, policy.pauses)

    def note_arrivals(self) -> None:
        self._oldest_ms = self._oldest_ms or 0

    def note_no_rows(self) -> None:
        self._has_unkeyed_rows = self._may_be_out_of_order = False

    def note_rows(self, *, were_redriven: bool) -> None:
        self._has_unkeyed_rows = True
        self._may_be_out_of_order |= were_redriven and self.is_ordered

    def note_settled(self, settled: Settled) -> None:
        if settled.were_keyed:
            self._is_keying = False
        if settled.were_keyed or settled.retries:  # They were out when the oldest was looked for.
            self._oldest_ms = 0

    async def assign_order_keys(self, claim: Claim, *, with_fresh: bool) -> None:
        """Fresh deliveries get keys only when wanted, since they take less room as they are."""
        if self._is_keying:
            return
        has_fresh = self.is_ordered and self._work.has_fresh
        if self._has_unkeyed_rows or (has_fresh and with_fresh):
            if self._may_be_out_of_order:
                self._work.unload()  # An older, redriven event may need to go first.
            if (work := await self._take(Unkeyed(self.is_ordered), claim)) is None:
                return
            self._has_unkeyed_rows = work.has_more_rows
            if self.is_ordered:
                self._work.has_fresh = work.has_more
            for delivery in work.deliveries:
                key = self._order_by and self._order_by.select_text(delivery.event)
                key = message_group(delivery) if self._is_fifo else key
                digest = hashlib.blake2b(repr(key).encode(), digest_size=12).digest()
                delivery.order_key = digest if self.is_ordered else None
            if work.deliveries:
                self._is_keying = True
                self._results.keyed(work.deliveries)
        if self.are_done:
            self._may_be_out_of_order = False

    async def expire_waiting(self, claim: Claim, now_ms: int) -> None:
        if (expiry_ms := self.next_expiry_ms) is None or expiry_ms > now_ms:
            return
        self._work.unload()
        policy = self._health.policy
        through_ms = expired_through_ms(now_ms, policy.max_age_ms, policy.pauses)
        if (work := await self._take(Oldest(through_ms), claim)) is not None:
            self._oldest_ms = 0 if work.has_more else work.next_ms
            for delivery in work.deliveries:
                self._results.dead(expire(delivery, self._health.state, policy))

    async def _take(self, want: Want, claim: Claim) -> Work | None:
        limit = self._work.limit(claim, PAGE_DELIVERIES, PAGE_BYTES)
        return limit and await self._work.take(want, limit)
