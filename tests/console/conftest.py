import socket

import pytest

from tests.console.support import shop


@pytest.fixture(scope="module")
def daemon(store):
    with shop(store) as started:
        yield started


@pytest.fixture
def same_port():
    """Flags for a daemon that restarts. Bound but not listening, its port stays ours meanwhile."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield "--http", f"127.0.0.1:{reservation.getsockname()[1]}"
