from contextlib import ExitStack

import pytest

from tests.pipes.support import TO_FILE, Pipes, function_table
from tests.support.commands import cli, use

__all__ = ["cli", "use"]

TRIGGERS = """triggers = [
  { queue = "plain", batch_size = 3 },
  { queue = "reporting", report_failures = true },
  { queue = "windowed", batch_size = 3, window = "20s", filters = ['{"body": {"keep": [true]}}'] },
  { queue = "off", enabled = false },
  { queue = "later" },
]"""
CONFIG = (
    "".join(f"[queues.{name}]\n" for name in ("plain", "reporting", "windowed", "off"))
    + function_table("work", "{notes}", more=TRIGGERS)
    + function_table("double", "{notes}", "double")
    + TO_FILE
)


@pytest.fixture(scope="session")
def _shared(_no_real_aws):
    daemons = {}
    with ExitStack() as stack:

        def find(store):
            if store not in daemons:
                daemons[store] = stack.enter_context(Pipes(CONFIG, store=store))
            return daemons[store]

        yield find
        assert [line for each in daemons.values() for line in each.unexpected()] == []


@pytest.fixture
def daemon(_shared, store):
    """It is shared, so a test's pipes end with it, and cannot retry as others move the clock."""
    yield (shared := _shared(store))
    for pipe in shared.pipes.list_pipes()["Pipes"]:
        shared.pipes.delete_pipe(Name=pipe["Name"])


@pytest.fixture
def start_pipes(store):
    with ExitStack() as stack:

        def start(config="", **options):
            daemon = stack.enter_context(Pipes(config, store=store, **options))
            stack.callback(check, daemon)
            return daemon

        def check(daemon):
            assert daemon.unexpected() == []

        yield start
