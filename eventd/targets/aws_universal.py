"""Scheduler's universal targets: any action of any service, with the input as its request."""

import uuid
from datetime import UTC, datetime
from typing import Any

import orjson
from botocore import xform_name

from eventd.core.arn import split_arn
from eventd.core.aws_arn import SdkAction
from eventd.core.model import Delivery
from eventd.core.units import shorten
from eventd.targets.aws_clients import AnswerTooLong
from eventd.targets.aws_errors import UNANSWERED, Fault
from eventd.targets.aws_models import actions_of, client_name, pascal_case
from eventd.targets.aws_services import Entry, Faults, Service, delivery_key
from eventd.targets.failures import Unsendable

# Where actions on several items say, in a success, that some of them failed.
_FAILED_ITEMS = (
    "Failed",
    "FailedEntryCount",
    "FailedPutCount",
    "FailedRecordCount",
    "UnprocessedItems",
    "failures",
)


class Universal(Service):
    def __init__(self, action: SdkAction, region: str | None) -> None:
        self.client_name = client_name(action.service) or ""
        self._action = action
        self._region = region

    def region_of(self, delivery: Delivery) -> str:
        return self._region or split_arn(delivery.route.rule_arn).region

    def entry(self, delivery: Delivery) -> Entry:
        service, action = self._action
        if not delivery.route.from_scheduler:  # Or whoever sends an event would write the request.
            raise Unsendable("only a schedule can have a universal target")
        if not self.client_name:
            raise Unsendable(f"botocore has no service {service}; use its SDK id, such as sfn")
        if action not in actions_of(self.client_name):
            raise Unsendable(f"{service} has no action {action}; spell it like sendMessage")
        if self._action == ("machinelearning", "predict"):  # botocore goes to its PredictEndpoint.
            raise Unsendable("predict is not called, since Input would choose the host")
        try:
            request = {} if delivery.route.input is None else orjson.loads(delivery.payload)
        except orjson.JSONDecodeError as error:
            raise Unsendable(f"Input is not JSON: {error}") from None
        # Placeholders can make each attempt another request, which must not share a token.
        key = delivery_key(delivery, delivery.payload)
        return {"request": request, "token": str(uuid.UUID(key[:32], version=4))}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        name = pascal_case(self._action.action)
        operation = client.meta.service_model.operation_model(name)
        try:
            request = _structure(entries[0]["request"], operation.input_shape, "Input")
        except RecursionError:
            raise Unsendable("Input is nested too deeply") from None
        tokens = dict.fromkeys(operation.idempotent_members, entries[0]["token"])
        try:
            answer = getattr(client, xform_name(name))(**tokens | request)
        except AnswerTooLong as error:
            if 200 <= error.status < 300:  # The call was made, and nobody reads its result.
                return {}
            raise
        # botocore reads any page at all as a success with no members.
        metadata = answer["ResponseMetadata"]
        is_page = "html" in metadata["HTTPHeaders"].get("content-type", "")
        if is_page and not metadata.get("RequestId"):
            return {0: UNANSWERED}
        for member in _FAILED_ITEMS:
            if failed := answer.get(member):  # Final, since a retry would repeat the other items.
                count = failed if isinstance(failed, int) else len(failed)
                return {0: Fault("PartialFailure", f"the answer has {member}: {count}", 400)}
        return {}


def _structure(given: object, shape: Any, place: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise Unsendable(f"{place} must be a JSON object")
    shapes = shape.members if shape else {}
    # Scheduler also recases acronyms, as in DbInstanceIdentifier.
    names = {name.lower(): name for name in shapes} | {pascal_case(name): name for name in shapes}
    members = {}
    for key, value in given.items():
        name = names.get(key) or names.get(key.lower())
        if name is None:
            raise Unsendable(f"{place} has no member {shorten(key)}")
        if name in members:
            raise Unsendable(f"{place} gives {pascal_case(name)} twice")
        if value is not None:
            members[name] = _value(value, shapes[name], f"{place}.{key}")
    return members


def _value(given: object, shape: Any, place: str) -> object:
    """As botocore takes it. botocore checks the types that need no change."""
    match shape.type_name, given:
        case "structure", _ if not shape.is_document_type:
            return _structure(given, shape, place)
        case "list", list(items):
            return [_value(item, shape.member, f"{place}[{n}]") for n, item in enumerate(items)]
        case "map", dict(items):
            return {k: _value(v, shape.value, f"{place}.{shorten(k)}") for k, v in items.items()}
        case "blob", str(text):
            return text.encode()
        case "blob", _:
            raise Unsendable(f"{place} must be a string")
        case "timestamp", _:
            return _time(given, place)
    return given


def _time(given: Any, place: str) -> datetime:
    """botocore takes a time with no zone for UTC."""
    try:
        if type(given) in (int, float):
            return datetime.fromtimestamp(given, UTC)
        return datetime.fromisoformat(given)
    except (TypeError, ValueError, OverflowError, OSError):
        raise Unsendable(f"{place} must be an RFC 3339 time, or seconds since 1970") from None
