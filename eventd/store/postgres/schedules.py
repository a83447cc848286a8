"""Reading schedules, and the steps that change them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventd.core.resources import DELAYED_GROUP, INTERNAL_GROUPS, Schedule
from eventd.core.timetable import ScheduleFilter, StoredSchedule, Timing
from eventd.core.units import END_OF_TIME_MS
from eventd.store import catalog, schedule_rows
from eventd.store.catalog import AFTER_ALL_NAMES, Due, ScheduleEdit
from eventd.store.events import MAX_TRACE_BYTES, Fired
from eventd.store.postgres.commit import Commit, Document
from eventd.store.postgres.database import Database

_COLUMNS = "id, document, occurrence_ms, due_ms, version"
_NAMED = (
    f"SELECT {_COLUMNS} FROM jsonb_array_elements($1), LATERAL ("
    "SELECT * FROM schedule WHERE group_name = value->>0 AND name = value->>1 LIMIT 1) AS found"
)
_json = msgspec.json.Encoder().encode


async def edit(commit: Commit, change: ScheduleEdit) -> Document:
    """Raises as `to_save` does. If a row changes before the commit, that is built again."""
    document: Document = {"delete": change.delete, "hold_file": change.hold_file}
    if change.save:
        rows = await commit.read(_NAMED, _json([(s.group, s.name) for s in change.save]))
        existing = {(x.schedule.group, x.schedule.name): x for x in map(schedule_rows.stored, rows)}
        new, updated = schedule_rows.to_save(change, existing)
        if new:
            document["new"] = new_rows(commit, new)
        document["updated"] = [
            {"id": row.id, "version": row.version} | _columns(commit, row.schedule, row.timing)
            for row in updated
        ]
    commit.change_shared_rows()
    return document


def new_rows(commit: Commit, new: Sequence[tuple[Schedule, Timing]]) -> list[Document]:
    return [
        {"group_name": s.group, "name": s.name, "from_file": s.owner == "file"}
        | _columns(commit, s, timing)
        for s, timing in new
    ]


def firings(fired: Sequence[Fired]) -> Document:
    following = schedule_rows.by_following(fired)
    return {
        "ids": [each.id for each in fired],
        "versions": sum([each.version for each in fired]),
        "deleted": following.get(None, []),
        "moved": [{"ids": ids, **timing._asdict()} for timing, ids in following.items() if timing],
    }


async def select(database: Database, query: catalog.ScheduleQuery) -> list[StoredSchedule]:
    match query:
        case catalog.Named(keys):
            return await _read(database, _NAMED, _json(keys))
        case catalog.Numbered(ids, max_bytes):
            return await _numbered(database, ids, max_bytes)
        case catalog.FromFile(after_id, limit):
            where = "from_file AND id + 0 > $1 ORDER BY id + 0 LIMIT $2"
            return await _select(database, where, after_id, limit)
        case catalog.InGroup(group, prefix, after, limit):
            lowest = ("name > $2", after) if after >= prefix else ("name >= $2", prefix)
            where = f"group_name = $1 AND {lowest[0]} AND name < $3 ORDER BY name LIMIT $4"
            return await _select(database, where, group, lowest[1], prefix + AFTER_ALL_NAMES, limit)
        case catalog.NextGroup(group):
            where = "group_name > $1 ORDER BY group_name, name LIMIT 1"
            while (found := await _select(database, where, group)) and (
                group := found[0].schedule.group
            ) in INTERNAL_GROUPS:
                pass
            return found
        case catalog.DueBefore(before_ms, after, limit):
            while due := await upcoming(database, after, limit, before_ms):
                rows = await _numbered(database, [number for _, number in due], 4 * 1024**2)
                # One that has fired since would move the caller's cursor past others.
                listed = set(due)
                if unchanged := [row for row in rows if (row.timing.due_ms, row.id) in listed]:
                    return unchanged
            return []


async def upcoming(
    database: Database, after: Due, limit: int, before_ms: int = END_OF_TIME_MS
) -> list[Due]:
    if after[0] >= before_ms:
        return []
    rows = await database.read(
        "SELECT due_ms, id FROM schedule WHERE (due_ms, id) > ($1, $2) AND due_ms < $3 "
        "ORDER BY due_ms, id LIMIT $4",
        *(*after, before_ms, limit),
    )
    return list(map(tuple, rows))


async def count(database: Database, wanted: ScheduleFilter) -> int:
    where = "name >= $1 AND name < $2 AND "
    values: list[object] = [wanted.prefix, wanted.prefix + AFTER_ALL_NAMES]
    if wanted.group is None:
        where += "group_name NOT IN ($3, $4)"
        values += INTERNAL_GROUPS
    else:
        where += "group_name = $3"
        values.append(wanted.group)
    if wanted.due_before_ms is not None:
        values.append(wanted.due_before_ms)
        where += f" AND due_ms < ${len(values)}"
    sql = f"SELECT count(*) FROM schedule WHERE {where}"
    return int(await database.value(sql, *values, is_slow=True))


async def delayed_with_id(database: Database, event_id: str, limit: int) -> list[StoredSchedule]:
    """A name is the id, a space and a number; longer ids that start the same lie among them."""
    rows = await database.read(
        "SELECT id FROM schedule WHERE group_name = $1 AND name >= $2 || '0' AND name < $2 || ':' "
        "AND rtrim(name, '0123456789') = $2 LIMIT $3",
        *(DELAYED_GROUP, f"{event_id} ", limit),
        is_slow=True,
    )
    return await _numbered(database, sorted(number for (number,) in rows), MAX_TRACE_BYTES)


def _columns(commit: Commit, schedule: Schedule, timing: Timing) -> Document:
    document = schedule_rows.encode(schedule)
    commit.added_bytes += len(document)
    return {"document": commit.attach(document), **timing._asdict()}


async def _numbered(database: Database, ids: Sequence[int], max_bytes: int) -> list[StoredSchedule]:
    return await _read(
        database,
        f"SELECT {_COLUMNS} FROM ("
        "  SELECT found.*, sum(length(document)) OVER so_far AS bytes,"
        "    count(*) OVER so_far AS place"
        "  FROM unnest(numbers($1)) AS wanted,"
        "    LATERAL (SELECT * FROM schedule WHERE id = wanted LIMIT 1) AS found"
        "  WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)"
        ") AS sized WHERE bytes <= $2 OR place = 1",
        *(_json(ids), max_bytes),
    )


async def _select(database: Database, where: str, *values: Any) -> list[StoredSchedule]:
    return await _read(database, f"SELECT {_COLUMNS} FROM schedule WHERE {where}", *values)


async def _read(database: Database, sql: str, *values: Any) -> list[StoredSchedule]:
    rows = await database.read(sql, *values)
    try:
        return list(map(schedule_rows.stored, rows))
    except msgspec.DecodeError as error:
        database.fail(error)
