from contextlib import ExitStack

import pytest

from tests.durability.harness.launcher import ForkedDaemon, Launcher


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as shared:
        yield shared


@pytest.fixture
def shim(launcher):
    if not launcher.has_shim:
        pytest.skip("there is no C compiler (cc) to build the faulty disk with")


@pytest.fixture
def prepare(launcher, request):
    """Makes daemons without starting them, and ends them with the test."""
    with ExitStack() as stack:

        def prepare_daemon(config="", *flags, **options):
            if options.get("faulty"):
                request.getfixturevalue("shim")
            daemon = ForkedDaemon(launcher, config, *flags, **options)
            stack.callback(daemon.close)
            return daemon

        yield prepare_daemon


@pytest.fixture
def start(prepare):
    return lambda *arguments, **options: prepare(*arguments, **options).start()
