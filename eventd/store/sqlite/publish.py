"""The step that stores a publication.

The step reads through the writer's connection, so it sees what earlier steps of the same
transaction did, and no answer depends on what is only in someone's memory.
"""

from eventd.store import screening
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
from eventd.store.storage import is_new


def publish(transaction: Transaction, publication: Publication, room: Room) -> Published:
    counters, now_ms = transaction.counts.counters, publication.batch.at_ms
    if publication.catalog_version != counters.catalog_version:
        raise CatalogChanged(counters.catalog_version)
    room.admit(transaction, publication.admission, now_ms)
    match publication.progress:
        case SchedulesFired() as fired:
            schedules.record_firings(transaction, fired)
            counters.fired += len(publication.events)
        case Forwarded(lease, deliveries):
            results = Results(now_ms=now_ms, delivered=list(deliveries))
            settle.settle(transaction, lease.target, results, room.error_length)
        case ReplayAdvanced(replay):
            resources.save(transaction, replay)
    published = Published({}, [])
    if publication.admission is Admission.SENDER:
        published = _screen(transaction, publication, room)
        counters.accepted += len(publication.events) - len(published.replies)
    events, batch, unmatched = screening.routed(publication, published)
    counters.unmatched += unmatched
    if events:
        room.count_written(batches.append(transaction, batch, events))
    if is_new(publication.admission):
        room.leave_room_to_move(transaction)
    return published


def _screen(transaction: Transaction, publication: Publication, room: Room) -> Published:
    """Store the new dedup keys, and the events that are for later."""
    counts, now_ms = transaction.counts, publication.batch.at_ms

    def first_id(key: str) -> str | None:
        row = transaction.execute(
            "SELECT event_id FROM dedup WHERE key = ? AND expires_ms > ?",
            (key, room.keys_expired_through_ms(counts, now_ms)),
        ).fetchone()
        return row[0] if row else None

    limits = room.limits.max_backlogs
    published, keys = screening.screen(publication, first_id, counts.backlog, limits)
    if keys:
        expires_ms = now_ms + room.dedup_basis_ms(counts)
        rows = [(key, event.id, expires_ms + event.key_kept_ms) for key, event in keys.items()]
        transaction.executemany("REPLACE INTO dedup VALUES (?, ?, ?)", rows)
    if published.delayed:
        delayed = [publication.events[offset] for offset in published.delayed]
        room.count_written(schedules.delay(transaction, delayed))
    return published
