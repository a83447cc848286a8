"""Word a failed attempt: short, on one line, and cause first."""

import errno
import os
import re
import socket
import ssl
from contextlib import ExitStack

from msgspec.structs import replace

from eventd.core.error_text import is_out_of_threads
from eventd.core.model import ANSWER_CHARS, Outcome, Verdict
from eventd.core.units import format_duration, shorten
from eventd.targets.error_chain import error_chain
from eventd.targets.sink import MAX_ERROR_CHARS

SPARE_DESCRIPTORS = 4  # With fewer free, a library may just have run out and said something else.
_SHORTAGES = {
    errno.EMFILE: "file descriptors",
    errno.ENFILE: "file descriptors",
    errno.EAGAIN: "processes",
    errno.ENOMEM: "memory",
    errno.ENOBUFS: "memory",
}
# What a file that could not be opened turns into: /etc/hosts, a CA's certificate, a C module.
_DISGUISES = (socket.gaierror, ssl.SSLCertVerificationError, ImportError)
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


class Unsendable(Exception):
    """This event cannot be put into a request, however often it is tried."""

    @property
    def outcome(self) -> Outcome:
        return failure(Verdict.REFUSED, str(self), "INVALID_PARAMETER")


def one_line(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text).strip()


def failure(verdict: Verdict, error: str, code: str, retry_after_ms: int = 0) -> Outcome:
    return Outcome(verdict, shorten(one_line(error), MAX_ERROR_CHARS), code, retry_after_ms)


def answered(outcome: Outcome, status: int | None, text: str) -> Outcome:
    """With what the target said, whose secrets have been hidden."""
    return replace(outcome, status=status, answer=shorten(one_line(text), ANSWER_CHARS))


def timed_out(timeout_ms: int) -> Outcome:
    return Outcome(Verdict.RETRY, f"timed out after {format_duration(timeout_ms)}", "TIMEOUT")


def is_shortage(error: BaseException) -> bool:
    """Whether eventd itself ran out of descriptors, threads, processes or memory.

    Ask promptly: some errors give no cause, and are judged by how many descriptors are free now.
    """
    return _lacking(error) is not None


def postponed(error: BaseException) -> Outcome:
    """The outcome of a shortage."""
    lacking = _lacking(error) or "file descriptors"
    return Outcome(Verdict.POSTPONED, f"eventd ran out of {lacking}", "INTERNAL_ERROR")


def require_descriptors() -> None:
    """Raise the system's error unless a few are free."""
    with ExitStack() as opened:
        for _ in range(SPARE_DESCRIPTORS):
            opened.callback(os.close, os.open("/", os.O_RDONLY))


def _lacking(error: BaseException) -> str | None:
    chain = error_chain(error)
    for link in chain:
        match link:
            case MemoryError() | socket.gaierror(errno=socket.EAI_MEMORY):
                return "memory"
            case RuntimeError() if is_out_of_threads(link):
                return "threads"
            case ssl.SSLError():
                pass  # Its errno is OpenSSL's, not the system's.
            case OSError(errno=int(number)) if number in _SHORTAGES:
                return _SHORTAGES[number]
    if any(isinstance(link, _DISGUISES) for link in chain):
        try:
            require_descriptors()
        except OSError as refusal:
            return _SHORTAGES.get(refusal.errno or 0)
    return None


def os_reason(error: OSError) -> str:
    """The system's words alone, without the address or path that Python adds."""
    if error.errno is not None and error.errno > 0:
        reason = os.strerror(error.errno)
    else:
        reason = error.strerror or str(error) or type(error).__name__
    return reason[0].lower() + reason[1:]
