"""What the AWS API and the commands have defined, other than schedules."""

import msgspec

from eventd.core import resources
from eventd.core.resources import Resource
from eventd.store.catalog import Snapshot
from eventd.store.sqlite.counts import Counters
from eventd.store.sqlite.database import Database, Transaction

_KINDS: dict[type[Resource], str] = {
    resources.Bus: "bus",
    resources.Rule: "rule",
    resources.Connection: "connection",
    resources.Destination: "destination",
    resources.Archive: "archive",
    resources.ScheduleGroup: "schedule-group",
    resources.Replay: "replay",
}


def save(transaction: Transaction, resource: Resource) -> None:
    transaction.execute(
        "REPLACE INTO resource VALUES (?, ?, ?)",
        (_KINDS[type(resource)], resource.key, msgspec.json.encode(resource)),
    )


def delete(transaction: Transaction, resource: Resource) -> None:
    transaction.execute(
        "DELETE FROM resource WHERE kind = ? AND key = ?", (_KINDS[type(resource)], resource.key)
    )


def load(database: Database) -> Snapshot:
    with database.snapshot():
        meta = database.read("SELECT counters FROM meta")
        rows = database.read("SELECT kind, document FROM resource")
    with database.decoding():
        version = msgspec.json.decode(meta[0][0] if meta else b"{}", type=Counters).catalog_version
        decoders = {name: msgspec.json.Decoder(kind) for kind, name in _KINDS.items()}
        return Snapshot(version, [decoders[k].decode(text) for k, text in rows if k in decoders])
