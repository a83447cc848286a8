"""Child processes that cannot hang a test."""

import subprocess
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def spawned(command, **options):
    """A process that should end with the block. Popen alone would wait for it for ever."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
            process.wait(20)
        finally:
            process.kill()


def is_running(pid):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
