"""The wrapper really does misbehave. The rest of this folder shows that it keeps the rules."""

from inspect import getmembers, isfunction

import pytest

from eventd.store.deliveries import Fresh, LeaseLost, Results
from eventd.store.interface import Store
from eventd.store.notices import WorkAdded
from eventd.store.sqlite.store import SqliteStore
from tests.store.support import ALL, NOTHING, Bench, ids
from tests.store.unreliable import UnreliableStore


@pytest.fixture
async def bench(tmp_path):
    async with Bench(tmp_path, lambda *place: UnreliableStore(SqliteStore(*place), 1)) as opened:
        yield opened


def test_it_has_every_operation():
    assert [
        name for name, _ in getmembers(Store, isfunction) if not hasattr(UnreliableStore, name)
    ] == []


async def test_it_drops_notices_and_then_says_so(bench):
    with bench.watch(WorkAdded) as inbox:
        for number in range(100):
            bench.publish(f"e{number}")
        await bench.quiet()
    assert 0 < len(inbox.notices) == 100 - bench.store.dropped < 100
    assert inbox.has_missed


@pytest.mark.parametrize("by_chance", [False, True])
async def test_a_revoked_lease_fails_from_then_on_and_a_new_one_is_granted(bench, by_chance):
    store = bench.store
    await bench.publish("a", "b")
    old, (a, b) = await bench.lease(), await bench.fresh()
    in_time = store.settle(old, Results(delivered=[a]))
    if by_chance:
        store.revoke_chance = 1.0
    else:
        store.revoke("t")
    with pytest.raises(LeaseLost):
        await store.settle(old, Results(delivered=[b]))
    await in_time
    store.revoke_chance = 0.0
    assert ids((await store.take(await store.lease("t"), Fresh(), NOTHING, ALL)).deliveries) == [
        "b"
    ]
    assert store.revoked == 1
