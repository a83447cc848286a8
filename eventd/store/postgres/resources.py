"""What the file, the AWS API and the commands have defined, other than schedules."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventd.core.resources import Replay, Resource
from eventd.store.catalog import (
    KINDS,
    CatalogChanged,
    Changes,
    Edit,
    NotDrained,
    Snapshot,
    decode_resources,
)
from eventd.store.cluster import ReplayChanged
from eventd.store.postgres import schedules
from eventd.store.postgres.commit import Commit, Document, Outcome, Step
from eventd.store.postgres.database import Database
from eventd.store.postgres.journal import CatalogNews, News, ReplayNews

KEPT_VERSIONS = 10_000  # A node that is further behind than this reads the whole catalog.
_TYPES = {name: kind for kind, name in KINDS.items()}
_VERSION = "SELECT NULL, mark('catalog_version')::text, NULL::bytea UNION ALL"
_REPLAYS = "SELECT 'replay', name, document FROM replay"


async def change(commit: Commit, edit: Edit, if_version: int | None) -> Step[int]:
    document: Document = {"do": "change_catalog", "if_drained": edit.if_drained}
    if edit.schedules is not None:
        document["schedules"] = await schedules.edit(commit, edit.schedules)
    commit.change_shared_rows()
    news: list[News] = []
    if if_version is not None:
        commit.header["changes_catalog"] = True
        document |= {"if_version": if_version, "kept_versions": KEPT_VERSIONS}
        news.append(CatalogNews(if_version + 1))

    rows = {_key(each): None for each in edit.delete if not isinstance(each, Replay)} | {
        _key(each): commit.attach(msgspec.json.encode(each))
        for each in edit.save
        if not isinstance(each, Replay)
    }
    document["resources"] = [
        {"kind": kind, "key": key, "document": place} for (kind, key), place in rows.items()
    ]
    replays = document["replays"] = [each for each in edit.save if isinstance(each, Replay)]
    document["new_replays"] = [each.name for each in replays if each.state == "running"]
    document["deleted_replays"] = [each.name for each in edit.delete if isinstance(each, Replay)]
    document["notices"] = [*news, ReplayNews()] if replays else news
    return Step(document, _answer)


async def changes_since(database: Database, version: int | None) -> Snapshot | Changes | None:
    if version is not None:
        sql = f"{_VERSION} SELECT kind, key, document FROM resource WHERE version > $1"
        latest, rows = _with_version(await database.read(sql, version))
        if latest == version:
            return None
        if version < latest <= version + KEPT_VERSIONS:
            deleted = [
                (_TYPES[kind], key) for kind, key, text in rows if not text and kind in _TYPES
            ]
            return Changes(latest, _decode(database, rows), deleted)
    sql = f"{_VERSION} SELECT kind, key, document FROM resource"
    latest, rows = _with_version(await database.read(sql, is_slow=True))
    return Snapshot(latest, [*_decode(database, rows), *await replays(database)])


async def replays(database: Database) -> list[Replay]:
    found = _decode(database, await database.read(_REPLAYS))
    return [each for each in found if isinstance(each, Replay)]


def _key(resource: Resource) -> tuple[str, str]:
    return KINDS[type(resource)], resource.key


def _answer(outcome: Outcome) -> int:
    if not outcome.is_refused:
        return int(outcome.result)
    if "version" in outcome.result:
        raise CatalogChanged(outcome.result["version"])
    raise NotDrained(outcome.result["backlog"]) if outcome.result else ReplayChanged


def _with_version(rows: list[Any]) -> tuple[int, list[Any]]:
    (version,) = [int(row[1]) for row in rows if row[0] is None]
    return version, [row for row in rows if row[0] is not None]


def _decode(database: Database, rows: Sequence[Any]) -> list[Resource]:
    try:
        return decode_resources([(kind, text) for kind, _, text in rows if text])
    except msgspec.DecodeError as error:
        database.fail(error)
