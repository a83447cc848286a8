import pytest

from tests.durability.model.machine import explore


@pytest.mark.parametrize(
    "unreliable", [pytest.param(False, marks=pytest.mark.slow), True], ids=["sqlite", "unreliable"]
)
def test_the_invariants_hold_through_any_order_of_events(unreliable):
    totals = explore(examples=15, steps=35, seed_number=0, unreliable=unreliable)
    assert all(totals[kind] for kind in ("events", "dead letters", "schedule firings")), totals
