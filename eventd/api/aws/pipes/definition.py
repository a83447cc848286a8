"""A pipe's definition, checked. It is kept twice: to run by, and as given, to be echoed."""

import orjson

from eventd.api.aws import strict
from eventd.api.aws.arns import read_arn
from eventd.api.aws.call import Call, Members
from eventd.api.aws.errors import bad_parameter, invalid
from eventd.core.arn import split_arn
from eventd.core.patterns import PatternError, parse_pattern
from eventd.core.pipe_batches import largest_batch
from eventd.core.regions import MARK
from eventd.core.resources import QUEUE_NAME, Pipe, Stage

DEFAULT_BATCH_SIZE = 10
BLOCKS = ("SourceParameters", "EnrichmentParameters", "TargetParameters")

_OTHER_SOURCES = {
    "kinesis": "A Kinesis stream",
    "dynamodb": "A DynamoDB stream",
    "mq": "An Amazon MQ broker",
    "kafka": "An Amazon MSK cluster",
    "": "A self-managed Kafka cluster",
}
_SERVICES_OF_PARAMETERS = {
    "LambdaFunctionParameters": ("lambda",),
    "StepFunctionStateMachineParameters": ("states",),
    "KinesisStreamParameters": ("kinesis",),
    "SqsQueueParameters": ("sqs",),
    "CloudWatchLogsParameters": ("logs",),
    "EventBridgeEventBusParameters": ("events",),
    "HttpParameters": ("events", "execute-api"),
}


def merged(old: Members, given: Members) -> Members:
    """What is not given stays, each service's block is replaced whole, and what is empty goes.

    So does the block of a service that the pipe no longer calls, which Terraform only omits.
    """
    new = old | given
    for name in BLOCKS:
        resource = new.get(name.removesuffix("Parameters"), "")
        kept = {key: value for key, value in old.get(name, {}).items() if _suits(key, resource)}
        block = kept | given.get(name, {})
        if not block.get("FilterCriteria", {}).get("Filters"):
            block.pop("FilterCriteria", None)
        new[name] = {key: value for key, value in block.items() if value}
    if not new.get("Enrichment"):
        del new["EnrichmentParameters"]
    return {name: value for name, value in new.items() if value}


def build(call: Call, name: str, definition: Members, kept: Members) -> Pipe:
    """`kept` is the rest of what the API echoes: tags and dates."""
    source = definition.get("SourceParameters", {})
    _check_source(call, definition["Source"], source)
    target = _stage(call, definition, "Target")
    _check_target(definition["Source"], target)
    enrichment = _stage(call, definition, "Enrichment") if "Enrichment" in definition else None
    if enrichment is not None:
        _check_enrichment(enrichment.arn)
    batching = source.get("SqsQueueParameters", {})
    return Pipe(
        name=call.key(name),
        arn=call.arn(f"pipe/{name}", "pipes"),
        source=definition["Source"],
        target=target,
        enrichment=enrichment,
        filters=_filters(call, source.get("FilterCriteria", {}).get("Filters", ())),
        batch_size=_batch_size(batching.get("BatchSize"), target, enrichment),
        window_ms=batching.get("MaximumBatchingWindowInSeconds", 0) * 1000,
        enabled=definition.get("DesiredState") != "STOPPED",
        aws=kept | {"Definition": definition},
    )


def _suits(parameter: str, arn: str) -> bool:
    services = _SERVICES_OF_PARAMETERS.get(parameter)
    return services is None or split_arn(arn).service in services


def _check_source(call: Call, text: str, parameters: Members) -> None:
    arn = split_arn(text)
    if arn.service != "sqs":
        kind = _OTHER_SOURCES.get(arn.service, f"A resource of {arn.service}")
        raise invalid(f"{kind} is not supported by eventd as a pipe's source; use an SQS queue.")
    if not QUEUE_NAME.fullmatch(arn.resource):
        raise bad_parameter("Source", "it must be like arn:aws:sqs:REGION:ACCOUNT:NAME")
    if arn.account != call.settings.account:
        reason = f"it must be one of eventd's own queues, in the account {call.settings.account}"
        raise bad_parameter("Source", reason)
    call.check_reach(arn)
    for name in parameters.keys() - {"FilterCriteria", "SqsQueueParameters"}:
        raise bad_parameter(f"SourceParameters.{name}", "the source is an SQS queue")


def _stage(call: Call, definition: Members, member: str) -> Stage:
    arn, parameters = (
        read_arn(definition[member], member),
        definition.get(f"{member}Parameters", {}),
    )
    if MARK in arn.resource and arn.service in ("events", "sqs"):
        raise bad_parameter(member, "Provided Arn is not in correct format")
    if call.settings.aws_strict and arn.region not in ("", call.region):
        if not arn.is_a("events", "event-bus"):
            reason = f"only a bus may be outside the pipe's region, {call.region}"
            raise bad_parameter(member, reason)
    for name in parameters:
        if not _suits(name, str(arn)):
            reason = f"they are not for a resource of {arn.service}"
            raise bad_parameter(f"{member}Parameters.{name}", reason)
    return Stage(
        arn=str(arn),
        template=parameters.get("InputTemplate"),
        parameters={name: value for name, value in parameters.items() if name != "InputTemplate"}
        | {"RoleArn": definition["RoleArn"]},
    )


def _check_target(source: str, target: Stage) -> None:
    arn = split_arn(target.arn)
    if arn.is_a("events", "archive") or arn.service in ("scheduler", "pipes"):
        raise bad_parameter("Target", "a pipe cannot send to this kind of resource")
    has_group = target.parameters.get("SqsQueueParameters", {}).get("MessageGroupId")
    if arn.service == "sqs" and arn.resource.endswith(".fifo"):
        if not has_group and not source.endswith(".fifo"):
            raise invalid(f"SqsQueueParameters.MessageGroupId is required for target {arn}.")


def _check_enrichment(text: str) -> None:
    arn = split_arn(text)
    if arn.service not in ("lambda", "states", "execute-api"):
        if not arn.is_a("events", "api-destination"):
            reason = "it must be a function, an API destination, an API or a state machine"
            raise bad_parameter("Enrichment", reason)


def _filters(call: Call, filters: list[Members]) -> tuple[str, ...]:
    for place, each in enumerate(filters):
        try:
            strict.check_wildcards(call, parse_pattern(each.get("Pattern", "")))
        except PatternError as error:
            field = {
                "Name": f"SourceParameters.FilterCriteria.Filters[{place}].Pattern",
                "Message": f"Event pattern is not valid. Reason: {error}",
            }
            raise invalid(orjson.dumps({"ValidationErrorFields": [field]}).decode()) from None
    return tuple(each["Pattern"] for each in filters)


def _batch_size(given: int | None, target: Stage, enrichment: Stage | None) -> int:
    most, arn = min((largest_batch(each.arn), each.arn) for each in (target, enrichment) if each)
    if given is not None and given > most:
        raise bad_parameter("BatchSize", f"{arn} takes at most {most} at a time")
    return given or min(DEFAULT_BATCH_SIZE, most)
