from contextlib import ExitStack

import pytest

from tests.api.support import TOKENS
from tests.queues.support import STRICT, Queues
from tests.support.commands import cli, use

__all__ = ["cli", "use"]


@pytest.fixture(scope="session")
def _shared(_no_real_aws):
    """Daemons for the tests that keep to names of their own, and may move the clock."""
    daemons = {}
    with ExitStack() as stack:

        def find(config, store):
            if (config, store) not in daemons:
                daemons[config, store] = stack.enter_context(Queues(config, store=store))
            return daemons[config, store]

        yield find
        assert [line for each in daemons.values() for line in each.unexpected()] == []


@pytest.fixture
def daemon(_shared, store):
    return _shared(TOKENS, store)


@pytest.fixture
def strict(_shared, store):
    return _shared(STRICT, store)


@pytest.fixture
def start_queues(store):
    with ExitStack() as stack:
        yield lambda config="": stack.enter_context(Queues(config, store=store))
