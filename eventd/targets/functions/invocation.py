"""One call of a function, and what came of it."""

from dataclasses import dataclass

import orjson

MAX_ANSWER_BYTES = 6_291_556  # Lambda's.
INVOKE_RULE = "lambda:Invoke"  # The route of an asynchronous Invoke. No rule can have this name.


@dataclass(slots=True)
class Invocation:
    payload: bytes  # JSON.
    request_id: str
    event_id: str = ""  # For the log.
    arn: str = ""  # As the caller named the function, if by an ARN.
    wants_answer: bool = True  # Otherwise only its start is kept.
    client_context: bytes = b""  # One line of JSON.
    log_tail: bytearray | None = None  # Given, it gets the end of the output.


@dataclass(slots=True)
class Result:
    body: bytes  # The answer, or Lambda's form of an error.
    error_code: str = ""  # A dead letter's code. Empty for a success.

    @classmethod
    def fault(cls, kind: str, message: str, code: str = "ERROR_FROM_TARGET") -> "Result":
        return cls(orjson.dumps({"errorType": kind, "errorMessage": message}), code)
