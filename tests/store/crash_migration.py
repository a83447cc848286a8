"""Kill a migration before each of its statements: `python crash_migration.py SOURCE DIRECTORY`.

Each crash leaves a numbered copy of SOURCE in DIRECTORY, and the last statement it reached in
`reached`. The victims are forked, since starting Python for each would take far longer.
"""

import os
import shutil
import signal
import sqlite3
import sys
from itertools import count
from pathlib import Path

from eventd.config.paths import DATABASE_NAME
from eventd.store.sqlite import schema


def migrate_until(fatal_number, directory):
    numbers, connect = count(), sqlite3.connect

    def before(statement):
        if next(numbers) == fatal_number:
            (directory / "reached").write_text(statement.strip())
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(before)
        return connection

    sqlite3.connect = traced
    schema.open_for_writing(directory / DATABASE_NAME).execute("SELECT 'migrated'")


def main(source, directory):
    for number in count():
        copy = shutil.copytree(source, directory / f"{number:03}")
        if (victim := os.fork()) == 0:
            migrate_until(number, copy)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])) != -signal.SIGKILL:
            shutil.rmtree(copy)
            return status
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
