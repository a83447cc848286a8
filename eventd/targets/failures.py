"""Word a failed attempt: short, on one line, cause first, and free of secrets."""

import errno
import html
import json
import os
import re
import socket
import ssl
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from eventd.config.values import Secret
from eventd.core.error_text import is_out_of_threads
from eventd.core.model import ANSWER_CHARS, Outcome, Verdict
from eventd.core.units import format_duration, shorten
from eventd.targets.error_chain import error_chain
from eventd.targets.sink import MAX_ERROR_CHARS

HIDDEN = "***"
SHORTEST_TOKEN_CHARS = 8  # Anything shorter could well be part of an ordinary word.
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


def secret_values(settings: Iterable[Secret]) -> list[str]:
    """All but the short values written in place, such as "1" or "debug"."""
    return [s.value for s in settings if not s.in_place or len(s.value) >= SHORTEST_TOKEN_CHARS]


class Redactor:
    """Hides secrets that a target echoes, whole or by the word, as they are or escaped."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = [secret for secret in secrets if secret.strip()]

    @cached_property
    def _spellings(self) -> list[str]:
        """Longest first, so that none is left half hidden by another."""
        words = [word for secret in self.secrets for word in secret.split()]
        found = set()
        for text in self.secrets + [word for word in words if len(word) >= SHORTEST_TOKEN_CHARS]:
            data = text.encode(errors="replace")
            in_json = json.dumps(text)[1:-1]  # Only `json` writes \u escapes, as many servers do.
            found |= {text, data.decode("latin-1"), html.escape(text)}
            found |= {in_json, in_json.replace("/", "\\/"), quote(data), quote_plus(data)}
        return sorted(found, key=len, reverse=True)

    @property
    def longest_chars(self) -> int:
        return len(self._spellings[0]) if self._spellings else 0

    def hide(self, text: str) -> str:
        for spelling in self._spellings:
            if len(spelling) >= SHORTEST_TOKEN_CHARS:
                text = text.replace(spelling, HIDDEN)
            elif spelling in text:
                before = r"(?<![^\W_])" if spelling[0].isalnum() else ""
                text = re.sub(rf"{before}{re.escape(spelling)}(?![^\W_])", HIDDEN, text)
        return text

    def hide_in_beginning(self, text: str) -> str:
        """As `hide`, for text that may have been cut off in the middle of a secret."""
        text = self.hide(text)
        for spelling in self._spellings:
            start = text.find(spelling[:3], max(0, len(text) - len(spelling)))
            while start >= 0 and not spelling.startswith(text[start:]):
                start = text.find(spelling[:3], start + 1)
            if start >= 0:
                text = text[:start] + HIDDEN
        return text
