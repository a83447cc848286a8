"""A function as a sink. It holds nothing: every sink of one function shares that one's pool."""

from collections.abc import Sequence

from eventd.config.targets import FunctionTarget
from eventd.core.model import Delivery, Outcome
from eventd.targets.functions.host import FunctionHost
from eventd.targets.functions.invocation import Invocation
from eventd.targets.payloads import as_json
from eventd.targets.sink import Sink


class FunctionSink(Sink):
    may_be_cut_short = False
    descriptors = 0  # The host counts its workers', which outlast any sink.

    def __init__(self, name: str, target: FunctionTarget, host: FunctionHost) -> None:
        self._name = name
        self._target = target
        self._host = host

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        (delivery,) = deliveries
        outcome, _ = await self._invoke(delivery, wants_answer=False)
        return [outcome]

    async def call(self, delivery: Delivery) -> tuple[Outcome, bytes]:
        """After a failure, the answer is Lambda's form of the error."""
        return await self._invoke(delivery, wants_answer=True)

    async def _invoke(self, delivery: Delivery, *, wants_answer: bool) -> tuple[Outcome, bytes]:
        arn = delivery.route.arn
        invocation = Invocation(
            as_json(delivery),
            self._host.new_request_id(),
            _event_id(delivery),
            arn if ":function:" in arn else "",
            wants_answer,
        )
        return await self._host.invoke(self._name, self._target, invocation)


def _event_id(delivery: Delivery) -> str:
    """A queue's batch is no event, and has none."""
    try:
        return delivery.id
    except ValueError:
        return ""
