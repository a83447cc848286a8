"""Which of AWS's error codes are worth another try, and the dead-letter code of each."""

import re
from typing import NamedTuple

from eventd.core.model import Verdict

_OWN_KEYS = re.compile(
    "(ExpiredToken|RequestExpired|RequestTimeTooSkewed|InvalidSignature|IncompleteSignature"
    "|SignatureDoesNotMatch|InvalidClientTokenId|UnrecognizedClient|InvalidSecurity"
    "|MissingAuthenticationToken|InvalidAccessKeyId|TokenRefreshRequired|AuthFailure)(Exception)?"
    "|InvalidToken"
)
# By what a code contains. The first that matches decides.
_CLASSES = [
    (re.compile(words), verdict, code)
    for words, verdict, code in (
        ("Throttl|TooManyRequests|ThroughputExceeded|SlowDown", Verdict.RETRY, "THROTTLING"),
        ("LimitExceeded|OverLimit|QuotaExceeded", Verdict.RETRY, "RESOURCE_LIMIT_EXCEEDED"),
        ("RequestTimeout", Verdict.RETRY, "TIMEOUT"),
        (
            "Unavailable|NotReady|ResourceConflict|^Internal|^Retryable|Insufficient.*Capacity"
            "|ConcurrentModification|Transaction(InProgress|Conflict)|PriorRequestNotComplete"
            "|CodeArtifactUser(Pending|Deleted)|SnapStartRegeneration|EFSIO"
            "|IDPCommunicationError|ReplicatedWriteConflict|BadDigest",
            Verdict.RETRY,
            "ERROR_FROM_TARGET",
        ),
        ("AccessDenied|Authoriz|Unauthorized", Verdict.REFUSED, "NO_PERMISSIONS"),
        ("NotFound|NonExistent|DoesNotExist|Deleting", Verdict.REFUSED, "NO_RESOURCE"),
        ("AlreadyExists", Verdict.REFUSED, "RESOURCE_ALREADY_EXISTS"),
        ("^K(MS|ms)|InvalidKMS", Verdict.REFUSED, "NO_PERMISSIONS"),  # The key cannot be used.
    )
]
_BY_STATUS = {
    403: (Verdict.REFUSED, "NO_PERMISSIONS"),
    404: (Verdict.REFUSED, "NO_RESOURCE"),
    408: (Verdict.RETRY, "TIMEOUT"),
    429: (Verdict.RETRY, "THROTTLING"),
}


class Fault(NamedTuple):
    """A service's error for a call or for one of its entries."""

    code: str
    message: str
    status: int

    @property
    def rejects_keys(self) -> bool:
        return _OWN_KEYS.fullmatch(self.code) is not None

    def __str__(self) -> str:
        # A complaint about a signature quotes the request, session token and all.
        message = "check the [aws] keys" if self.rejects_keys else self.message
        return f"{self.code}: {message}" if message else self.code


def fault_of(error: Exception) -> Fault | None:
    """The service's answer, if the error is botocore's report of one."""
    from botocore.exceptions import ClientError  # Not before a call has loaded botocore.

    if not isinstance(error, ClientError):
        return None
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    details = error.response.get("Error", {})
    return Fault(str(details.get("Code") or status), str(details.get("Message") or ""), status)


UNANSWERED = Fault("InvalidAnswer", "the service did not confirm the entry", 500)


def classify(fault: Fault) -> tuple[Verdict, str]:
    if fault.rejects_keys:  # Stale keys are the daemon's trouble, not the event's.
        return Verdict.RETRY, "NO_PERMISSIONS"
    for pattern, verdict, code in _CLASSES:
        if pattern.search(fault.code) and (verdict is Verdict.RETRY or fault.status < 500):
            return verdict, code
    if not 400 <= fault.status < 500:
        return Verdict.RETRY, "ERROR_FROM_TARGET"
    return _BY_STATUS.get(fault.status, (Verdict.REFUSED, "INVALID_PARAMETER"))
