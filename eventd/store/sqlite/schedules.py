"""Schedules on disk. The index on the due time is the timing wheel's outermost level."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from eventd.core.resources import DELAYED_GROUP, INTERNAL_GROUPS, Schedule
from eventd.core.timetable import Timing
from eventd.store.sqlite.database import Database, Transaction

FIRST = (-(2**63), 0)  # Before every due time and id.
_SELECT = "SELECT id, occurrence_ms, due_ms, document FROM schedule"
_AFTER_ALL = "\U0010ffff"  # Sorts after anything that can follow a prefix.
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Schedule).decode


class StoredSchedule(NamedTuple):
    id: int
    schedule: Schedule
    timing: Timing


class ScheduleFilter(msgspec.Struct, frozen=True, kw_only=True):
    group: str | None = None  # None is every group but eventd's own.
    prefix: str = ""
    due_before_ms: int | None = None  # Given, the listing is in order of due time, not of name.


def save(transaction: Transaction, schedules: Iterable[tuple[Schedule, Timing]]) -> None:
    transaction.executemany(
        "INSERT INTO schedule VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (group_name, name) "
        "DO UPDATE SET from_file = ?3, occurrence_ms = ?4, due_ms = ?5, document = ?6",
        [(s.group, s.name, s.owner == "file", *timing, _encode(s)) for s, timing in schedules],
    )


def delay(transaction: Transaction, event_id: str, body: bytes, bus: str, at_ms: int) -> None:
    """Keep an event until its `deliver-at`. Ids may repeat, so a sequence number joins the name."""
    counters = transaction.tally.counters
    name = f"{event_id} {counters.next_seq}"
    counters.next_seq += 1
    delayed = Schedule(name=name, group=DELAYED_GROUP, expression="", event=body, delayed_bus=bus)
    save(transaction, [(delayed, Timing(at_ms, at_ms))])


def advance(
    transaction: Transaction, timings: Sequence[tuple[int | None, int | None, int]]
) -> None:
    transaction.executemany(
        "UPDATE schedule SET occurrence_ms = ?, due_ms = ? WHERE id = ?", timings
    )


def delete(transaction: Transaction, ids: Iterable[int]) -> None:
    transaction.executemany("DELETE FROM schedule WHERE id = ?", [(number,) for number in ids])


class Schedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, group: str, name: str) -> StoredSchedule | None:
        found = self._select("WHERE group_name = ? AND name = ?", group, name)
        return found[0] if found else None

    def get_many(self, like: Sequence[Schedule]) -> dict[tuple[str, str], StoredSchedule]:
        """The stored schedules with the same groups and names."""
        keys = msgspec.json.encode([(schedule.group, schedule.name) for schedule in like]).decode()
        found = self._select(
            "WHERE (group_name, name) IN "
            "(SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))",
            keys,
        )
        return {(row.schedule.group, row.schedule.name): row for row in found}

    def from_file(self) -> list[StoredSchedule]:
        return self._select("INDEXED BY schedule_from_file WHERE from_file")

    def due(
        self, now_ms: int, limit: int, limit_bytes: int, after: tuple[int, int] = FIRST
    ) -> list[StoredSchedule]:
        """`after` is a due time and an id."""
        where = "WHERE due_ms BETWEEN ?1 AND ?3 AND (due_ms > ?1 OR id > ?2) "
        where += "ORDER BY due_ms, id LIMIT ?4"
        # Sizes first, since one delayed event may be a megabyte.
        sizes = self._database.read(
            f"SELECT length(document) FROM schedule {where}", (*after, now_ms, limit)
        )
        count = 0
        while count < len(sizes) and limit_bytes > 0:
            limit_bytes -= sizes[count][0]
            count += 1
        return self._select(where, *after, now_ms, count) if count else []

    def next_due_ms(self) -> int | None:
        sql = "SELECT min(due_ms) FROM schedule WHERE due_ms IS NOT NULL"
        due_ms: int | None = self._database.read(sql)[0][0]
        return due_ms

    def group_after(self, group: str) -> str | None:
        """The next group that has schedules, leaving out eventd's own."""
        sql = "SELECT min(group_name) FROM schedule WHERE group_name > ?"
        found: str | None = self._database.read(sql, (group,))[0][0]
        return self.group_after(found) if found in INTERNAL_GROUPS else found

    def by_name(self, group: str, prefix: str, after: str, limit: int) -> list[StoredSchedule]:
        """A page of one group, in name order."""
        lowest = ("name > ?", after) if after >= prefix else ("name >= ?", prefix)
        where = f"WHERE group_name = ? AND {lowest[0]} AND name < ? ORDER BY name LIMIT ?"
        return self._select(where, group, lowest[1], prefix + _AFTER_ALL, limit)

    def by_due(self, after: tuple[int, int], before_ms: int, limit: int) -> list[StoredSchedule]:
        """A page of all groups, in order of due time and id."""
        # Two seeks: as one comparison, SQLite would rescan a crowded second for every page.
        same_time = self._select(
            "INDEXED BY schedule_by_due WHERE due_ms = ? AND id > ? ORDER BY id LIMIT ?",
            *after,
            limit,
        )
        return same_time or self._select(
            "WHERE due_ms > ? AND due_ms < ? ORDER BY due_ms, id LIMIT ?",
            after[0],
            before_ms,
            limit,
        )

    async def count(self, wanted: ScheduleFilter) -> int:
        where = "name >= ? AND name < ? AND "
        values: list[object] = [wanted.prefix, wanted.prefix + _AFTER_ALL]
        if wanted.group is None:
            where += "group_name NOT IN (?, ?)"
            values += INTERNAL_GROUPS
        else:
            where += "group_name = ?"
            values.append(wanted.group)
        if wanted.due_before_ms is not None:
            where += " AND due_ms < ?"
            values.append(wanted.due_before_ms)
        rows = await self._database.read_slowly(
            f"SELECT count(*) FROM schedule WHERE {where}", values
        )
        return int(rows[0][0])

    def _select(self, clauses: str, *values: Any) -> list[StoredSchedule]:
        rows = self._database.read(f"{_SELECT} {clauses}", values)
        with self._database.decoding():
            return [StoredSchedule(row[0], _decode(row[3]), Timing(row[1], row[2])) for row in rows]
