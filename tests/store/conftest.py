"""The contract runs once for each kind of store. To add a kind, add a way to open it to `KINDS`."""

import zlib

import pytest

from eventd.store.sqlite.store import SqliteStore
from tests.store.support import Bench
from tests.store.unreliable import UnreliableStore

KINDS = {
    "sqlite": lambda directory, limits, seed: SqliteStore(directory, limits),
    "unreliable": lambda directory, limits, seed: UnreliableStore(
        SqliteStore(directory, limits), seed
    ),
}


@pytest.fixture(params=KINDS)
async def bench(request, tmp_path):
    seed = zlib.crc32(request.node.name.encode())
    async with Bench(tmp_path, lambda *place: KINDS[request.param](*place, seed)) as opened:
        yield opened
