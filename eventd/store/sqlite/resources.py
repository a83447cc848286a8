"""What the AWS API and the commands have defined, other than schedules."""

import msgspec

from eventd.core.resources import Resource
from eventd.store.catalog import KINDS, Snapshot, decode_resources
from eventd.store.sqlite.counts import Counters
from eventd.store.sqlite.database import Database, Transaction


def save(transaction: Transaction, resource: Resource) -> None:
    transaction.execute(
        "REPLACE INTO resource VALUES (?, ?, ?)",
        (KINDS[type(resource)], resource.key, msgspec.json.encode(resource)),
    )


def delete(transaction: Transaction, resource: Resource) -> None:
    transaction.execute(
        "DELETE FROM resource WHERE kind = ? AND key = ?", (KINDS[type(resource)], resource.key)
    )


def load(database: Database) -> Snapshot:
    with database.snapshot():
        meta = database.read("SELECT counters FROM meta")
        rows = database.read("SELECT kind, document FROM resource")
    with database.decoding():
        version = msgspec.json.decode(meta[0][0] if meta else b"{}", type=Counters).catalog_version
        return Snapshot(version, decode_resources(rows))
