"""Make one attempt at an AWS call, and classify what comes back. It blocks."""

import re
import ssl
import time

from botocore import exceptions
from urllib3.exceptions import HTTPError
from urllib3.exceptions import TimeoutError as PoolTimeoutError

from eventd.config.targets import AwsTarget
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.aws_clients import AnswerTooLong, Connections, shared_client
from eventd.targets.aws_services import Entry, Fault, Service
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import (
    Redactor,
    Unsendable,
    failure,
    is_shortage,
    os_reason,
    postponed,
    timed_out,
)

# Services' error codes, by what they contain. The first that matches decides.
_OWN_KEYS = re.compile(
    "ExpiredToken|RequestExpired|RequestTimeTooSkewed|Signature|InvalidClientTokenId"
    "|UnrecognizedClient|InvalidSecurity|MissingAuthenticationToken"
)
_CLASSES = (
    (re.compile("Throttl|TooManyRequests|ThroughputExceeded"), Verdict.RETRY, "THROTTLING"),
    (re.compile("LimitExceeded|OverLimit"), Verdict.RETRY, "RESOURCE_LIMIT_EXCEEDED"),
    (re.compile("RequestTimeout"), Verdict.RETRY, "TIMEOUT"),
    (re.compile("Unavailable|NotReady|ResourceConflict"), Verdict.RETRY, "ERROR_FROM_TARGET"),
    (re.compile("AccessDenied|Authoriz"), Verdict.REFUSED, "NO_PERMISSIONS"),
    (re.compile("NotFound|NonExistent|DoesNotExist|Deleting"), Verdict.REFUSED, "NO_RESOURCE"),
    (re.compile("AlreadyExists"), Verdict.REFUSED, "RESOURCE_ALREADY_EXISTS"),
)
_BY_STATUS = {
    403: (Verdict.REFUSED, "NO_PERMISSIONS"),
    404: (Verdict.REFUSED, "NO_RESOURCE"),
    408: (Verdict.RETRY, "TIMEOUT"),
    429: (Verdict.RETRY, "THROTTLING"),
}
_TIMEOUTS = (
    TimeoutError,
    PoolTimeoutError,
    exceptions.ConnectTimeoutError,
    exceptions.ReadTimeoutError,
)


class Caller:
    def __init__(self, target: AwsTarget, service: Service) -> None:
        self._target = target
        self._service = service
        self._connections = Connections()
        keys = (target.aws.access_key_id, target.aws.secret_access_key, target.aws.session_token)
        self._redactor = Redactor(key.value for key in keys if key is not None)

    def call(self, deliveries: list[Delivery], outcomes: list[Outcome], deadline_s: float) -> None:
        """Sets each outcome as it is learnt. Past the deadline, nothing more is sent."""
        entries: dict[int, Entry] = {}
        for place, delivery in enumerate(deliveries):
            try:
                entries[place] = self._service.entry(delivery)
            except Unsendable as error:
                outcomes[place] = error.outcome
        calls = [list(entries)] if entries else []
        while calls:
            places = calls.pop()
            try:
                results = self._put([entries[place] for place in places], deadline_s)
            except Exception as error:  # botocore's parsers raise anything at a strange answer.
                cause = _fault_of(error) or self._judge_error(error)
                drop_tracebacks(error)
                if len(places) > 1 and self._judge(cause).code == "INVALID_PARAMETER":
                    # One bad entry can spoil a whole call: find it by halves, and spare the rest.
                    calls += [places[len(places) // 2 :], places[: len(places) // 2]]
                    continue
                results = [cause] * len(places)
            for place, result in zip(places, results, strict=True):
                outcomes[place] = self._judge(result, deliveries[place].route.from_scheduler)

    def close(self) -> None:
        self._connections.close()

    def _put(self, entries: list[Entry], deadline_s: float) -> list[Fault | Outcome]:
        target, resource = self._target, self._service.resource
        client = shared_client(target.aws, resource.service, resource.region, target.timeout_ms)
        if time.monotonic() > deadline_s:
            raise TimeoutError
        with self._connections.in_use():
            faults = self._service.put(client, entries)
        return [faults.get(place, DELIVERED) for place in range(len(entries))]

    def _judge(self, result: Fault | Outcome, from_scheduler: bool = False) -> Outcome:
        if isinstance(result, Outcome):
            return result
        verdict, code = _classify(result)
        # A complaint about a signature quotes the request, session token and all.
        message = "check the [aws] keys" if _OWN_KEYS.search(result.code) else result.message
        error = self._redactor.hide(f"{result.code}: {message}" if message else result.code)
        # Scheduler's dead letters carry the service's own code.
        own_code = from_scheduler and re.fullmatch(r"[A-Za-z.]{1,100}", result.code)
        return failure(verdict, error, result.code if own_code else code)

    def _judge_error(self, error: Exception) -> Outcome:
        if is_shortage(error):
            return postponed(error)
        if isinstance(error, _TIMEOUTS):
            return timed_out(self._target.timeout_ms)
        if isinstance(error, exceptions.ParamValidationError):
            return failure(Verdict.REFUSED, str(error), "INVALID_PARAMETER")
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | HTTPError):
            return failure(Verdict.RETRY, _connection_trouble(error), "CONNECTION_FAILURE")
        if isinstance(error, exceptions.NoCredentialsError):
            reason = "no AWS credentials; give keys or a profile in [aws]"
        elif isinstance(error, exceptions.BotoCoreError):
            reason = self._redactor.hide(str(error))
        elif isinstance(error, AnswerTooLong):
            reason = "the answer is over the limit of 1MiB"
        else:
            reason = f"the answer is not the service's ({type(error).__name__})"
        return failure(Verdict.RETRY, reason, "SDK_CLIENT_ERROR")


def _fault_of(error: Exception) -> Fault | None:
    if not isinstance(error, exceptions.ClientError):
        return None
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    details = error.response.get("Error", {})
    return Fault(str(details.get("Code") or status), str(details.get("Message") or ""), status)


def _classify(fault: Fault) -> tuple[Verdict, str]:
    if _OWN_KEYS.search(fault.code):  # Stale keys are the daemon's trouble, not the event's.
        return Verdict.RETRY, "NO_PERMISSIONS"
    for pattern, verdict, code in _CLASSES:
        if pattern.search(fault.code) and (verdict is Verdict.RETRY or fault.status < 500):
            return verdict, code
    if not 400 <= fault.status < 500:
        return Verdict.RETRY, "ERROR_FROM_TARGET"
    return _BY_STATUS.get(fault.status, (Verdict.REFUSED, "INVALID_PARAMETER"))


def _connection_trouble(error: BaseException) -> str:
    """botocore's messages quote the URL, so look for the system's error beneath them."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {(cause.reason or 'error').lower().replace('_', ' ')}"
        if isinstance(cause, OSError) and cause.errno is not None:
            return os_reason(cause)
        cause = cause.__cause__ or cause.__context__
    return "connection closed before an answer"
