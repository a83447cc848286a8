"""A target named by an AWS ARN, called through botocore in threads of its own."""

import asyncio
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from eventd.config.targets import AwsTarget
from eventd.core.aws_arn import parse_arn
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.targets.aws_services import SERVICES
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
    from eventd.targets.aws_caller import Caller


class AwsSink(Sink):
    descriptors = 2  # A connection, and the CA bundle that botocore reads for each new one.

    def __init__(self, name: str, target: AwsTarget) -> None:
        resource = parse_arn(target.resource_arn, target.aws.region)
        if resource is None:
            raise ValueError(f"{target.resource_arn} is not an ARN that eventd can call")
        self._target = target
        self._service = SERVICES[resource.service](resource)
        self._workers = Workers(name, target.concurrency)
        self._caller: Caller | None = None
        self._making = threading.Lock()
        self._closed = False
        self.batch_count = self._service.batch_count
        self.batch_bytes = self._service.batch_bytes

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        timeout_s = self._target.timeout_ms / 1000
        # Filled in by the thread as it goes, so that a timeout spoils only what is unanswered.
        outcomes = [timed_out(self._target.timeout_ms)] * len(deliveries)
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

    async def close(self) -> None:
        self._closed = True
        await self._workers.close()
        if self._caller is not None:
            self._caller.close()

    def _call(self, deliveries: list[Delivery], outcomes: list[Outcome], deadline_s: float) -> None:
        with self._making:
            if self._caller is None:
                require_descriptors()  # urllib3 gives up IPv6 for good if it loads without one.
                from eventd.targets.aws_caller import Caller  # botocore is slow to load, and large.

                self._caller = Caller(self._target, self._service)
        try:
            self._caller.call(deliveries, outcomes, deadline_s)
        finally:
            if self._closed:  # This call was abandoned, and may have connected since.
                self._caller.close()
