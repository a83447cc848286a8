import pytest

from tests.console.support import shop


@pytest.fixture(scope="module")
def daemon(store):
    with shop(store) as started:
        yield started
