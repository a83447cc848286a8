"""Schedules on disk. The index on the due time is the timing wheel's outermost level."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec

from eventd.core.model import Event
from eventd.core.resources import DELAYED_GROUP, INTERNAL_GROUPS, Schedule
from eventd.core.timetable import ScheduleFilter, StoredSchedule, Timing
from eventd.core.units import END_OF_TIME_MS
from eventd.store import catalog, schedule_rows
from eventd.store.catalog import AFTER_ALL_NAMES, Due, ScheduleEdit
from eventd.store.events import MAX_TRACE_BYTES, ScheduleChanged, SchedulesFired
from eventd.store.notices import SchedulesChanged
from eventd.store.schedule_rows import encode, stored
from eventd.store.sqlite.database import Database, Transaction

_COLUMNS = "id, document, occurrence_ms, due_ms, version"
_BY_NAME = "WHERE group_name = ? AND name = ?"
_IN_LIST = "WHERE id IN (SELECT value FROM json_each(?))"
_ROWS_AT_ONCE = 50
_NEW_ROW = "(NULL, ?, ?, ?, ?, ?, ?, 0)"
_INSERT_ONE = f"INSERT OR FAIL INTO schedule VALUES {_NEW_ROW}"  # Which needs no statement journal.
_INSERT_MANY = _INSERT_ONE + f", {_NEW_ROW}" * (_ROWS_AT_ONCE - 1)


def edit(transaction: Transaction, change: ScheduleEdit) -> tuple[int, int]:
    """Returns the bytes written, and how many it deleted."""
    existing = _named(transaction, [(s.group, s.name) for s in change.save])
    new, updated = schedule_rows.to_save(change, existing)
    updates = [(encode(row.schedule), *row.timing, row.id) for row in updated]
    due = [(row.id, row.timing.due_ms) for row in updated]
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
    deleted = len(due) - len(updated)
    if change.hold_file is not None:
        due += _hold_those_from_file(transaction, change.hold_file)
    if due:
        transaction.notices.append(SchedulesChanged(due))
    return size_bytes, deleted


def delay(transaction: Transaction, events: Sequence[Event]) -> int:
    counters = transaction.counts.counters
    delayed = schedule_rows.delayed(events, counters.next_seq)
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
    for timing, ids in schedule_rows.by_following(fired).items():
        if timing is None:
            transaction.execute(f"DELETE FROM schedule {_IN_LIST}", (_json(ids),))
        else:
            sql = "UPDATE schedule SET occurrence_ms = ?, due_ms = ?, version = version + 1"
            transaction.execute(f"{sql} {_IN_LIST}", (*timing, _json(ids)))
    transaction.counts.counters.skipped += sum([each.skipped for each in fired])
    transaction.notices.append(SchedulesChanged(schedule_rows.due_after(fired)))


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
    database: Database, after: Due, limit: int, before_ms: int = END_OF_TIME_MS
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
    return _numbered(database, sorted(number for (number,) in rows), MAX_TRACE_BYTES)


def _insert(transaction: Transaction, new: Sequence[tuple[Schedule, Timing]]) -> int:
    if not new:
        return 0
    rows = [  # `sqlite3` would look for an adapter for each `bool` and `bytes`, which is slow.
        (s.group, s.name, int(s.owner == "file"), *timing, bytearray(encode(s)))
        for s, timing in new
    ]
    # One statement for many rows takes half the time, but each size of statement is compiled anew.
    whole = len(rows) - len(rows) % _ROWS_AT_ONCE
    for start in range(0, whole, _ROWS_AT_ONCE):
        transaction.execute(_INSERT_MANY, list(chain(*rows[start : start + _ROWS_AT_ONCE])))
    transaction.executemany(_INSERT_ONE, rows[whole:])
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
        row[:2]: stored(row[2:])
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
        return list(map(stored, rows))


def _json(values: Sequence[int] | Sequence[str]) -> str:
    return msgspec.json.encode(values).decode()
