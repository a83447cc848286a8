"""Random work, with leases revoked at random, checked against a dictionary of where each stands."""

import random

import pytest
from msgspec.structs import replace

from eventd.store.deliveries import (
    DueRows,
    Excess,
    Lane,
    LeaseLost,
    PageLimit,
    Rekey,
    Results,
    Unkeyed,
)
from tests.store.support import (
    ALL,
    DAY,
    MIB,
    NOTHING,
    NOW,
    OWN_POLICY,
    event,
    failure,
    letter_ids,
    retry,
)
from tests.store.unreliable import UnreliableStore


class History:
    """One ordered target. An id is its order key and then a number that rises."""

    def __init__(self, bench, seed):
        self.bench, self.random = bench, random.Random(seed)
        self.states, self.bodies = {}, {}
        self.lease = None

    def having(self, state):
        return sorted(name for name in self.states if self.states[name] == state)

    async def open(self):
        await self.bench.reopen()
        self.store = UnreliableStore(self.bench.store, self.random.random(), revoke_chance=0.05)
        self.lease = await self.store.lease("t")

    async def attempt(self, action):
        try:
            await action()
        except LeaseLost:
            self.lease = await self.store.lease("t")

    async def take(self, want, limit=ALL):
        work = await self.store.take(self.lease, want, NOTHING, limit)
        assert all(delivery.event == self.bodies[delivery.id] for delivery in work.deliveries)
        return work.deliveries

    async def settle(self, **results):
        await self.store.settle(self.lease, Results(now_ms=NOW, is_urgent=True, **results))

    async def publish(self):
        numbers = range(len(self.states), len(self.states) + self.random.randint(1, 6))
        events = [event(f"{self.random.choice('abcde')}{number:04}") for number in numbers]
        await self.bench.publish(*events, to=[self.random.choice(["t", "t", OWN_POLICY])])
        self.states |= {each.id: "waiting" for each in events}
        self.bodies |= {each.id: each.body for each in events}

    async def deliver(self):
        limit = PageLimit(self.random.randint(2, 20), MIB)
        while page := await self.take(Unkeyed(with_fresh=True), limit):
            await self.settle(keyed=[replace(d, order_key=d.id[0].encode()) for d in page])
        due = [d for lane in Lane for d in await self.take(DueRows(lane, NOW + DAY))]
        earliest = {name[0]: name for name in reversed(self.having("waiting"))}
        assert sorted(delivery.id for delivery in due) == sorted(earliest.values())
        delivered, failed, dead = fates = [], [], []
        for delivery in due:
            self.random.choice(fates).append(delivery)
        await self.settle(delivered=delivered, retries=[retry(each) for each in failed])
        self.states |= {delivery.id: "delivered" for delivery in delivered}
        await self.store.add_dead(self.lease, [failure(each) for each in dead], NOW)
        self.states |= {delivery.id: "dead" for delivery in dead}

    async def drop(self):
        excess = await self.take(Excess(keep=12))
        await self.settle(dropped=excess)
        self.states |= {delivery.id: "dropped" for delivery in excess}

    async def sort_letters(self):
        letters = await self.bench.letters()
        assert sorted(letter_ids(letters)) == self.having("dead")
        self.random.shuffle(letters)
        await self.store.redrive(letters[:3], {}, NOW)
        await self.store.purge(letters[3:4], NOW)
        self.states |= dict.fromkeys(letter_ids(letters[:3]), "waiting")
        self.states |= dict.fromkeys(letter_ids(letters[3:4]), "purged")

    async def rekey(self):
        await self.store.update_target("t", Rekey("$.id"))

    async def prune(self):
        await self.bench.prune(NOW + 9 * DAY)


@pytest.mark.parametrize("seed", range(2))
async def test_each_delivery_is_always_in_one_state_and_in_its_key_s_order(bench, seed):
    history = History(bench, seed)
    actions = [history.publish, history.deliver] * 3 + [history.drop, history.sort_letters]
    actions += [history.rekey, history.prune]
    for _ in range(3):
        await history.open()
        for _ in range(30):
            await history.attempt(history.random.choice(actions))
            counts = await bench.counts()
            assert [counts.backlog, counts.delivered, counts.dead, counts.dropped] == [
                len(history.having(state)) for state in ("waiting", "delivered", "dead", "dropped")
            ]
