"""Schedules on disk. The index on the due time is the timing wheel's outermost level."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from eventd.core.model import Event
from eventd.core.resources import DELAYED_GROUP, INTERNAL_GROUPS, Schedule
from eventd.core.timetable import ScheduleFilter, StoredSchedule, Timing, timing_on_save
from eventd.store import catalog
from eventd.store.catalog import AFTER_ALL_NAMES, Due, OwnerDiffers, ScheduleEdit
from eventd.store.events import ScheduleChanged, SchedulesFired
from eventd.store.notices import SchedulesChanged
from eventd.store.sqlite.database import Database, Transaction

_COLUMNS = "id, document, occurrence_ms, due_ms, version"
_BY_NAME = "WHERE group_name = ? AND name = ?"
_IN_LIST = "WHERE id IN (SELECT value FROM json_each(?))"
_END_OF_TIME_MS = 2**62
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Schedule).decode


def edit(transaction: Transaction, change: ScheduleEdit) -> int:
    """Returns the bytes written."""
    new, updates, due = [], [], []
    saved = {(s.group, s.name): s for s in change.save}
    existing = _named(transaction, saved)
    for key, schedule in saved.items():
        if (stored := existing.get(key)) is None:
            timing = change.timings.get(key) or timing_on_save(
                schedule, None, change.now_ms, random.random()
            )
            new.append((schedule, timing))
            continue
        number, old, timing = stored.id, stored.schedule, stored.timing
        if old.owner != schedule.owner:
            raise OwnerDiffers(schedule)
        timing = timing_on_save(schedule, (old, timing), change.now_ms, random.random())
        updates.append((_encode(schedule), *timing, number))
        due.append((number, timing.due_ms))
    transaction.executemany(
        "UPDATE schedule SET document = ?, occurrence_ms = ?, due_ms = ?, version = version + 1 "
        "WHERE id = ?",
        updates,
    )
    size_bytes = _insert(transaction, new) + sum(len(update[0]) for update in updates)
    for key in change.delete:
        for (number,) in transaction.execute(f"SELECT id FROM schedule {_BY_NAME}", key).fetchall():
            transaction.execute("DELETE FROM schedule WHERE id = ?", (number,))
            due.append((number, None))
    if change.hold_file is not None:
        due += _hold_those_from_file(transaction, change.hold_file)
    if due:
        transaction.notices.append(SchedulesChanged(due))
    return size_bytes


def delay(transaction: Transaction, events: Sequence[Event]) -> int:
    """Keep events until their `deliver-at`. Ids may repeat, so a number joins each name."""
    counters, delayed = transaction.counts.counters, []
    for seq, event in enumerate(events, start=counters.next_seq):
        schedule = Schedule(
            name=f"{event.id} {seq}",
            group=DELAYED_GROUP,
            expression="",
            event=event.body,
            delayed_bus=event.bus,
        )
        delayed.append((schedule, Timing(event.deliver_at_ms, event.deliver_at_ms)))
    counters.next_seq += len(events)
    return _insert(transaction, delayed)


def record_firings(transaction: Transaction, firings: SchedulesFired) -> None:
    if not (fired := firings.schedules):
        return
    # An id is never used again and its version only rises, so any change shows in the totals.
    totals = transaction.execute(
        f"SELECT count(*), sum(version) FROM schedule {_IN_LIST}",
        (_json([each.id for each in fired]),),
    ).fetchone()
    if totals != (len(fired), sum([each.version for each in fired])):
        raise ScheduleChanged
    by_timing: defaultdict[Timing, list[int]] = defaultdict(list)  # Few, for those due together.
    for each in fired:
        if each.following is not None:
            by_timing[each.following].append(each.id)
    transaction.executemany(
        f"UPDATE schedule SET occurrence_ms = ?, due_ms = ?, version = version + 1 {_IN_LIST}",
        [(*timing, _json(ids)) for timing, ids in by_timing.items()],
    )
    transaction.executemany(
        "DELETE FROM schedule WHERE id = ?",
        [(each.id,) for each in fired if each.following is None],
    )
    transaction.counts.counters.skipped += sum([each.skipped for each in fired])
    due = [(each.id, each.following.due_ms if each.following else None) for each in fired]
    transaction.notices.append(SchedulesChanged(due))


def select(database: Database, query: catalog.ScheduleQuery) -> list[StoredSchedule]:
    match query:
        case catalog.Named(keys):
            return [found for key in keys for found in _select(database, _BY_NAME, *key)]
        case catalog.Numbered(ids, max_bytes):
            return _numbered(database, ids, max_bytes)
        case catalog.FromFile(after_id, limit):
            where = "INDEXED BY schedule_from_file WHERE from_file AND id > ? ORDER BY id LIMIT ?"
            return _select(database, where, after_id, limit)
        case catalog.InGroup(group, prefix, after, limit):
            lowest = ("name > ?", after) if after >= prefix else ("name >= ?", prefix)
            where = f"WHERE group_name = ? AND {lowest[0]} AND name < ? ORDER BY name LIMIT ?"
            return _select(database, where, group, lowest[1], prefix + AFTER_ALL_NAMES, limit)
        case catalog.NextGroup(group):
            where = "WHERE group_name > ? ORDER BY group_name, name LIMIT 1"
            while (found := _select(database, where, group)) and (
                group := found[0].schedule.group
            ) in INTERNAL_GROUPS:
                pass
            return found
        case catalog.DueBefore(before_ms, after, limit):
            with database.snapshot():
                ids = [number for _, number in upcoming(database, after, limit, before_ms)]
                return _numbered(database, ids, 4 * 1024**2)


def upcoming(
    database: Database, after: Due, limit: int, before_ms: int = _END_OF_TIME_MS
) -> list[Due]:
    if after[0] >= before_ms:
        return []
    # Two seeks: as one comparison, SQLite would rescan a crowded second for every page.
    select_due = "SELECT due_ms, id FROM schedule INDEXED BY schedule_by_due"
    due = database.read(
        f"{select_due} WHERE due_ms = ? AND id > ? ORDER BY id LIMIT ?", (*after, limit)
    )
    return due + database.read(
        f"{select_due} WHERE due_ms > ? AND due_ms < ? ORDER BY due_ms, id LIMIT ?",
        (after[0], before_ms, limit - len(due)),
    )


async def count(database: Database, wanted: ScheduleFilter) -> int:
    where = "name >= ? AND name < ? AND "
    values: list[object] = [wanted.prefix, wanted.prefix + AFTER_ALL_NAMES]
    if wanted.group is None:
        where += "group_name NOT IN (?, ?)"
        values += INTERNAL_GROUPS
    else:
        where += "group_name = ?"
        values.append(wanted.group)
    if wanted.due_before_ms is not None:
        where += " AND due_ms < ?"
        values.append(wanted.due_before_ms)
    rows = await database.read_slowly(f"SELECT count(*) FROM schedule WHERE {where}", values)
    return int(rows[0][0])


async def delayed_with_id(database: Database, event_id: str, limit: int) -> list[StoredSchedule]:
    """A name is the id, a space and a number; longer ids that start the same lie among them."""
    where = "WHERE group_name = ?1 AND name >= ?2 || '0' AND name < ?2 || ':'"
    values = (DELAYED_GROUP, f"{event_id} ")
    if not database.read(f"SELECT 1 FROM schedule {where} LIMIT 1", values):
        return []
    rows = await database.read_slowly(
        f"SELECT id FROM schedule {where} AND rtrim(name, '0123456789') = ?2 LIMIT ?3",
        (*values, limit),
    )
    return _numbered(database, sorted(number for (number,) in rows), 64 * 1024**2)


def _insert(transaction: Transaction, new: Sequence[tuple[Schedule, Timing]]) -> int:
    if not new:
        return 0
    rows = [(s.group, s.name, s.owner == "file", *timing, _encode(s)) for s, timing in new]
    transaction.executemany("INSERT INTO schedule VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)", rows)
    # AUTOINCREMENT numbers them one after another.
    first_id = transaction.execute("SELECT last_insert_rowid()").fetchone()[0] - len(new) + 1
    due = [(number, timing.due_ms) for number, (_, timing) in enumerate(new, start=first_id)]
    transaction.notices.append(SchedulesChanged(due))
    return sum([len(row[-1]) for row in rows])


def _hold_those_from_file(transaction: Transaction, is_held: bool) -> list[tuple[int, int | None]]:
    due = transaction.execute(
        "SELECT id, iif(?1, NULL, occurrence_ms) FROM schedule INDEXED BY schedule_from_file "
        "WHERE from_file AND occurrence_ms IS NOT NULL AND (due_ms IS NULL) != ?1",
        (is_held,),
    ).fetchall()
    transaction.executemany(
        "UPDATE schedule SET due_ms = ?, version = version + 1 WHERE id = ?",
        [(due_ms, number) for number, due_ms in due],
    )
    return due


def _named(
    transaction: Transaction, keys: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], StoredSchedule]:
    by_group: defaultdict[str, list[str]] = defaultdict(list)
    for group, name in keys:
        by_group[group].append(name)
    sql = f"SELECT group_name, name, {_COLUMNS} FROM schedule "
    sql += "WHERE group_name = ? AND name IN (SELECT value FROM json_each(?))"
    return {
        row[:2]: _stored(row[2:])
        for group, names in by_group.items()
        for row in transaction.execute(sql, (group, _json(names)))
    }


def _numbered(database: Database, ids: Sequence[int], max_bytes: int) -> list[StoredSchedule]:
    sql = f"SELECT total(length(document)) FROM schedule {_IN_LIST}"
    if database.read(sql, (_json(ids),))[0][0] > max_bytes:
        ids = _fitting(database, ids, max_bytes)
    found = {row.id: row for row in _select(database, _IN_LIST, _json(ids))}
    return [found[number] for number in ids if number in found]


def _fitting(database: Database, ids: Sequence[int], left_bytes: int) -> list[int]:
    sql = f"SELECT id, length(document) FROM schedule {_IN_LIST}"
    sizes = dict(database.read(sql, (_json(ids),)))
    fitting: list[int] = []
    for number in ids:
        if number in sizes:
            left_bytes -= sizes[number]
            if left_bytes < 0 and fitting:
                break
            fitting.append(number)
    return fitting


def _select(database: Database, clauses: str, *values: Any) -> list[StoredSchedule]:
    rows = database.read(f"SELECT {_COLUMNS} FROM schedule {clauses}", values)
    with database.decoding():
        return list(map(_stored, rows))


def _json(values: Sequence[int] | Sequence[str]) -> str:
    return msgspec.json.encode(values).decode()


def _stored(row: Any) -> StoredSchedule:
    return StoredSchedule(row[0], _decode(row[1]), Timing(row[2], row[3]), row[4])
