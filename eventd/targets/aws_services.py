"""For each AWS service: the entry that a delivery becomes, and the call that takes entries."""

import hashlib
import re
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from eventd.core.aws_arn import AwsResource
from eventd.core.model import Delivery
from eventd.core.units import parse_time_ms
from eventd.targets.aws_errors import UNANSWERED, Fault
from eventd.targets.failures import Unsendable
from eventd.targets.parameters import message_group, resolve

Entry: TypeAlias = dict[str, Any]
Faults: TypeAlias = dict[int, Fault]  # By the entry's place in the call.


class Service(ABC):
    client_name: str  # The service, as botocore names it.
    answer_bytes = 1024 * 1024

    @abstractmethod
    def region_of(self, delivery: Delivery) -> str: ...

    @abstractmethod
    def entry(self, delivery: Delivery) -> Entry:
        """Raises Unsendable."""

    @abstractmethod
    def put(self, client: Any, entries: list[Entry]) -> Faults:
        """Blocks, and raises botocore's errors, or Unsendable."""


class ResourceService(Service):
    """One that sends payloads to the resource that an ARN names."""

    batch_count = 1
    batch_bytes = 1024 * 1024

    def __init__(self, resource: AwsResource) -> None:
        self.resource = resource
        self.client_name = resource.service

    def region_of(self, delivery: Delivery) -> str:
        return self.resource.region


class Sqs(ResourceService):
    batch_count = 10
    batch_bytes = 192 * 1024  # With attributes, under the 256 KiB that any SQS look-alike takes.

    def entry(self, delivery: Delivery) -> Entry:
        entry: Entry = {"MessageBody": _text(delivery)} | _fifo_members(self.resource, delivery)
        if attributes := delivery.route.parameters.get("MessageAttributes"):
            entry["MessageAttributes"] = {
                name: {"DataType": "String", "StringValue": text}
                for name, text in attributes.items()
                if text  # SQS refuses an empty one.
            }
        return entry

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        # Made, not looked up, so that sqs:SendMessage is the only permission needed.
        url = f"{client.meta.endpoint_url.rstrip('/')}/{self.resource.account}/{self.resource.name}"
        answer = client.send_message_batch(
            QueueUrl=url, Entries=[entry | {"Id": str(n)} for n, entry in enumerate(entries)]
        )
        faults = dict.fromkeys(range(len(entries)), UNANSWERED)
        for sent in answer.get("Successful", ()):
            del faults[int(sent["Id"])]
        for failed in answer.get("Failed", ()):
            status = 400 if failed["SenderFault"] else 500
            faults[int(failed["Id"])] = Fault(failed["Code"], failed.get("Message", ""), status)
        return faults


class Sns(ResourceService):
    def entry(self, delivery: Delivery) -> Entry:
        return {"Message": _text(delivery)} | _fifo_members(self.resource, delivery)

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        answer = client.publish(TopicArn=self.resource.arn, **entries[0])
        return {} if "MessageId" in answer else {0: UNANSWERED}


class Lambda(ResourceService):
    def entry(self, delivery: Delivery) -> Entry:
        return {"Payload": delivery.payload}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        answer = client.invoke(FunctionName=self.resource.arn, InvocationType="Event", **entries[0])
        return {} if answer["StatusCode"] == 202 else {0: UNANSWERED}


class Kinesis(ResourceService):
    batch_count = 100

    def entry(self, delivery: Delivery) -> Entry:
        given = delivery.route.parameters.get("KinesisParameters") or {}
        key = given.get("PartitionKey") or resolve(
            given.get("PartitionKeyPath", ""), delivery.event
        )
        if key and len(key) > 256:
            raise Unsendable("the partition key is over Kinesis's limit of 256 characters")
        return {"Data": delivery.payload, "PartitionKey": key or delivery.id}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        answer = client.put_records(StreamARN=self.resource.arn, Records=entries)
        return _record_faults(answer["Records"], len(entries))


class Firehose(ResourceService):
    batch_count = 100

    def entry(self, delivery: Delivery) -> Entry:
        return {"Data": delivery.payload}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        answer = client.put_record_batch(DeliveryStreamName=self.resource.name, Records=entries)
        return _record_faults(answer["RequestResponses"], len(entries))


class StepFunctions(ResourceService):
    def entry(self, delivery: Delivery) -> Entry:
        # A name has at most 80 characters, from a small set.
        event_id = re.sub(r"[^A-Za-z0-9_-]", "-", delivery.id[:43])
        return {"name": f"{event_id}_{uuid.uuid4()}", "input": _text(delivery)}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        answer = client.start_execution(stateMachineArn=self.resource.arn, **entries[0])
        return {} if "executionArn" in answer else {0: UNANSWERED}


class _LogLine(msgspec.Struct):
    timestamp: int | str
    message: msgspec.Raw


@lru_cache(maxsize=4096)
def _stream_name(_group_arn: str) -> str:
    """Outlives the sink, which is closed when idle, so that a group does not fill with streams."""
    return str(uuid.uuid4())


class Logs(ResourceService):
    batch_count = 100
    batch_bytes = 1000 * 1000  # The limit is 1 MiB, counting 26 bytes for each event.

    def __init__(self, resource: AwsResource) -> None:
        super().__init__(resource)
        self._stream = _stream_name(resource.arn)

    def entry(self, delivery: Delivery) -> Entry:
        if (given := delivery.route.parameters.get("CloudWatchLogsParameters")) is not None:
            return self._from_pipe(delivery, given)
        try:
            if delivery.payload == delivery.event:
                moment: int | str = resolve("$.time", delivery.event) or delivery.accepted_ms
                message = _text(delivery)
            else:
                line = msgspec.json.decode(delivery.payload, type=_LogLine)
                moment, message = line.timestamp, resolve("$", bytes(line.message)) or ""
            if isinstance(moment, str):
                moment = int(moment) if moment.isdecimal() else parse_time_ms(moment)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise Unsendable(
                'CloudWatch Logs needs {"timestamp": <RFC 3339 or milliseconds>, "message": <text>}'
            ) from None
        return {"stream": self._stream, "timestamp": moment, "message": message}

    def put(self, client: Any, entries: list[Entry]) -> Faults:
        streams: dict[str, list[int]] = {}
        for place in sorted(range(len(entries)), key=lambda place: entries[place]["timestamp"]):
            streams.setdefault(entries[place]["stream"], []).append(place)
        faults: Faults = {}
        for name, order in streams.items():
            faults |= self._put_in_stream(client, name, entries, order)
        return faults

    def _from_pipe(self, delivery: Delivery, given: dict[str, str]) -> Entry:
        stream = resolve(given.get("LogStreamName", self._stream), delivery.event)
        text = resolve(given.get("Timestamp", str(delivery.accepted_ms)), delivery.event) or ""
        if not stream:
            raise Unsendable("LogStreamName: the item has nothing at that path")
        try:
            moment = int(text) if text.isdecimal() else parse_time_ms(text)
        except ValueError:
            raise Unsendable(
                "Timestamp: the item has no RFC 3339 time or milliseconds there"
            ) from None
        return {"stream": stream, "timestamp": moment, "message": _text(delivery)}

    def _put_in_stream(
        self, client: Any, name: str, entries: list[Entry], order: list[int]
    ) -> Faults:
        stream = {"logGroupName": self.resource.name, "logStreamName": name}
        events = [{key: entries[n][key] for key in ("timestamp", "message")} for n in order]
        try:
            answer = client.put_log_events(**stream, logEvents=events)
        except client.exceptions.ResourceNotFoundException:
            with suppress(client.exceptions.ResourceAlreadyExistsException):  # By another thread.
                client.create_log_stream(**stream)
            answer = client.put_log_events(**stream, logEvents=events)
        # A success may have no members, and botocore reads any page at all as one.
        content_type = answer["ResponseMetadata"]["HTTPHeaders"].get("content-type", "")
        if "nextSequenceToken" not in answer and "json" not in content_type:
            return dict.fromkeys(order, UNANSWERED)
        rejected = answer.get("rejectedLogEventsInfo", {})
        # An end index is exclusive; one that is present still rejects at least the oldest event.
        old = ("tooOldLogEventEndIndex", "expiredLogEventEndIndex")
        kept_from = max((max(rejected[key], 1) for key in old if key in rejected), default=0)
        kept_until = rejected.get("tooNewLogEventStartIndex", len(order))
        fault = Fault("RejectedLogEvent", "its time is too old or too far ahead for the group", 400)
        return dict.fromkeys(order[:kept_from] + order[kept_until:], fault)


SERVICES: dict[str, type[ResourceService]] = {
    "sqs": Sqs,
    "sns": Sns,
    "lambda": Lambda,
    "kinesis": Kinesis,
    "firehose": Firehose,
    "stepfunctions": StepFunctions,
    "logs": Logs,
}


def delivery_key(delivery: Delivery, extra: bytes = b"") -> str:
    """The same at every attempt, and another for each route, replay or second copy of an event."""
    identity = msgspec.json.encode((delivery.accepted_ms, *delivery.position))
    return hashlib.sha256(identity + delivery.event + extra).hexdigest()


def _text(delivery: Delivery) -> str:
    return delivery.payload.decode(errors="replace")


def _fifo_members(resource: AwsResource, delivery: Delivery) -> dict[str, str]:
    # Without an id of its own, a message is merged with any recent one that has the same body.
    members = {"MessageDeduplicationId": delivery_key(delivery)} if resource.is_fifo else {}
    parameters = delivery.route.parameters.get("SqsParameters") or {}
    if resource.is_fifo and "MessageDeduplicationId" in parameters:  # From a pipe.
        members["MessageDeduplicationId"] = parameters["MessageDeduplicationId"]
    if given := parameters.get("MessageGroupId"):
        if not (group := message_group(delivery)):
            raise Unsendable(f"MessageGroupId {given} is missing or empty")
        members["MessageGroupId"] = group
    return members


def _record_faults(records: list[dict[str, str]], count: int) -> Faults:
    """A record fails alone only through throttling or the service's own trouble."""
    return dict.fromkeys(range(len(records), count), UNANSWERED) | {
        place: Fault(record["ErrorCode"], record.get("ErrorMessage", ""), 500)
        for place, record in enumerate(records[:count])
        if record.get("ErrorCode")
    }
