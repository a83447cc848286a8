"""Runs a Python handler: `python python.py SOCKET [SOURCE]`, where both are descriptors.

It speaks Lambda's Runtime API on an inherited socket. It runs under the function's own
interpreter, so it needs only the standard library of Python 3.8, and imports little of that.
"""

# pathlib would slow each cold start.
# ruff: noqa: PTH100, PTH120
from __future__ import annotations

import importlib
import json
import logging
import os
import sys
import time
import traceback
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_MESSAGE_CHARS = 16_384
MAX_FRAMES = 64
_NEXT = b"GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n\r\n"
_POST = b"POST /2018-06-01/runtime/%s HTTP/1.1\r\nContent-Length: %d\r\n\r\n"


class RuntimeFault(Exception):
    """One of Lambda's own errors. Its arguments are the type and the message."""


class Daemon:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._reader = os.fdopen(descriptor, "rb")
        self._writer = os.fdopen(descriptor, "wb", closefd=False)

    def first(self) -> tuple[dict[str, str], bytes]:
        self._write(_NEXT)
        return self._read()

    def post(self, path: str, body: bytes, then: bytes = b"") -> None:
        self._write(_POST % (path.encode(), len(body)) + body + then)
        self._read()

    def answer(self, path: str, body: bytes) -> tuple[dict[str, str], bytes]:
        """Asks for the next invocation in the same write, which spares the daemon a wake-up."""
        self.post(path, body, _NEXT)
        return self._read()

    def _write(self, data: bytes) -> None:
        self._writer.write(data)
        self._writer.flush()

    def _read(self) -> tuple[dict[str, str], bytes]:
        if not self._reader.readline():
            os._exit(0)
        headers = {}
        while line := self._reader.readline().rstrip():
            name, _, value = line.decode().partition(": ")
            headers[name] = value
        return headers, self._reader.read(int(headers["Content-Length"]))


class LambdaContext:
    def __init__(self, headers: dict[str, str], function: dict[str, str]) -> None:
        self.aws_request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        self.invoked_function_arn = headers["Lambda-Runtime-Invoked-Function-Arn"]
        self.function_name = function.get("AWS_LAMBDA_FUNCTION_NAME")
        self.function_version = function.get("AWS_LAMBDA_FUNCTION_VERSION")
        self.memory_limit_in_mb = function.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
        self.log_group_name = function.get("AWS_LAMBDA_LOG_GROUP_NAME")
        self.log_stream_name = function.get("AWS_LAMBDA_LOG_STREAM_NAME")
        self.identity = types.SimpleNamespace(
            cognito_identity_id=None, cognito_identity_pool_id=None
        )
        self.client_context = _client_context(headers.get("Lambda-Runtime-Client-Context"))
        self.tenant_id = None
        self._deadline_ms = int(headers["Lambda-Runtime-Deadline-Ms"])

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self._deadline_ms - int(time.time() * 1000))

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


def _client_context(text: str | None) -> types.SimpleNamespace | None:
    if text is None:
        return None
    given = json.loads(text)
    client = given.get("client")
    return types.SimpleNamespace(
        custom=given.get("custom"),
        env=given.get("env"),
        client=types.SimpleNamespace(**client) if isinstance(client, dict) else None,
    )


def _load(handler: str, source: str | None) -> Callable[[object, LambdaContext], object]:
    path, _, name = handler.rpartition(".")
    path = ".".join(part for part in path.split("/") if part not in ("", "."))
    try:
        if source is None:
            module = importlib.import_module(path)
        else:
            module = sys.modules["index"] = types.ModuleType("index")
            module.__file__ = os.path.abspath("index.py")
            exec(compile(source, module.__file__, "exec"), vars(module))
    except ImportError as error:
        message = f"Unable to import module '{path}': {error}"
        raise RuntimeFault("Runtime.ImportModuleError", message) from error
    except SyntaxError as error:
        message = f"Syntax error in module '{path}': {error}"
        raise RuntimeFault("Runtime.UserCodeSyntaxError", message) from error
    found: Callable[[object, LambdaContext], object] | None = getattr(module, name, None)
    if not callable(found):
        message = f"Handler '{name}' missing on module '{path}'"
        raise RuntimeFault("Runtime.HandlerNotFound", message)
    return found


def _plain(value: Any) -> float:
    """DynamoDB's numbers are Decimals, and Lambda lets a handler return them."""
    decimal = sys.modules.get("decimal")
    if decimal is None or not isinstance(value, decimal.Decimal):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return int(value) if value == value.to_integral_value() else float(value)


_encode = json.JSONEncoder(default=_plain, ensure_ascii=False).encode


def _invoke(
    handler: Callable[[object, LambdaContext], object], payload: bytes, context: LambdaContext
) -> bytes:
    try:
        event = json.loads(payload)
    except (ValueError, RecursionError) as error:
        message = f"Unable to unmarshal input: {error}"
        raise RuntimeFault("Runtime.UnmarshalError", message) from None
    result = handler(event, context)
    if isinstance(result, bytes):
        return result
    try:
        return _encode(result).encode(errors="backslashreplace")
    except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
        message = f"Unable to marshal response: {error}"
        raise RuntimeFault("Runtime.MarshalError", message) from None


def _describe(error: BaseException, request_id: str) -> bytes:
    if isinstance(error, RuntimeFault):
        kind, message = error.args
        error = error.__cause__ or error
    else:
        kind, message = type(error).__name__, str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, importlib.__file__)
        and not frame.filename.startswith("<frozen importlib")
    ]
    body = {
        "errorMessage": message[:MAX_MESSAGE_CHARS],
        "errorType": kind,
        "requestId": request_id,
        "stackTrace": traceback.format_list(frames[-MAX_FRAMES:]),
    }
    return json.dumps(body).encode()


def _prepare(root: str) -> None:
    """As on Lambda: the code comes first on the path, and the root logger has a handler."""
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [root] + [place for place in sys.path if os.path.realpath(place) != here]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(  # type: ignore[union-attr]
            encoding="utf-8", errors="backslashreplace", line_buffering=True
        )
    level = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "WARNING").upper().replace("TRACE", "DEBUG")
    logging.basicConfig(stream=sys.stdout, format="[%(levelname)s] %(message)s", level=level)


def _flush() -> None:
    """So that the daemon has an invocation's output before its answer."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except (OSError, ValueError, AttributeError):  # The handler has closed or replaced it.
            pass


def main() -> None:
    daemon, function, source = Daemon(int(sys.argv[1])), dict(os.environ), None
    if sys.argv[2:]:
        with os.fdopen(int(sys.argv[2]), encoding="utf-8") as file:
            source = file.read()
    del sys.argv[1:]
    try:
        _prepare(function["LAMBDA_TASK_ROOT"])
        handler = _load(function["_HANDLER"], source)
    except Exception as error:
        _flush()
        daemon.post("init/error", _describe(error, ""))
        sys.exit(1)
    _flush()
    process = os.getpid()
    headers, payload = daemon.first()
    while True:
        request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        try:
            kind, body = "response", _invoke(handler, payload, LambdaContext(headers, function))
        except Exception as error:
            kind, body = "error", _describe(error, request_id)
        _flush()
        if os.getpid() != process:  # The handler forked, and both halves returned.
            os._exit(0)
        headers, payload = daemon.answer(f"invocation/{request_id}/{kind}", body)


if __name__ == "__main__":
    main()
