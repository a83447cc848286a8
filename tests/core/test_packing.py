from msgspec.structs import replace

from eventd.core.model import Event, Origin, Route
from eventd.core.packing import BatchBuilder

A, B, BY_ARN = Route(target="a"), Route(target="b"), Route(target="arn:q", arn="arn:q")
RULES = {"one": (A,), "two": (B, BY_ARN)}


def event(body=b"{}", **rest):
    return Event("id", body, **rest)


def resolve(route):
    return replace(route, target="queue") if route.arn else route


def bodies_by_target(batch):
    work, _ = batch.work()
    return {target: [d.event for d in batch.deliveries(items)] for target, items in work.items()}


def test_each_target_gets_the_events_of_its_rules_in_order():
    builder = BatchBuilder(RULES, 100, 100)
    for body, rules in [(b"0", ["two"]), (b"1", ["not in force"]), (b"2", ["one", "two"])]:
        builder.add(event(body), rules)
    batch = builder.build(resolve, 7)
    assert bodies_by_target(batch) == {"a": [b"2"], "b": [b"0", b"2"], "queue": [b"0", b"2"]}
    assert (builder.unmatched, batch.at_ms, batch.size_bytes) == ([1], 7, 3)


def test_events_with_their_own_routes_share_them_and_are_never_unmatched():
    builder = BatchBuilder(RULES, 100, 100)
    for body, routes in [(b"0", (BY_ARN,)), (b"1", ()), (b"2", (BY_ARN,))]:
        builder.add(event(body, routes=routes, origin=Origin.DIRECT), [])
    batch = builder.build(resolve, 0)
    assert bodies_by_target(batch) == {"queue": [b"0", b"2"]}
    assert (len(batch.routes), builder.unmatched, set(batch.origins)) == (1, [], {Origin.DIRECT})


def test_a_batch_fills_with_bytes():
    builder = BatchBuilder(RULES, 6, 100)
    assert [builder.add(event(), ["one"]) for _ in range(3)] == [False, False, True]


def test_a_batch_fills_with_deliveries_rather_than_matches():
    builder = BatchBuilder(RULES, 100, 4)
    assert [builder.add(event(), ["two"]) for _ in range(2)] == [False, True]
