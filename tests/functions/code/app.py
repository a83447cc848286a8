"""One handler that does what its payload says, or an event's detail."""

import logging
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path


def handler(event, context):
    order = event.get("detail", event) if isinstance(event, dict) else {}
    return globals()[order.get("do", "echo")](event, context, **order.get("with", {}))


def echo(event, context):
    print("echo", repr(event))
    return event


def pid(event, context):
    return os.getpid()


def facts(event, context):
    names = (
        *("aws_request_id", "invoked_function_arn", "function_name", "function_version"),
        *("memory_limit_in_mb", "log_group_name"),
    )
    return {name: getattr(context, name) for name in names} | {
        "left_ms": context.get_remaining_time_in_millis(),
        "custom": context.client_context and context.client_context.custom,
        "directory": str(Path.cwd()),
        "environment": dict(os.environ),
        "number": Decimal("1.5"),
    }


def say(event, context, text, times=1):
    sys.stdout.write(text * times)


def log(event, context):
    logging.getLogger().setLevel(logging.INFO)
    logging.info("logged")
    print("to stderr", file=sys.stderr)
    print("unfinished", end="")


def fail(event, context, message="no such order"):
    raise ValueError(message)


def crash(event, context):
    print("going down")
    os.kill(os.getpid(), signal.SIGKILL)


def unserializable(event, context):
    return {1}


def large(event, context, size):
    return "x" * size


def hold(event, context, path, leave_group=False):
    """Names itself and a child in PATH, and waits until that file has gone."""
    if leave_group:
        os.setsid()
    child = subprocess.Popen(["sleep", "600"])
    Path(f"{path}.new").write_text(f"{os.getpid()} {child.pid}")
    Path(f"{path}.new").rename(path)
    while Path(path).exists():
        time.sleep(0.01)
    return os.getpid()


def call_back(event, context):
    """botocore is slow to import, and only this needs it."""
    import botocore.session

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    client = botocore.session.get_session().create_client("events")
    return client.put_events(Entries=[{"Source": "back", "DetailType": "T", "Detail": "{}"}])
