from tests.durability.model.machine import explore


def test_the_invariants_hold_through_any_order_of_events():
    totals = explore(examples=15, steps=35, seed_number=0)
    assert all(totals[kind] for kind in ("events", "dead letters", "schedule firings")), totals
