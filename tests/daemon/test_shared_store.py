"""An engine whose store something else writes to, as another node would."""

import asyncio

from eventd.config.load import Config
from eventd.core.model import Accepted
from eventd.core.resources import Rule
from eventd.daemon.engine import run_engine
from eventd.runtime.budgets import Descriptors
from eventd.store.catalog import Edit
from eventd.store.sqlite.store import SqliteStore
from tests.store.support import event


async def test_a_rule_stored_elsewhere_applies_to_the_very_next_event(tmp_path):
    stores = []

    def open_store(*arguments):
        stores.append(SqliteStore(*arguments))
        return stores[0]

    async def unmatched_after(edit, name):
        version = (await store.changes_since(None)).version
        # Not awaited first, so the event is matched by the old rules and the store refuses it.
        changing = asyncio.ensure_future(store.change_catalog(edit, version))
        assert await engine.services.publisher.put([event(name)]) == [Accepted(name)]
        await changing
        return (await store.usage()).unmatched

    rule = Rule(name="elsewhere", owner="api", pattern='{"source": ["test"]}')
    async with (
        asyncio.timeout(60),
        run_engine(tmp_path, Config(), Descriptors(1024), open_store=open_store) as engine,
    ):
        (store,) = stores
        assert await unmatched_after(Edit(save=[rule]), "matched") == 0
        assert engine.services.catalog.rules == {rule.key: rule}
        assert await unmatched_after(Edit(delete=[rule]), "unmatched") == 1
        assert engine.services.catalog.rules == {}
