"""Pack matched events into batches of a bounded size."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from eventd.core.batch import Batch
from eventd.core.model import Event, Route

BATCH_BYTES = 256 * 1024
BATCH_MATCHES = 8192


class NewBatch(NamedTuple):
    batch: Batch
    ids: list[str]
    work: dict[str, list[int]]
    own_policy_work: dict[str, list[int]]


def pack(
    matched: list[tuple[Event, list[str]]],
    routes_by_rule: Mapping[str, tuple[Route, ...]],
    resolve: Callable[[Route], Route],
    now_ms: int,
) -> list[NewBatch]:
    """Each event takes the routes of the rules named beside it, and any of its own.

    `resolve` gives the target that serves a route's ARN.
    """
    packed: list[NewBatch] = []
    remaining = iter(matched)
    while True:
        events: list[Event] = []
        by_rule: defaultdict[str, list[int]] = defaultdict(list)
        direct: dict[int, tuple[Route, list[int]]] = {}  # By the route's identity.
        size_bytes = matches = 0
        for offset, (event, keys) in enumerate(remaining):
            events.append(event)
            for key in keys:
                by_rule[key].append(offset)
            if event.routes:
                for route in event.routes:
                    direct.setdefault(id(route), (route, []))[1].append(offset)
                matches += len(event.routes)
            matches += len(keys)
            size_bytes += len(event.body)
            if size_bytes >= BATCH_BYTES or matches >= BATCH_MATCHES:
                break
        if not events:
            return packed

        routes, offsets = [], []
        for key, taken in by_rule.items():
            for route in routes_by_rule[key]:
                routes.append(resolve(route) if route.arn else route)
                offsets.append(taken)
        for route, taken in direct.values():
            routes.append(resolve(route))
            offsets.append(taken)
        batch = Batch(
            now_ms,
            [event.body for event in events],
            [event.bus for event in events],
            bytes([event.origin for event in events]),
            routes,
            offsets,
            size_bytes,
        )
        packed.append(NewBatch(batch, [event.id for event in events], *batch.work()))
