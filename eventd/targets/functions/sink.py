"""A function as a sink. It holds nothing: every sink of one function shares that one's pool."""

import hashlib
from collections.abc import Sequence

from eventd.config.targets import FunctionTarget
from eventd.core.model import Delivery, Outcome
from eventd.targets.functions.host import FunctionHost
from eventd.targets.functions.invocation import INVOKE_RULE, Invocation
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
        route, event_id = delivery.route, _event_id(delivery)
        if route.rule == INVOKE_RULE:
            arn, request_id = route.rule_arn, event_id
        elif delivery.batch and not wants_answer:
            arn, request_id = route.arn, _request_id(delivery, event_id)
        else:
            arn, request_id = route.arn, self._host.new_request_id()
        invocation = Invocation(
            as_json(delivery),
            request_id,
            event_id,
            arn if ":function:" in arn else "",
            wants_answer,
        )
        return await self._host.invoke(self._name, self._target, invocation)


def _request_id(delivery: Delivery, event_id: str) -> str:
    """The same at every retry, as on Lambda, and another for each route or copy of the event."""
    identity = f"{delivery.accepted_ms} {delivery.batch} {delivery.item} {event_id}"
    h = hashlib.blake2s(identity.encode(errors="replace"), digest_size=15).hexdigest()
    return f"{h[:8]}-{h[8:12]}-4{h[12:15]}-8{h[15:18]}-{h[18:]}"


def _event_id(delivery: Delivery) -> str:
    """A queue's batch is no event, and has none."""
    try:
        return delivery.id
    except ValueError:
        return ""
