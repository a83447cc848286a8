"""Choosing the store. Nothing else knows which one it is."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from eventd.core.errors import StoreError
from eventd.store.interface import Store
from eventd.store.sqlite.store import SqliteStore
from eventd.store.storage import Limits

OpenStore = Callable[[Path, Limits], Store]


def store_for(url: str | None, *, manual_clock: bool = False) -> OpenStore:
    if url is None:
        return SqliteStore
    check_postgres_extra()
    from eventd.store.postgres.store import PostgresStore

    return partial(PostgresStore, url, is_alone=manual_clock)


def check_postgres_extra() -> None:
    if not all(map(find_spec, ("asyncpg", "zstandard"))):
        raise StoreError(
            "a PostgreSQL store needs the postgres extra; in eventd's checkout, run: "
            "pip install '.[postgres]'"
        )
