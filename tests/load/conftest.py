from contextlib import ExitStack

import pytest

from tests.aws.support import Aws
from tests.support.resource_limits import ONE_ARENA, cap_address_space

# Twice the 150 MB that any load may add, as address space is more than what is resident.
HEADROOM_MB = 300


@pytest.fixture
def start_capped(start_manual):
    """Starts daemons that run out of memory if they grow by more than the headroom."""

    def start_daemon(config):
        daemon = start_manual(config, env=ONE_ARENA)
        cap_address_space(daemon, HEADROOM_MB)
        return daemon

    return start_daemon


@pytest.fixture
def start_with_api():
    with ExitStack() as stack:
        yield lambda config="": stack.enter_context(Aws(config, "--clock", "manual"))
