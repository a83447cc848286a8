"""Make one attempt at an AWS call, and classify what comes back. It blocks."""

import re
import ssl
import time
from dataclasses import astuple, dataclass

from botocore import exceptions
from urllib3.exceptions import HTTPError
from urllib3.exceptions import TimeoutError as PoolTimeoutError

from eventd.config.aws import AwsSettings
from eventd.core.model import DELIVERED, Delivery, Outcome, Verdict
from eventd.targets.aws_access import Access
from eventd.targets.aws_clients import AnswerTooLong, Connections, Keys
from eventd.targets.aws_errors import Fault, classify, fault_of
from eventd.targets.aws_services import Entry, Service
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import (
    Unsendable,
    failure,
    is_shortage,
    os_reason,
    postponed,
    timed_out,
)
from eventd.targets.redaction import Redactor

_QUOTED_VALUE = re.compile(r", value: .*(?=, type: <)", re.DOTALL)  # It may be a password.
_TIMEOUTS = (
    TimeoutError,
    PoolTimeoutError,
    exceptions.ConnectTimeoutError,
    exceptions.ReadTimeoutError,
)


@dataclass(slots=True)
class _Signer:
    """Who makes some of an attempt's calls, and where."""

    access: Access
    role_arn: str
    region: str
    keys: Keys | None = None
    may_renew: bool = True


class Caller:
    def __init__(self, settings: AwsSettings, service: Service, timeout_ms: int) -> None:
        self._settings = settings
        self._service = service
        self._timeout_ms = timeout_ms
        self._connections = Connections(service.answer_bytes)

    def call(
        self, access: Access, deliveries: list[Delivery], outcomes: list[Outcome], deadline_s: float
    ) -> None:
        """Sets each outcome as it is learnt. Past the deadline, nothing more is sent."""
        groups: dict[tuple[str, str], dict[int, Entry]] = {}
        for place, delivery in enumerate(deliveries):
            try:
                entry = self._service.entry(delivery)
            except Unsendable as error:
                outcomes[place] = error.outcome
            else:
                role_arn = delivery.route.parameters.get("RoleArn", "")
                where = self._service.region_of(delivery)
                group = (role_arn if self._settings.assume_roles else "", where)
                groups.setdefault(group, {})[place] = entry
        for group, entries in groups.items():
            signer, calls = _Signer(access, *group), [list(entries)]
            while calls:
                places = calls.pop()
                results = self._put(signer, [entries[place] for place in places], deadline_s)
                if not isinstance(results, list):
                    if len(places) > 1 and self._judge(results, signer).code == "INVALID_PARAMETER":
                        # One bad entry can spoil a whole call: find it by halves.
                        calls += [places[len(places) // 2 :], places[: len(places) // 2]]
                        continue
                    results = [results] * len(places)
                for place, result in zip(places, results, strict=True):
                    from_scheduler = deliveries[place].route.from_scheduler
                    outcomes[place] = self._judge(result, signer, from_scheduler)

    def close(self) -> None:
        self._connections.close()

    def _put(
        self, signer: _Signer, entries: list[Entry], deadline_s: float
    ) -> list[Fault | Outcome] | Fault | Outcome:
        """A result for each entry, or one for the whole call."""
        if time.monotonic() > deadline_s:
            return timed_out(self._timeout_ms)
        if problem := self._fetch_keys(signer):
            return problem
        keys, service = signer.keys, self._service
        assert keys is not None
        try:
            clients = signer.access.clients
            client = clients.get(service.client_name, signer.region, self._timeout_ms, keys)
            if time.monotonic() > deadline_s:
                raise TimeoutError
            with self._connections.in_use():
                faults = service.put(client, entries)
            return [faults.get(place, DELIVERED) for place in range(len(entries))]
        except Exception as error:  # botocore's parsers raise anything at a strange answer.
            cause = fault_of(error) or self._judge_error(error, signer)
            drop_tracebacks(error)
        if isinstance(cause, Fault) and cause.rejects_keys:
            signer.access.reject(signer.role_arn, keys)
            if signer.may_renew:  # So that a rotation costs no event one of its attempts.
                signer.may_renew = False
                if problem := self._fetch_keys(signer):
                    return problem
                if signer.keys != keys:
                    return self._put(signer, entries, deadline_s)
        return cause

    def _fetch_keys(self, signer: _Signer) -> Outcome | None:
        """Whatever goes wrong here is no fault of the events, so it is never final."""
        try:
            signer.keys = signer.access.keys(signer.role_arn, signer.region)
        except Exception as error:
            cause = self._judge(fault_of(error) or self._judge_error(error, signer), signer)
            drop_tracebacks(error)
            if cause.verdict is Verdict.POSTPONED:
                return cause
            what = f"cannot assume {signer.role_arn}" if signer.role_arn else "no AWS credentials"
            code = cause.code if cause.verdict is Verdict.RETRY else "NO_PERMISSIONS"
            return failure(Verdict.RETRY, f"{what}: {cause.error}", code)
        return None

    def _judge(
        self, result: Fault | Outcome, signer: _Signer, from_scheduler: bool = False
    ) -> Outcome:
        if isinstance(result, Outcome):
            return result
        verdict, code = classify(result)
        # Scheduler's dead letters carry the service's own code.
        own_code = from_scheduler and re.fullmatch(r"[A-Za-z][A-Za-z0-9.]{0,99}", result.code)
        return failure(verdict, self._hide(str(result), signer), result.code if own_code else code)

    def _judge_error(self, error: Exception, signer: _Signer) -> Outcome:
        if is_shortage(error):
            return postponed(error)
        if isinstance(error, _TIMEOUTS):
            return timed_out(self._timeout_ms)
        if isinstance(error, Unsendable):
            return error.outcome
        if isinstance(error, exceptions.ParamValidationError):
            return Unsendable(_QUOTED_VALUE.sub("", str(error))).outcome
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | HTTPError):
            return failure(Verdict.RETRY, _connection_trouble(error), "CONNECTION_FAILURE")
        if isinstance(error, exceptions.NoCredentialsError):
            reason = "give keys or a profile in [aws]"
        elif isinstance(error, exceptions.BotoCoreError):
            reason = self._hide(str(error), signer)
        elif isinstance(error, AnswerTooLong):
            reason = f"the answer is over the limit of {self._service.answer_bytes >> 20}MiB"
        elif isinstance(error, OSError) and error.filename:
            reason = f"{error.filename}: {os_reason(error)}"
        else:
            reason = f"the answer is not the service's ({type(error).__name__})"
        return failure(Verdict.RETRY, reason, "SDK_CLIENT_ERROR")

    def _hide(self, text: str, signer: _Signer) -> str:
        in_use = (signer.keys, signer.access.own_keys)
        return Redactor(key for keys in in_use if keys for key in astuple(keys) if key).hide(text)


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
