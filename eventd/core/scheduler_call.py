"""What Scheduler puts on a dead-letter queue: not a schedule's input, but the call it made."""

import base64
from typing import Any

import orjson

from eventd.core.arn import split_arn
from eventd.core.model import Route


def describe_call(route: Route, payload: bytes) -> bytes:
    """The target service's request as JSON. For any other kind of target, the payload itself."""
    _, service, region, account, resource = split_arn(route.arn)
    text, data = payload.decode(), base64.b64encode(payload).decode()
    kind, _, name = resource.partition("/")
    given = route.parameters
    call: dict[str, Any]
    match service:
        case "sqs":
            url = f"https://sqs.{region}.amazonaws.com/{account}/{resource}"
            call = {"MessageBody": text, "QueueUrl": url, **given.get("SqsParameters", {})}
        case "sns":
            call = {"Message": text, "TopicArn": route.arn}
        case "lambda":
            call = {"FunctionName": route.arn, "InvocationType": "Event", "Payload": text}
        case "states":
            call = {"Input": text, "StateMachineArn": route.arn}
        case "kinesis":
            call = {"Data": data, "StreamName": name, **given.get("KinesisParameters", {})}
        case "firehose":
            call = {"DeliveryStreamName": name, "Record": {"Data": data}}
        case "events" if kind == "event-bus":
            entry = {"Detail": "{}" if route.input is None else text, "EventBusName": route.arn}
            call = {"Entries": [entry | given.get("EventBridgeParameters", {})]}
        case _:
            return payload
    return orjson.dumps(call)
