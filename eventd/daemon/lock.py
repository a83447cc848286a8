"""The lock that gives one process a data directory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eventd.core.errors import StoreError


@contextmanager
def locked(directory: Path, advice: str = "") -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.fchmod(descriptor, 0o700)
    except BlockingIOError:
        raise StoreError(f"another eventd is already running on {directory}{advice}") from None
    except OSError as error:
        raise StoreError(f"cannot use the data directory {directory}: {error.strerror}") from None
    try:
        yield
    finally:
        os.close(descriptor)
