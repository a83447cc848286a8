"""Imports eventd once and forks a daemon for each request, so that a start takes milliseconds.

It reads a JSON line and answers with one. See launcher.py.
"""

import ctypes
import gc
import importlib
import json
import os
import signal
import sqlite3
import sys
import traceback

from eventd import cli
from eventd.store.sqlite import schema

PRELOADED = ("eventd.daemon.process", "eventd.api.aws.server")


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


def become_daemon(arguments, log, disk, sabotage):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if disk:
        ctypes.CDLL(None).faulty_disk_attach(*map(os.fsencode, disk))
    if sabotage:
        SABOTAGE[sabotage]()
    sys.argv = ["eventd", *arguments]
    cli.main()


def serve():
    children = set()
    try:
        for request in map(json.loads, sys.stdin):
            if "poll" in request:
                ended, status = os.waitpid(request["poll"], os.WNOHANG)
                children.discard(ended)
                answer = os.waitstatus_to_exitcode(status) if ended else None
            elif answer := os.fork():
                children.add(answer)
            else:
                try:
                    become_daemon(**request)
                except BaseException:
                    traceback.print_exc()
                os._exit(70)  # The daemon ends its own process, and never returns.
            print(json.dumps(answer), flush=True)
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    os.environ.pop("LD_PRELOAD", None)  # Not for the commands that targets run.
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    serve()
