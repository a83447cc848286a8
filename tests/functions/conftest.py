from contextlib import ExitStack

import pytest

from tests.functions.support import Functions, shared_config

DAEMONS_OWN = {"DAEMON_SECRET": "for no function", "AWS_PROFILE": "production"}


@pytest.fixture(scope="session")
def _shared(_no_real_aws, _quick_starts, tmp_path_factory):
    daemons = {}
    with ExitStack() as stack:

        def find(store):
            if store not in daemons:
                config = shared_config(tmp_path_factory.mktemp("shell"))
                daemon = Functions(config, store=store, env=DAEMONS_OWN)
                daemons[store] = stack.enter_context(daemon)
            return daemons[store]

        yield find
        lines = [line for each in daemons.values() for line in each.log()]
        assert [
            line for line in lines if "exception" in line or "unexpected" in line["event"]
        ] == []


@pytest.fixture
def daemon(_shared, store):
    return _shared(store)


@pytest.fixture
def start_functions(store):
    with ExitStack() as stack:
        yield lambda config, *flags: stack.enter_context(Functions(config, *flags, store=store))
