"""A consistent copy of a database that is in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from eventd.store.sqlite.schema import open_for_reading

COPY_PREFIX = "backup-in-progress-"


def copy_database(source: Path, destination: os.PathLike[str]) -> None:
    """Blocks. It reads one snapshot, so writers carry on and none of them restarts it."""
    Path(destination).touch(mode=0o600)
    try:
        with closing(open_for_reading(source)) as reader:
            reader.execute("VACUUM INTO ?", (os.fspath(destination),))
    except sqlite3.Error as error:
        raise OSError(f"cannot copy the database: {error}") from error


def remove_unfinished_copies(directory: Path) -> None:
    for path in directory.glob(f"{COPY_PREFIX}*"):
        path.unlink()
