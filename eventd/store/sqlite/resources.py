"""What the AWS API and the commands have defined, other than schedules."""

from typing import TypeVar

import msgspec

from eventd.core import resources
from eventd.core.resources import Resource
from eventd.store.sqlite.database import Database, Transaction

R = TypeVar("R", bound=Resource)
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


def load(database: Database, kind: type[R]) -> dict[str, R]:
    rows = database.read("SELECT key, document FROM resource WHERE kind = ?", (_KINDS[kind],))
    with database.decoding():
        return {key: msgspec.json.decode(document, type=kind) for key, document in rows}
