"""Schedules as every store keeps them, and the rows that an edit or a firing comes to."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from eventd.core.model import Event
from eventd.core.resources import DELAYED_GROUP, Schedule
from eventd.core.timetable import StoredSchedule, Timing, timing_on_save
from eventd.store.catalog import OwnerDiffers, PresenceDiffers, ScheduleEdit, ScheduleKey
from eventd.store.events import Fired

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Schedule).decode


def stored(row: Sequence[Any]) -> StoredSchedule:
    """From its id, document, occurrence, due time and version."""
    return StoredSchedule(row[0], _decode(row[1]), Timing(row[2], row[3]), row[4])


def to_save(
    change: ScheduleEdit, existing: Mapping[ScheduleKey, StoredSchedule]
) -> tuple[list[tuple[Schedule, Timing]], list[StoredSchedule]]:
    """The new ones; and the others, under the id and version they have.

    Raises OwnerDiffers or PresenceDiffers.
    """
    new, updated, now_ms = [], [], change.now_ms
    for key, schedule in {(s.group, s.name): s for s in change.save}.items():
        if change.must_exist not in (None, key in existing):
            raise PresenceDiffers
        if (old := existing.get(key)) is None:
            timing = change.timings.get(key)
            new.append(
                (schedule, timing or timing_on_save(schedule, None, now_ms, random.random()))
            )
        elif old.schedule.owner != schedule.owner:
            raise OwnerDiffers(schedule)
        else:
            timing = timing_on_save(schedule, (old.schedule, old.timing), now_ms, random.random())
            updated.append(StoredSchedule(old.id, schedule, timing, old.version))
    return new, updated


def delayed(events: Sequence[Event], first_number: int) -> list[tuple[Schedule, Timing]]:
    """To keep events until their `deliver-at`. Ids may repeat, so a number joins each name."""
    return [
        (
            Schedule(
                name=f"{event.id} {number}",
                group=DELAYED_GROUP,
                expression="",
                event=event.body,
                delayed_bus=event.bus,
            ),
            Timing(event.deliver_at_ms, event.deliver_at_ms),
        )
        for number, event in enumerate(events, start=first_number)
    ]


def by_following(fired: Sequence[Fired]) -> dict[Timing | None, list[int]]:
    """Their ids, by what follows. There are few of those, for schedules that were due together."""
    ids: defaultdict[Timing | None, list[int]] = defaultdict(list)
    for each in fired:
        ids[each.following].append(each.id)
    return ids


def due_after(fired: Sequence[Fired]) -> list[tuple[int, int | None]]:
    return [(each.id, each.following.due_ms if each.following else None) for each in fired]
