"""The forker of tests/support, whose daemons may also have a faulty disk, or be sabotaged."""

import ctypes
import os
import sqlite3

from eventd.store.sqlite import schema
from tests.durability.harness.queue_sabotage import QUEUE_SABOTAGE
from tests.durability.harness.webhook_traffic import WEBHOOK_SABOTAGE
from tests.support import forker


def database_never_syncs():
    open_for_writing = schema.open_for_writing

    def open_without_syncing(*arguments) -> sqlite3.Connection:
        connection = open_for_writing(*arguments)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    schema.open_for_writing = open_without_syncing


def file_targets_never_sync():
    os.fdatasync = lambda _: None


SABOTAGE = {"database": database_never_syncs, "file targets": file_targets_never_sync}


def become_daemon(disk, sabotage, **request):
    if disk:
        ctypes.CDLL(None).faulty_disk_attach(*map(os.fsencode, disk))
    if sabotage:
        (SABOTAGE | QUEUE_SABOTAGE | WEBHOOK_SABOTAGE)[sabotage]()
    forker.become_daemon(**request)


if __name__ == "__main__":
    forker.serve(become_daemon)
