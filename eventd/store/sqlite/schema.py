"""The database's format: making a new one, recognising ours, and migrating an older one."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from eventd.core.errors import StoreError
from eventd.runtime import files
from eventd.store.sqlite import wal

OLDEST_SQLITE = (3, 34)
APPLICATION_ID = b"evtd"
_SQLITE_MAGIC = b"SQLite format 3\0"

_VERSION_1 = """
-- One row of JSON: see Counters.
CREATE TABLE meta (counters BLOB NOT NULL);

-- Kept apart from `body`, so that looking for an id or a time reads only small rows.
CREATE TABLE batch (
    first_seq INTEGER PRIMARY KEY,
    count INTEGER NOT NULL,
    kept INTEGER NOT NULL,      -- Events not yet swept.
    at_ms INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    id_hashes BLOB NOT NULL     -- A little-endian CRC-32 of each event's id.
);
CREATE TABLE body (
    first_seq INTEGER PRIMARY KEY,
    checksum INTEGER NOT NULL,  -- CRC-32 of both blobs: SQLite does not check what rows hold.
    routing BLOB NOT NULL,      -- MessagePack: buses, origins, routes, offsets.
    events BLOB NOT NULL        -- One envelope a line.
);

-- Deliveries not yet attempted.
CREATE TABLE pending (
    target TEXT NOT NULL,
    batch INTEGER NOT NULL,
    count INTEGER NOT NULL,
    items BLOB NOT NULL,
    PRIMARY KEY (target, batch)
) WITHOUT ROWID;
CREATE INDEX pending_by_batch ON pending (batch);

-- Deliveries with a state of their own: failed, redriven, ordered, or under their route's policy.
CREATE TABLE retry (
    batch INTEGER NOT NULL,
    item INTEGER NOT NULL,
    target TEXT NOT NULL,
    own_policy INTEGER NOT NULL,  -- These get exactly their attempts, whatever the breaker says.
    attempts INTEGER NOT NULL,
    born_ms INTEGER NOT NULL,
    due_ms INTEGER,               -- NULL while an earlier delivery has the same order_key.
    hold_ms INTEGER NOT NULL,     -- Retry-After: not even a recovery brings it before this.
    order_key BLOB,
    error TEXT NOT NULL,
    tried_ms INTEGER,
    PRIMARY KEY (batch, item)
) WITHOUT ROWID;
CREATE INDEX retry_by_due ON retry (target, own_policy, due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX retry_by_age ON retry (target, own_policy, born_ms);
CREATE INDEX retry_by_key ON retry (target, order_key) WHERE order_key IS NOT NULL;

CREATE TABLE dead (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    target TEXT NOT NULL,
    batch INTEGER NOT NULL,
    item INTEGER NOT NULL,
    event_id TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    code TEXT NOT NULL,
    reason TEXT NOT NULL,
    exhausted TEXT NOT NULL,
    dead_ms INTEGER NOT NULL,
    forward_arn TEXT              -- The dead-letter queue it has yet to be offered to.
);
CREATE INDEX dead_by_target ON dead (target);
CREATE INDEX dead_by_batch ON dead (batch, item);
CREATE INDEX dead_by_id ON dead (event_id);
CREATE INDEX dead_to_forward ON dead (number) WHERE forward_arn IS NOT NULL;

-- How a delivery ended, unless it was delivered at its first attempt.
CREATE TABLE outcome (
    batch INTEGER NOT NULL,
    item INTEGER NOT NULL,
    state TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    error TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    PRIMARY KEY (batch, item)
) WITHOUT ROWID;

-- Batches older than history that have lost a reference since the sweep last saw them.
CREATE TABLE loose (batch INTEGER PRIMARY KEY);

CREATE TABLE target (name TEXT PRIMARY KEY, totals BLOB, state BLOB) WITHOUT ROWID;

CREATE TABLE dedup (
    key TEXT PRIMARY KEY,
    event_id TEXT NOT NULL,
    expires_ms INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX dedup_by_expiry ON dedup (expires_ms);

CREATE TABLE resource (kind TEXT, key TEXT, document BLOB NOT NULL, PRIMARY KEY (kind, key));

CREATE TABLE schedule (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    group_name TEXT NOT NULL,
    name TEXT NOT NULL,
    from_file INTEGER NOT NULL,
    occurrence_ms INTEGER,
    due_ms INTEGER,
    document BLOB NOT NULL
);
CREATE UNIQUE INDEX schedule_by_name ON schedule (group_name, name);
CREATE INDEX schedule_by_due ON schedule (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX schedule_from_file ON schedule (id) WHERE from_file;

CREATE TABLE archived (
    archive TEXT NOT NULL,
    time_ms INTEGER NOT NULL,     -- The event's own `time`.
    seq INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    event BLOB NOT NULL
);
CREATE UNIQUE INDEX archived_by_time ON archived (archive, time_ms, seq);
CREATE INDEX archived_by_age ON archived (archive, at_ms, bytes);
"""

LANE = "CASE WHEN own_policy THEN 2 ELSE attempts > 0 END"
"""A retry row's `Lane`. A query must spell it exactly so for SQLite to use the index."""

_VERSION_2 = f"""
DROP INDEX retry_by_due;
CREATE INDEX retry_by_due ON retry (target, {LANE}, due_ms) WHERE due_ms IS NOT NULL;

DROP INDEX dead_to_forward;
CREATE INDEX dead_to_forward ON dead (forward_arn) WHERE forward_arn IS NOT NULL;

-- Raised by every edit and firing, so that a firing cannot undo an edit.
ALTER TABLE schedule ADD COLUMN version INTEGER NOT NULL DEFAULT 0;

-- The attempt log, in MessagePack: see store/attempt_log.py.
CREATE TABLE first_success (
    batch INTEGER NOT NULL,
    target TEXT NOT NULL,
    item INTEGER NOT NULL,
    attempts BLOB NOT NULL,
    PRIMARY KEY (batch, target, item)
);
CREATE TABLE attempt (
    batch INTEGER NOT NULL,
    item INTEGER NOT NULL,
    number INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (batch, item, number)
) WITHOUT ROWID;

-- Queues: see store/queues.py. `tasks` is JSON.
CREATE TABLE queue (
    id TEXT PRIMARY KEY,
    size INTEGER NOT NULL,
    expired INTEGER NOT NULL,
    tasks BLOB
) WITHOUT ROWID;

-- Kept apart from `message_body`, so that a receive rewrites only small rows.
CREATE TABLE message (
    seq INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    group_key TEXT,
    is_blocked INTEGER NOT NULL,
    visible_ms INTEGER NOT NULL,
    receives INTEGER NOT NULL,
    sent_ms INTEGER NOT NULL,
    first_received_ms INTEGER,
    bytes INTEGER NOT NULL
);
CREATE INDEX message_by_time ON message (queue, is_blocked, visible_ms, seq, receives);
CREATE INDEX message_by_age ON message (queue, sent_ms);
CREATE INDEX message_by_group ON message (group_key) WHERE group_key IS NOT NULL;
CREATE TABLE message_body (seq INTEGER PRIMARY KEY, content BLOB NOT NULL);  -- MessagePack.

CREATE TABLE message_key (
    key TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    at_ms INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX message_key_by_age ON message_key (queue, at_ms);
"""

MIGRATIONS: Sequence[str] = (_VERSION_1, _VERSION_2)
"""Script N turns format N into N + 1. A released script is never edited: add one."""


def open_for_writing(path: Path, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    """A file that is not ours, or is from a newer release, is refused before anything writes."""
    _check_library()
    log = wal.path_for(path)
    if not path.exists():
        if log.exists() and log.stat().st_size:  # SQLite would apply it to the new database.
            raise StoreError(
                f"{path} is missing, but its log {log.name} is there and was left untouched; "
                "put the database back, or move the log away to start afresh"
            )
        _create(path, migrations)
    version = recognise(path, len(migrations))
    wal.secure(log)
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript(f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;  -- Only a Mac has it, and needs it.
        PRAGMA secure_delete = OFF;  -- Some builds default to rewriting every freed page.
        PRAGMA cache_size = -16384;
        PRAGMA temp_store = MEMORY;
        PRAGMA journal_size_limit = {wal.LIMIT_BYTES};
        PRAGMA wal_autocheckpoint = 0;
    """)
    try:
        _migrate(connection, version, migrations)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_for_reading(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def _check_library() -> None:
    """Otherwise the daemon would start, and then fail at some later statement."""
    needed = "eventd needs SQLite {}.{} or newer, with its JSON functions".format(*OLDEST_SQLITE)
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(f"{needed}; this Python has {sqlite3.sqlite_version}")
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise StoreError(f"{needed}; this Python's was built without them") from None


def _create(path: Path, migrations: Sequence[str]) -> None:
    """Built aside and renamed, so that a crash cannot leave half a database under the real name."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript(f"""
            PRAGMA fullfsync = ON;
            PRAGMA page_size = 8192;
            PRAGMA auto_vacuum = INCREMENTAL;
            PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
        """)
        _migrate(connection, 0, migrations)
    draft.rename(path)
    files.sync_path(path.parent)
    files.sync_path(path.absolute().parent.parent)


def recognise(path: Path, newest: int) -> int:
    with path.open("rb") as file:
        header = file.read(100)
    if not header.startswith(_SQLITE_MAGIC) or header[68:72] != APPLICATION_ID:
        raise StoreError(
            f"{path} is not an eventd database, and was left untouched; "
            "move it away, or choose another --data-dir"
        )
    with closing(open_for_reading(path)) as connection:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > newest:
            raise StoreError(
                f"{path} has format {version}, from a newer eventd; this one reads up to "
                f"format {newest}. It was left untouched: upgrade eventd"
            )
        connection.execute("SELECT count(*) FROM sqlite_schema")
    return version


def _migrate(connection: sqlite3.Connection, version: int, migrations: Sequence[str]) -> None:
    if version == len(migrations):
        return
    steps = ";".join(migrations[version:])
    try:
        connection.executescript(f"BEGIN; {steps}; PRAGMA user_version = {len(migrations)}; COMMIT")
    except sqlite3.Error:
        connection.rollback()
        raise
