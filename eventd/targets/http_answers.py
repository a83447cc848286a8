"""What an HTTP answer, or the lack of one, means for a delivery."""

import re
import socket
import ssl
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError

from eventd.core.model import DELIVERED, Outcome, Verdict
from eventd.targets.address_guard import AddressRefused
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import answered, failure, is_shortage, os_reason, postponed, timed_out
from eventd.targets.redaction import Redactor
from eventd.targets.sink import WHOLE_ANSWER_BYTES

MAX_RETRY_AFTER_MS = 24 * 3_600_000
MAX_QUOTED_BYTES = 4096
_QUOTED_SUCCESS_BYTES = 512
_SILENT_SUCCESSES = {status: answered(DELIVERED, status, "") for status in range(200, 300)}
_RETRIED = {401, 407, 409, 429}  # As EventBridge does, besides 5xx.
_MAY_BE_REPEATED = {408, 421, 425}  # As HTTP itself allows, like 413 with a Retry-After.
_CODES = {
    401: "NO_PERMISSIONS",
    403: "NO_PERMISSIONS",
    404: "NO_RESOURCE",
    407: "NO_PERMISSIONS",
    410: "NO_RESOURCE",
    429: "THROTTLING",
}


class Answer(NamedTuple):
    status: int
    reason: str = ""
    retry_after: str = ""
    body: bytes = b""
    whole: bool = True  # False if the body was too long, too slow or broken off.


class CaFileUnreadable(OSError):
    """It was good when the configuration was loaded, but is no longer."""


def retry_after_ms(value: str, now_s: float) -> int | None:
    """The wait that a Retry-After header asks for: 0 if unreadable, None for "never again"."""
    if re.fullmatch(r"[+-]?[0-9]+(\.[0-9]+)?", value.strip()):
        wait_s = float(value)
        if wait_s < 0:
            return None
    else:
        try:
            moment = parsedate_to_datetime(value)
            wait_s = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now_s
        except (ValueError, OverflowError):
            return 0
    return round(min(max(wait_s * 1000, 0), MAX_RETRY_AFTER_MS))


def judge_answer(answer: Answer, redactor: Redactor, *, as_aws: bool = True) -> Outcome:
    is_success = answer.status in _SILENT_SUCCESSES
    if is_success and not answer.body:
        return _SILENT_SUCCESSES[answer.status]
    limit_bytes = _QUOTED_SUCCESS_BYTES if is_success else MAX_QUOTED_BYTES
    text = answer.body[:limit_bytes].decode(errors="ignore")
    whole = answer.whole and len(answer.body) <= limit_bytes
    text = redactor.hide(text) if whole else redactor.hide_in_beginning(text)
    outcome = DELIVERED if is_success else _judge_failure(answer, text, redactor, as_aws)
    return answered(outcome, answer.status, text)


def with_whole_body(outcome: Outcome, answer: Answer | None) -> tuple[Outcome, bytes]:
    """For `Sink.call`, to which a part of an answer is of no use."""
    if answer is None or outcome.verdict is not Verdict.DELIVERED:
        return outcome, b""
    if answer.whole:
        return outcome, answer.body
    reason = f"the answer was broken off, or is over the limit of {WHOLE_ANSWER_BYTES:,} bytes"
    return failure(Verdict.RETRY, reason, "ERROR_FROM_TARGET"), b""


def _judge_failure(answer: Answer, text: str, redactor: Redactor, as_aws: bool) -> Outcome:
    status = answer.status
    if 300 <= status < 400:
        text = "redirects are not followed"
    text = text.strip() or redactor.hide(answer.reason)
    error = f"{status}: {text}" if text else str(status)
    code = _CODES.get(status, "INVALID_PARAMETER" if 400 <= status < 500 else "UNKNOWN")
    may_be_repeated = status in _MAY_BE_REPEATED or (status == 413 and answer.retry_after)
    if status < 500 and status not in _RETRIED and (as_aws or not may_be_repeated):
        return failure(Verdict.REFUSED, error, code)
    wait_ms = retry_after_ms(answer.retry_after, time.time()) if answer.retry_after else 0
    if wait_ms is None:
        return failure(Verdict.REFUSED, f"{error} (a negative Retry-After ends the retries)", code)
    return failure(Verdict.RETRY, error, code, wait_ms)


def judge_error(error: Exception, timeout_ms: int) -> Outcome:
    """aiohttp's own messages are never used: they quote the URL and the server's bytes."""
    drop_tracebacks(error)
    if is_shortage(error):
        return postponed(error)
    if isinstance(error, TimeoutError):
        return timed_out(timeout_ms)
    if isinstance(refusal := getattr(error, "os_error", None), AddressRefused):
        return failure(Verdict.REFUSED, str(refusal.strerror), "NO_PERMISSIONS")
    return failure(Verdict.RETRY, _cause(error), "CONNECTION_FAILURE")


def _cause(error: BaseException) -> str:
    if isinstance(error, CaFileUnreadable):
        return "cannot read ca_file"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        error = error.certificate_error
    elif isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    elif isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    match error:
        case ssl.SSLCertVerificationError():
            return f"TLS certificate refused: {error.verify_message}"
        case ssl.SSLError():
            reason = getattr(error, "reason", None) or "the connection broke"
            return f"TLS failed: {reason.lower().replace('_', ' ')}"
        case socket.gaierror():
            return f"host name not resolved: {os_reason(error)}"
        case HttpProcessingError():
            return "the answer is not valid HTTP"
        case aiohttp.InvalidURL():
            return "the URL is not valid"
        case OSError() if error.errno is not None:
            return os_reason(error)
        case aiohttp.ClientConnectionError() | ConnectionError():
            return "connection closed before an answer"
    return f"connection failed ({type(error).__name__})"
