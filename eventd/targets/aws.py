"""A target named by an AWS ARN, called through botocore in threads of its own."""

import asyncio
import threading
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from eventd.config.aws import AwsSettings
from eventd.config.targets import AwsTarget
from eventd.core.aws_arn import SdkAction, parse_arn, parse_sdk_action
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.targets.aws_answers import ANSWERING
from eventd.targets.aws_services import SERVICES, Service
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import (
    failure,
    is_shortage,
    os_reason,
    postponed,
    require_descriptors,
    timed_out,
)
from eventd.targets.sink import Sink
from eventd.targets.workers import Workers

if TYPE_CHECKING:
    from eventd.targets.aws_access import Access
    from eventd.targets.aws_caller import Caller

# A universal target's call does its work before it answers, and a function may run for 15 minutes.
UNIVERSAL_TIMEOUT_MS = 60_000
INVOKE_TIMEOUT_MS = 16 * 60_000
CALL_TIMEOUT_MS = 5 * 60_000  # As long as AWS gives a pipe's batch.
_finding_access = threading.Lock()


def forget_credentials() -> None:
    """Have the next call read AWS's files, and assume its role, again. Calls in flight go on."""
    _access.cache_clear()


@lru_cache(maxsize=2)
def _access(settings: AwsSettings) -> "Access":
    from eventd.targets.aws_access import Access

    return Access(settings)


class AwsSink(Sink):
    descriptors = 2  # A connection, and the CA bundle that botocore reads for each new one.

    def __init__(self, name: str, target: AwsTarget, *, waits: bool = False) -> None:
        """One that `waits` is only for another's `call`."""
        self._settings = target.aws
        self._timeout_ms: int = target.timeout_ms
        self._service: Service | SdkAction
        self._waiting: AwsSink | None = None
        resource = parse_arn(target.resource_arn, target.aws.region)
        if resource and waits:
            self._service, self._timeout_ms = ANSWERING[resource.service](resource), CALL_TIMEOUT_MS
        elif resource:
            if resource.service in ANSWERING:
                self._waiting = AwsSink(name, target, waits=True)
            self._service = service = SERVICES[resource.service](resource)
            self.batch_count, self.batch_bytes = service.batch_count, service.batch_bytes
        elif action := parse_sdk_action(target.resource_arn):
            self._service = action
            is_invoke = action == ("lambda", "invoke")
            self._timeout_ms = INVOKE_TIMEOUT_MS if is_invoke else UNIVERSAL_TIMEOUT_MS
        else:
            raise ValueError(f"{target.resource_arn} is not an ARN that eventd can call")
        self._workers = Workers(name, target.concurrency)
        self._caller: Caller | None = None
        self._making = threading.Lock()
        self._closed = False

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        timeout_s = self._timeout_ms / 1000
        # Filled in by the thread as it goes, so that a timeout spoils only what is unanswered.
        outcomes = [timed_out(self._timeout_ms)] * len(deliveries)
        try:
            async with asyncio.timeout(timeout_s):
                deadline_s = time.monotonic() + timeout_s
                await self._workers.run(partial(self._call, list(deliveries), outcomes, deadline_s))
        except TimeoutError:
            pass
        except (OSError, MemoryError, ImportError) as error:
            if is_shortage(error):
                outcome = postponed(error)
            elif isinstance(error, OSError):
                outcome = failure(Verdict.RETRY, os_reason(error), "INTERNAL_ERROR")
            else:
                raise
            drop_tracebacks(error)
            return [outcome] * len(deliveries)
        return outcomes.copy()

    async def call(self, delivery: Delivery) -> tuple[Outcome, bytes]:
        if self._waiting is None:
            return await super().call(delivery)
        answers: list[bytes] = []
        route = replace(delivery.route, parameters=delivery.route.parameters | {"answers": answers})
        (outcome,) = await self._waiting.send([replace(delivery, route=route)])
        return outcome, b"".join(answers)

    async def close(self) -> None:
        self._closed = True
        if self._waiting is not None:
            await self._waiting.close()
        await self._workers.close()
        if self._caller is not None:
            self._caller.close()

    def _call(self, deliveries: list[Delivery], outcomes: list[Outcome], deadline_s: float) -> None:
        with self._making:
            if self._caller is None:
                self._caller = self._make_caller()
        with _finding_access:
            access = _access(self._settings)
        try:
            self._caller.call(access, deliveries, outcomes, deadline_s)
        finally:
            if self._closed:  # This call was abandoned, and may have connected since.
                self._caller.close()

    def _make_caller(self) -> "Caller":
        require_descriptors()  # urllib3 gives up IPv6 for good if it loads without one.
        from eventd.targets.aws_caller import Caller  # botocore is slow to load, and large.
        from eventd.targets.aws_universal import Universal

        service = self._service
        if isinstance(service, SdkAction):
            service = Universal(service, self._settings.region)
        return Caller(self._settings, service, self._timeout_ms)
