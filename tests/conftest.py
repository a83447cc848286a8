from contextlib import ExitStack

import pytest

from tests.support.daemon import Daemon
from tests.support.webhook import Webhook


@pytest.fixture
def start():
    """Starts daemons, as `start(config, *flags)`, and ends them with the test."""
    with ExitStack() as stack:

        def start_daemon(config="", *flags, **options):
            daemon = Daemon(config, *flags, **options)
            stack.callback(daemon.close)
            return daemon.start()

        yield start_daemon


@pytest.fixture
def start_manual(start):
    return lambda config="", **options: start(config, "--clock", "manual", **options)


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
