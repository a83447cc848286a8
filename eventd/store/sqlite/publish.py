"""The step that stores a publication: duplicates, backlog limits and delays are decided here.

The step reads through the writer's connection, so it sees what earlier steps of the same
transaction did, and no answer depends on what is only in someone's memory.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from eventd.core.model import Accepted, Event, Origin, Refused
from eventd.store.catalog import CatalogChanged
from eventd.store.deliveries import Results
from eventd.store.events import (
    Admission,
    Forwarded,
    Publication,
    Published,
    ReplayAdvanced,
    SchedulesFired,
)
from eventd.store.sqlite import batches, resources, schedules, settle
from eventd.store.sqlite.database import Transaction
from eventd.store.sqlite.room import Room

_COUNTED = (Origin.PUBLISHED, Origin.DELAYED)  # As unmatched, if they meet no rule.


def publish(transaction: Transaction, publication: Publication, room: Room) -> Published:
    counters = transaction.counts.counters
    events, batch, unmatched = publication.events, publication.batch, publication.unmatched
    if publication.catalog_version != counters.catalog_version:
        raise CatalogChanged(counters.catalog_version)
    room.admit(transaction, publication.admission, batch.at_ms)
    match publication.progress:
        case SchedulesFired() as fired:
            schedules.record_firings(transaction, fired)
            counters.fired += len(events)
        case Forwarded(lease, deliveries):
            results = Results(now_ms=batch.at_ms, delivered=list(deliveries))
            settle.settle(transaction, lease.target, results, room.error_length)
        case ReplayAdvanced(replay):
            resources.save(transaction, replay)
    published = Published({}, [])
    if publication.admission is Admission.SENDER:
        published = _screen(transaction, publication, room)
        counters.accepted += len(events) - len(published.replies)
    if left_out := {*published.replies, *published.delayed}:
        unmatched = [offset for offset in unmatched if offset not in left_out]
    if unmatched:
        counters.unmatched += sum([batch.origins[offset] in _COUNTED for offset in unmatched])
    if left_out:
        kept = [offset for offset in range(len(events)) if offset not in left_out]
        events, batch = [events[offset] for offset in kept], batch.only(kept)
    if events:
        room.count_written(batches.append(transaction, batch, events))
    if publication.admission in (Admission.SENDER, Admission.NEW):
        room.leave_room_to_move(transaction)
    return published


def _screen(transaction: Transaction, publication: Publication, room: Room) -> Published:
    """Find the senders' events that are not to be routed now, and remember the others' keys."""
    events, now_ms = publication.events, publication.batch.at_ms
    published, limits = Published({}, []), room.limits.max_backlogs
    limited = _limited_targets(publication, limits) if limits else {}
    added: Counter[str] | None = Counter() if limited else None
    keys: dict[str, str] = {}
    for offset, event in enumerate(events):
        key = event.dedup_key
        if key is None and event.deliver_at_ms is None and offset not in limited:
            continue
        if key is not None:
            if (first_id := keys.get(key) or _first_id(transaction, key, room, now_ms)) is not None:
                published.replies[offset] = Accepted(first_id, duplicate=True)
                continue
        if event.deliver_at_ms is not None and event.deliver_at_ms > now_ms:
            published.delayed.append(offset)
        elif added is not None and offset in limited:
            if refusal := _past_backlog(transaction, limited[offset], added, limits):
                published.replies[offset] = refusal
                continue
            added.update(limited[offset])
        if key is not None:
            keys[key] = event.id
    if keys:
        expires_ms = now_ms + room.dedup_basis_ms(transaction.counts)
        transaction.executemany(
            "REPLACE INTO dedup VALUES (?, ?, ?)", [(*pair, expires_ms) for pair in keys.items()]
        )
    if published.delayed:
        delayed: list[Event] = [events[offset] for offset in published.delayed]
        room.count_written(schedules.delay(transaction, delayed))
    return published


def _first_id(transaction: Transaction, key: str, room: Room, now_ms: int) -> str | None:
    row = transaction.execute(
        "SELECT event_id FROM dedup WHERE key = ? AND expires_ms > ?",
        (key, room.keys_expired_through_ms(transaction.counts, now_ms)),
    ).fetchone()
    return row[0] if row else None


def _limited_targets(publication: Publication, limits: Mapping[str, int]) -> dict[int, list[str]]:
    """By offset."""
    limited: defaultdict[int, list[str]] = defaultdict(list)
    for route, offsets in zip(publication.batch.routes, publication.batch.offsets, strict=True):
        if route.target in limits:
            for offset in offsets:
                limited[offset].append(route.target)
    return limited


def _past_backlog(
    transaction: Transaction, targets: list[str], added: Counter[str], limits: Mapping[str, int]
) -> Refused | None:
    for target in targets:
        waiting = transaction.counts.backlog(target) + added[target]
        if waiting >= limits[target]:
            message = f"target {target} has {waiting:,} events waiting, which is its max_backlog"
            return Refused("StorageFull", message)
    return None
