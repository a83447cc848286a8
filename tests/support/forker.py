"""Imports eventd once and forks a daemon for each request, so that a start takes milliseconds.

Its arguments are further modules to import. It reads a JSON line and answers with one.
See forking.py.
"""

import gc
import importlib
import json
import os
import signal
import sys
import traceback

from eventd import cli

PRELOADED = ("eventd.cli.service", "eventd.daemon.process")


def become_daemon(arguments, log, directory, environment):
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(null)
    os.close(output)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["eventd", *arguments]
    cli.main()


def serve(become=become_daemon):
    for name in (*PRELOADED, *sys.argv[1:]):
        importlib.import_module(name)
    gc.freeze()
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
                    become(**request)
                except SystemExit as stop:  # The command line was refused.
                    os._exit(stop.code)
                except BaseException:
                    traceback.print_exc()
                os._exit(70)  # The daemon ends its own process, and never returns.
            print(json.dumps(answer), flush=True)
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    serve()
