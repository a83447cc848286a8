from contextlib import ExitStack

import pytest

from tests.aws.support import KEYS, Aws, file_target
from tests.support.moto_server import moto  # noqa: F401


@pytest.fixture(scope="session")
def aws(_no_real_aws):
    """One daemon for the tests that keep to names of their own. Its clock stands still."""
    with Aws(file_target(), "--clock", "manual") as daemon:
        yield daemon
        assert [line for line in daemon.log() if "exception" in line] == []


@pytest.fixture(scope="session")
def keyed(_no_real_aws):
    with Aws(KEYS + file_target()) as daemon:
        yield daemon


@pytest.fixture
def start_aws(store):
    """Starts daemons of the test's own, on a manual clock unless told otherwise."""
    with ExitStack() as stack:

        def start_daemon(config="", *, manual=True):
            flags = ("--clock", "manual") if manual else ()
            daemon = Aws(config + file_target(), *flags, store=store)
            stack.callback(daemon.close)
            return daemon.start()

        yield start_daemon
