import os
import signal
from contextlib import ExitStack

import pytest

from tests.support.daemon import NO_REAL_AWS, Daemon
from tests.support.forking import Forkers
from tests.support.moto_server import ENVIRONMENT
from tests.support.postgres import shared_server
from tests.support.webhook import Webhook


@pytest.fixture(scope="session", autouse=True)
def _no_real_aws():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def _ordinary_signals():
    """A shell starts a background job with SIGINT ignored, and our children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@pytest.fixture(scope="session", autouse=True)
def _quick_starts(_no_real_aws, _ordinary_signals):
    with Forkers(os.environ | NO_REAL_AWS) as Daemon.forkers:
        yield


@pytest.fixture
def database():
    """The URL of an empty PostgreSQL database."""
    url = shared_server().create_database()
    yield url
    shared_server().drop_database(url)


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
