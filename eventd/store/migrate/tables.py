"""Each of SQLite's tables, as rows for PostgreSQL's. A row that makes no sense raises ValueError.

Everything waits on shard 0, which is the one shard that a single daemon's targets have.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from eventd.core.batch import SLOT_BITS
from eventd.store import schedule_rows
from eventd.store.catalog import decode_resources
from eventd.store.deliveries import TargetRecord
from eventd.store.migrate.source import Source
from eventd.store.postgres import bodies
from eventd.store.postgres.publish import key_digest
from eventd.store.postgres.schema import STRIDE
from eventd.store.sqlite.batches import decode_items

Row = tuple[Any, ...]
_OF_THE_TARGET = ("paused_ms", "disabled_reason", "pauses", "catch_up_rate")  # The rest: its shard.


class Copy(NamedTuple):
    source: str
    destination: str
    columns: str
    rows: Callable[[Source], Iterable[Row | None]]  # One for each of the source's; None is skipped.


def _selected(sql: str) -> Callable[[Source], Iterable[Row]]:
    return lambda source: source.rows(sql)


def _batches(source: Source) -> Iterator[Row]:
    for *facts, checksum, routing, events in source.rows(
        "SELECT first_seq, count, kept, at_ms, bytes, id_hashes, checksum, routing, events "
        "FROM batch LEFT JOIN body USING (first_seq)"
    ):
        if checksum is None or checksum != zlib.crc32(events, zlib.crc32(routing)):
            raise ValueError(f"batch {facts[0]} is missing or fails its checksum")
        yield *facts, bodies.compress(routing, events)


def _pending(source: Source) -> Iterator[Row]:
    for target, seq, items in source.rows("SELECT target, batch, items FROM pending"):
        yield target, 0, seq, decode_items(items)


def _retries(source: Source) -> Iterator[Row]:
    for own_policy, key, *rest in source.rows(
        "SELECT own_policy, order_key, batch, item, target, 0, attempts, born_ms, due_ms, hold_ms, "
        "error, tried_ms FROM retry"
    ):
        yield bool(own_policy), None if key is None else bytes.hex(key), *rest


def _letters(source: Source) -> Iterator[Row]:
    """A letter may hold only a digest of its event's id, so the hash comes from its batch."""
    for id_hash, *rest in source.rows(
        f"SELECT substr(id_hashes, 4 * (item >> {SLOT_BITS}) + 1, 4), number, target, batch, item, "
        "attempts, code, reason, exhausted, dead_ms, forward_arn "
        "FROM dead LEFT JOIN batch ON first_seq = dead.batch"
    ):
        yield int.from_bytes(id_hash or b"", "little"), *rest


def _records(source: Source, *, of_target: bool) -> Iterator[Row | None]:
    for name, state in source.rows("SELECT name, state FROM target"):
        record = msgspec.to_builtins(msgspec.json.decode(state or b"{}", type=TargetRecord))
        part = {key: x for key, x in record.items() if (key in _OF_THE_TARGET) == of_target}
        place = (name,) if of_target else (name, 0)
        yield (*place, msgspec.json.encode(part)) if part else None


def _keys(source: Source) -> Iterator[Row]:
    sql = "SELECT key, event_id, expires_ms - ? FROM dedup"
    for key, event_id, at_ms in source.rows(sql, (source.counters.dedup_basis_ms,)):
        yield key_digest(str(key)), event_id, at_ms


def _messages(source: Source) -> Iterator[Row]:
    for is_blocked, *rest in source.rows(
        "SELECT is_blocked, seq, queue, id, group_key, visible_ms, receives, sent_ms, "
        "first_received_ms, bytes FROM message"
    ):
        yield bool(is_blocked), *rest


def _resources(source: Source) -> Iterator[Row | None]:
    version = source.counters.catalog_version
    for kind, key, document in source.rows("SELECT kind, key, document FROM resource"):
        decode_resources([(kind, document)])
        yield None if kind == "replay" else (kind, key, version, document)


def _replays(source: Source) -> Iterator[Row | None]:
    """Encoded afresh, as the routines know a running one by its having no `state`."""
    for kind, document in source.rows("SELECT kind, document FROM resource"):
        found = decode_resources([(kind, document)]) if kind == "replay" else None
        yield (found[0].name, msgspec.json.encode(found[0])) if found else None


def _schedules(source: Source) -> Iterator[Row]:
    version = "version" if source.format >= 2 else "0"
    for from_file, *rest in source.rows(
        f"SELECT from_file, id, document, occurrence_ms, due_ms, {version}, group_name, name "
        "FROM schedule"
    ):
        schedule_rows.stored(rest)
        yield bool(from_file), *rest


COPIES = (
    Copy("batch", "batch", "pos count kept at_ms bytes id_hashes body", _batches),
    Copy("pending", "pending", "target shard pos items", _pending),
    Copy(
        "retry",
        "retry",
        "own_policy order_key pos item target shard attempts born_ms due_ms hold_ms error tried_ms",
        _retries,
    ),
    Copy(
        "dead",
        "dead",
        "id_hash number target pos item attempts code reason exhausted dead_ms forward_arn",
        _letters,
    ),
    Copy(
        "outcome",
        "outcome",
        "pos item state attempts error at_ms",
        _selected("SELECT batch, item, state, attempts, error, at_ms FROM outcome"),
    ),
    Copy(
        "first_success",
        "first_success",
        "pos target item attempts",
        _selected("SELECT * FROM first_success"),
    ),
    Copy("attempt", "attempt", "pos item number record", _selected("SELECT * FROM attempt")),
    Copy("queue", "queue", "id size expired tasks", _selected("SELECT * FROM queue")),
    Copy(
        "message",
        "message",
        "is_blocked seq queue id group_key visible_ms receives sent_ms first_received_ms bytes",
        _messages,
    ),
    Copy("message_body", "message_body", "seq content", _selected("SELECT * FROM message_body")),
    Copy(
        "message_key",
        "message_key",
        "key queue seq id at_ms",
        _selected("SELECT * FROM message_key"),
    ),
    Copy("loose", "loose", "marked pos", _selected(f"SELECT {STRIDE}, batch FROM loose")),
    Copy("target", "target", "name record", lambda s: _records(s, of_target=True)),
    Copy("target", "shard", "target shard record", lambda s: _records(s, of_target=False)),
    Copy("dedup", "dedup", "key event_id at_ms", _keys),
    Copy("resource", "resource", "kind key version document", _resources),
    Copy("resource", "replay", "name document", _replays),
    Copy(
        "schedule",
        "schedule",
        "from_file id document occurrence_ms due_ms version group_name name",
        _schedules,
    ),
    Copy(
        "archived",
        "archived",
        "archive time_ms seq at_ms bytes event",
        _selected("SELECT archive, time_ms, seq, at_ms, bytes, event FROM archived"),
    ),
)

CARRIED = {copy.source for copy in COPIES} | {
    "body",  # With `batch`.
    "meta",  # By `derived.py`, as is the next.
    "sqlite_sequence",
}


def check_references(source: Source) -> None:
    """A delivery without its event would stop every node that came to it."""
    for table in ("pending", "retry", "dead"):
        sql = f"SELECT batch FROM {table} WHERE batch NOT IN (SELECT first_seq FROM batch) LIMIT 1"
        if (seq := source.value(sql)) is not None:
            raise ValueError(f"batch {seq} is missing")
