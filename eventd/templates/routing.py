"""The resources that the AWS API can make, as calls of it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from eventd.api.aws.call import Members, pick
from eventd.api.aws.sqs import attributes
from eventd.core.arn import split_arn
from eventd.core.queue_urls import template_url
from eventd.core.units import shorten
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.identities import name_property
from eventd.templates.making import Maker, Making
from eventd.templates.values import as_map, as_text, check_keys, list_in, text_in

_TARGETS_IN_A_CALL = 100
_EPOCH = "1970-01-01T00:00:00Z"
_NOT_SECRET = ("ApiKeyName", "Username", "Key", "HttpMethod", "IsValueSecret")


def _bus(making: Making) -> None:
    given = _named(making)
    policy, name = given.pop("Policy", None), making.identity.name
    making.scratch.hand_over_bus(name)
    _create(making, "events", "CreateEventBus", given)
    if policy:
        text = as_text(policy, "Policy", given.line_of("Policy"))
        making.call("events", "PutPermission", {"EventBusName": name, "Policy": text})
    making.identity.attributes = {"Name": name}


def _rule(making: Making) -> None:
    given, identity = _named(making), making.identity
    wanted = Map(given.line).take(given, "Targets")
    given.pop("Targets", None)
    targets = making.request("events", "PutTargets", wanted).get("Targets", [])
    for name, count in Counter(target.get("Id") for target in targets).items():
        if count > 1 and name:
            raise Mistake(f"two targets have the Id {shorten(name)}", given.line_of("Targets"))
    request = making.request("events", "PutRule", given)
    bus = request.get("EventBusName", "default")
    bus = split_arn(bus).path or bus
    if f"{bus}/{identity.name}" in making.scratch.catalog.rules:  # PutRule would replace it.
        raise Mistake(f"there is already a rule {identity.name} on the bus {bus}")
    identity.arn = making.call("events", "PutRule", request)["RuleArn"]
    rule = {"Rule": identity.name} | pick(request, "EventBusName")
    try:
        for start in range(0, len(targets), _TARGETS_IN_A_CALL):
            some = targets[start : start + _TARGETS_IN_A_CALL]
            making.call("events", "PutTargets", rule | {"Targets": some})
    except (Mistake, Skipped):
        making.scratch.take_back_last()
        raise
    identity.ref = split_arn(identity.arn).path.replace("/", "|")
    identity.attributes = {"RuleName": identity.name}


def _archive(making: Making) -> None:
    given = _named(making)
    given.take(given, EventSourceArn="SourceArn").pop("SourceArn", None)
    _create(making, "events", "CreateArchive", given)
    making.identity.attributes = {"ArchiveName": making.identity.name}


def _connection(making: Making) -> None:
    given, identity = _named(making), making.identity
    making.shared.secrets.update(_secrets_in(given.get("AuthParameters")))
    request = making.request("events", "CreateConnection", given)
    auth = request.get("AuthParameters", {})
    oauth = auth.get("OAuthParameters", {}).get("OAuthHttpParameters", {})
    for items in (*auth.get("InvocationHttpParameters", {}).values(), *oauth.values()):
        for item in items:  # CloudFormation's default, unlike the API's.
            item.setdefault("IsValueSecret", True)
    identity.arn = making.call("events", "CreateConnection", request)["ConnectionArn"]
    identity.attributes = {
        "ArnForPolicy": identity.arn.rpartition("/")[0],
        "SecretArn": making.scratch.catalog.connections[identity.name].aws["SecretArn"],
    }


def _destination(making: Making) -> None:
    made = _create(making, "events", "CreateApiDestination", _named(making))
    making.identity.arn = made["ApiDestinationArn"]
    making.identity.attributes = {"ArnForPolicy": making.identity.arn.rpartition("/")[0]}


def _group(making: Making) -> None:
    _create(making, "scheduler", "CreateScheduleGroup", _named(making))
    dates = dict.fromkeys(("CreationDate", "LastModificationDate"), _EPOCH)
    making.identity.attributes = {"State": "ACTIVE"} | dates


def _schedule(making: Making) -> None:
    made = _create(making, "scheduler", "CreateSchedule", _named(making))
    making.identity.arn = made["ScheduleArn"]


def _pipe(making: Making) -> None:
    source = split_arn(text_in(making.properties("Source"), "Source"))
    if source.service != "sqs":
        raise Skipped(f"a pipe's source must be a queue, and this is {source.service or 'Kafka'}")
    state = _create(making, "pipes", "CreatePipe", _named(making))["DesiredState"]
    dates = dict.fromkeys(("CreationTime", "LastModifiedTime"), _EPOCH)
    making.identity.attributes = {"CurrentState": state, "StateReason": ""} | dates


def _queue(making: Making) -> None:
    given, identity, settings = making.properties(), making.identity, making.settings
    check_keys(given, {*attributes.KNOWN, "QueueName", "Tags"}, making.warn)
    wanted = {key: text_in(given, key, "") for key in given if key in attributes.KNOWN}
    if wanted.get("FifoQueue", "").lower() != "true":
        for key in (
            "FifoQueue",
            "ContentBasedDeduplication",
        ):  # The API knows no "false" for these.
            if wanted.get(key, "").lower() in ("", "false"):
                wanted.pop(key, None)
    elif not given.get("QueueName"):
        identity.name, identity.arn = f"{identity.name}.fifo", f"{identity.arn}.fifo"
    if identity.name in making.scratch.catalog.queues:  # CreateQueue might answer with that one.
        raise Mistake(f"there is already a queue {identity.name}")
    tags = [as_map(tag, "each tag", given.line_of("Tags")) for tag in list_in(given, "Tags")]
    request = {
        "QueueName": identity.name,
        "Attributes": wanted,
        "tags": {text_in(tag, "Key"): text_in(tag, "Value", "") for tag in tags},
    }
    making.call("sqs", "CreateQueue", request)
    identity.ref = template_url(settings.region, settings.account, identity.name)
    identity.attributes = {"QueueName": identity.name, "QueueUrl": identity.ref}


def _named(making: Making) -> Map:
    given = making.properties()
    given[name_property(making.declared.kind)] = making.identity.name
    return given


def _create(making: Making, service: str, operation: str, given: Map) -> Members:
    return making.call(service, operation, making.request(service, operation, given))


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in members:
            yield from () if key in _NOT_SECRET else _secrets_in(each)


MAKERS: dict[str, Maker] = {  # In an order that lets one name another without a Ref.
    "AWS::SQS::Queue": _queue,
    "AWS::Events::EventBus": _bus,
    "AWS::Scheduler::ScheduleGroup": _group,
    "AWS::Events::Connection": _connection,
    "AWS::Events::ApiDestination": _destination,
    "AWS::Events::Archive": _archive,
    "AWS::Events::Rule": _rule,
    "AWS::Scheduler::Schedule": _schedule,
    "AWS::Pipes::Pipe": _pipe,
}
