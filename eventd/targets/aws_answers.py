"""The calls that wait for a function or a state machine, and bring back what it answered."""

from typing import Any

import orjson

from eventd.core.model import Delivery
from eventd.targets.aws_errors import UNANSWERED, Fault
from eventd.targets.aws_services import Entry, Faults, ResourceService
from eventd.targets.sink import WHOLE_ANSWER_BYTES

_FAILED = 500  # Whatever it failed of, another attempt may do better.


class Answering(ResourceService):
    """The answer goes into the entry's `answers`, which are its route's."""

    answer_bytes = WHOLE_ANSWER_BYTES + 1024

    def entry(self, delivery: Delivery) -> Entry:
        return {"payload": delivery.payload, "answers": delivery.route.parameters["answers"]}


class LambdaCall(Answering):
    def put(self, client: Any, entries: list[Entry]) -> Faults:
        (entry,) = entries
        answer = client.invoke(FunctionName=self.resource.arn, Payload=entry["payload"])
        body = answer["Payload"].read()
        if "FunctionError" in answer:
            return {0: _function_fault(body)}
        entry["answers"].append(body)
        return {} if answer["StatusCode"] == 200 else {0: UNANSWERED}


class StateMachineCall(Answering):
    def put(self, client: Any, entries: list[Entry]) -> Faults:
        (entry,) = entries
        answer = client.start_sync_execution(
            stateMachineArn=self.resource.arn, input=entry["payload"].decode(errors="replace")
        )
        if "status" not in answer:
            return {0: UNANSWERED}
        if answer["status"] != "SUCCEEDED":
            return {
                0: Fault(answer.get("error", answer["status"]), answer.get("cause", ""), _FAILED)
            }
        entry["answers"].append(answer.get("output", "").encode(errors="replace"))
        return {}


ANSWERING: dict[str, type[Answering]] = {"lambda": LambdaCall, "stepfunctions": StateMachineCall}


def _function_fault(body: bytes) -> Fault:
    try:
        error = orjson.loads(body)
        return Fault(str(error.get("errorType", "Unhandled")), str(error["errorMessage"]), _FAILED)
    except (ValueError, AttributeError, KeyError):
        return Fault("Unhandled", "the function failed", _FAILED)
