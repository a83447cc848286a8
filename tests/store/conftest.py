"""The contract runs once for each kind of store. To add a kind, add a way to open it to `bench`."""

import zlib
from functools import partial

import pytest

from eventd.store.postgres.store import PostgresStore
from eventd.store.sqlite.store import SqliteStore
from tests.store.support import Bench
from tests.store.unreliable import UnreliableStore
from tests.support.stores import fresh_store


@pytest.fixture
def postgres_url():
    with fresh_store() as url:
        yield url


@pytest.fixture(params=["sqlite", "unreliable", "postgres"])
async def bench(request, tmp_path):
    def open_unreliable(*place):
        return UnreliableStore(SqliteStore(*place), zlib.crc32(request.node.name.encode()))

    open_store = open_unreliable if request.param == "unreliable" else SqliteStore
    if request.param == "postgres":
        open_store = partial(PostgresStore, request.getfixturevalue("postgres_url"))
    async with Bench(tmp_path, open_store) as opened:
        yield opened
