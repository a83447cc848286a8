"""A target named by an AWS ARN, called through botocore in threads of its own."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from eventd.config.targets import AwsTarget
from eventd.core.aws_arn import parse_arn
from eventd.core.model import Delivery, Outcome, Verdict
from eventd.targets.aws_services import SERVICES
from eventd.targets.failures import failure, os_reason, timed_out
from eventd.targets.sink import Sink
from eventd.targets.workers import Workers

if TYPE_CHECKING:
    from eventd.targets.aws_caller import Caller


class AwsSink(Sink):
    def __init__(self, name: str, target: AwsTarget) -> None:
        resource = parse_arn(target.resource_arn, target.aws.region)
        if resource is None:
            raise ValueError(f"{target.resource_arn} is not an ARN that eventd can call")
        self._target = target
        self._service = SERVICES[resource.service](resource)
        self._workers = Workers(name, target.concurrency)
        self._caller: Caller | None = None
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
        except OSError as error:
            return [failure(Verdict.RETRY, os_reason(error), "INTERNAL_ERROR")] * len(deliveries)
        return outcomes.copy()

    async def close(self) -> None:
        await self._workers.close()

    def _call(self, deliveries: list[Delivery], outcomes: list[Outcome], deadline_s: float) -> None:
        if self._caller is None:
            from eventd.targets.aws_caller import Caller  # botocore is slow to import, and large.

            self._caller = Caller(self._target, self._service)
        self._caller.call(deliveries, outcomes, deadline_s)
