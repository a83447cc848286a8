"""Child processes that cannot hang a test."""

import subprocess
from contextlib import contextmanager


@contextmanager
def spawned(command, **options):
    """A process that should end with the block. Popen alone would wait for it for ever."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
            process.wait(20)
        finally:
            process.kill()
