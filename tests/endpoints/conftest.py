import re
from contextlib import ExitStack

import pytest

from tests.endpoints.support import ALERTS, OPEN, Sender
from tests.support.commands import cli, use  # noqa: F401


@pytest.fixture(scope="module")
def _shared(store):
    with Sender(OPEN + ALERTS, "--clock", "manual", store=store) as daemon:
        yield daemon


@pytest.fixture
def daemon(_shared, webhook):
    """On the manual clock. Its endpoints go before the server that they point to."""
    yield _shared
    for endpoint in list(_shared.endpoints.list()):
        _shared.endpoints.delete(endpoint["name"])


@pytest.fixture
def start(store):
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Sender(*arguments, store=store))


@pytest.fixture
def name(request):
    return re.sub(r"\W", "-", request.node.name)[:80]
