import pytest

from tests.support.cluster import Nodes


@pytest.fixture
def nodes():
    """Starts nodes on a fresh database, as `a, b = nodes.start(config, config)`."""
    with Nodes() as started:
        yield started
