import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import NO_REAL_AWS, Daemon
from tests.support.forking import Forkers
from tests.support.moto_server import ENVIRONMENT
from tests.support.postgres import shared_server
from tests.support.stores import drop_spare_stores
from tests.support.webhook import Webhook


def pytest_addoption(parser):
    parser.addoption(
        "--store",
        choices=["sqlite", "postgres"],
        help="give every test daemon this store; without it, SQLite, or both where so marked",
    )


def pytest_configure(config):
    Daemon.default_store = config.getoption("store") or "sqlite"
    config.addinivalue_line("markers", "both_stores: run on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "sqlite_only(reason): skip where the store is PostgreSQL")


def pytest_unconfigure():
    drop_spare_stores()


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    if marker("both_stores") and not (marker("sqlite_only") or metafunc.config.getoption("store")):
        if "store" in metafunc.fixturenames:
            metafunc.parametrize("store", ["sqlite", "postgres"], indirect=True)


def pytest_runtest_setup(item):
    if Daemon.default_store == "postgres" and (marker := item.get_closest_marker("sqlite_only")):
        pytest.skip(*marker.args)


@pytest.fixture(scope="session", autouse=True)
def _no_real_aws():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "EVENTD_URL"))]:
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


@pytest.fixture(scope="module")
def store(request):
    """The kind of store that a test's daemons should have."""
    return getattr(request, "param", Daemon.default_store)


@pytest.fixture
def start(store):
    """Starts daemons, as `start(config, *flags)`, and ends them with the test."""
    with ExitStack() as stack:

        def start_daemon(config="", *flags, **options):
            daemon = Daemon(config, *flags, store=store, **options)
            stack.callback(daemon.close)
            return daemon.start()

        yield start_daemon


@pytest.fixture
def start_manual(start):
    return lambda config="", **options: start(config, "--clock", "manual", **options)


@pytest.fixture
def clone(pytestconfig):
    """Enough of a clone for `scripts/run`, which finds the tests' own environment installed."""
    with tempfile.TemporaryDirectory(prefix="eventd-") as name:
        root = Path(name)
        for part in ("scripts", "config"):
            shutil.copytree(pytestconfig.rootpath / part, root / part)
        shutil.copy(pytestconfig.rootpath / "pyproject.toml", root)
        (root / ".venv").mkdir()
        (root / ".venv/bin").symlink_to(Path(sys.executable).parent)
        stamp = "cat scripts/locks/run.txt pyproject.toml | cksum >.venv/.installed-run"
        subprocess.run(["bash", "-ec", stamp], cwd=root, check=True)
        yield root


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
