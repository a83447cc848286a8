"""What a resource is called, and what Ref and GetAtt say of it.

One that is skipped has a name and an ARN all the same, so that what refers to it can load, and a
configured target can claim that ARN.
"""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from eventd.config.daemon import DaemonSettings

NESTED = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")
CUSTOM = ("Custom::", "AWS::CloudFormation::CustomResource")


class _Kind(NamedTuple):
    name_property: str
    arn: str  # What follows `arn:aws:`.
    max_chars: int = 64
    ref_is_arn: bool = False


_KINDS = {
    "Events::EventBus": _Kind("Name", "events:{place}:event-bus/{name}", 256),
    "Events::Rule": _Kind("Name", "events:{place}:rule/{name}"),
    "Events::Archive": _Kind("ArchiveName", "events:{place}:archive/{name}", 48),
    "Events::Connection": _Kind("Name", "events:{place}:connection/{name}/skipped"),
    "Events::ApiDestination": _Kind("Name", "events:{place}:api-destination/{name}/skipped"),
    "Scheduler::Schedule": _Kind("Name", "scheduler:{place}:schedule/default/{name}"),
    "Scheduler::ScheduleGroup": _Kind("Name", "scheduler:{place}:schedule-group/{name}"),
    "Pipes::Pipe": _Kind("Name", "pipes:{place}:pipe/{name}"),
    "SQS::Queue": _Kind("QueueName", "sqs:{place}:{name}", 75),
    "Lambda::Function": _Kind("FunctionName", "lambda:{place}:function:{name}"),
    "Lambda::LayerVersion": _Kind("", "lambda:{place}:layer:{name}:1", ref_is_arn=True),
    "Lambda::EventSourceMapping": _Kind("", "lambda:{place}:event-source-mapping:{name}"),
    "IAM::Role": _Kind("RoleName", "iam::{account}:role/{name}"),
    "IAM::User": _Kind("UserName", "iam::{account}:user/{name}"),
    "IAM::ManagedPolicy": _Kind("ManagedPolicyName", "iam::{account}:policy/{name}", 128, True),
    "Logs::LogGroup": _Kind("LogGroupName", "logs:{place}:log-group:{name}:*", 512),
    "SNS::Topic": _Kind("TopicName", "sns:{place}:{name}", 256, True),
    "S3::Bucket": _Kind("BucketName", "s3:::{name}", 63),
    "DynamoDB::Table": _Kind("TableName", "dynamodb:{place}:table/{name}", 255),
    "DynamoDB::GlobalTable": _Kind("TableName", "dynamodb:{place}:table/{name}", 255),
    "Serverless::SimpleTable": _Kind("TableName", "dynamodb:{place}:table/{name}", 255),
    "Kinesis::Stream": _Kind("Name", "kinesis:{place}:stream/{name}", 128),
    "KinesisFirehose::DeliveryStream": _Kind(
        "DeliveryStreamName", "firehose:{place}:deliverystream/{name}"
    ),
    "StepFunctions::StateMachine": _Kind(
        "StateMachineName", "states:{place}:stateMachine:{name}", 80, True
    ),
    "Serverless::StateMachine": _Kind("Name", "states:{place}:stateMachine:{name}", 80, True),
    "SecretsManager::Secret": _Kind("Name", "secretsmanager:{place}:secret:{name}", 256, True),
    "SSM::Parameter": _Kind("Name", "ssm:{place}:parameter/{name}", 256),
    "ECS::Cluster": _Kind("ClusterName", "ecs:{place}:cluster/{name}", 255),
    "ECS::TaskDefinition": _Kind("Family", "ecs:{place}:task-definition/{name}:1", 255, True),
    "Batch::JobQueue": _Kind("JobQueueName", "batch:{place}:job-queue/{name}", 128, True),
    "KMS::Key": _Kind("", "kms:{place}:key/{name}"),
}


@dataclass
class Identity:
    name: str
    arn: str
    ref: str
    attributes: dict[str, str] = field(default_factory=dict)  # Besides `Arn`.
    is_made: bool = False  # Then it has no attributes but those.
    is_opaque: bool = False  # A nested stack or a custom resource: its attributes may be anything.

    def stand_in(self, attribute: str) -> str:
        """For an attribute of what was not made."""
        word = attribute.lower()
        if word == "streamarn":
            return f"{self.arn}/stream/1970-01-01T00:00:00.000"
        if word.endswith("arn"):
            return self.arn
        if word.endswith("name"):
            return self.name
        if word.endswith(("url", "endpoint")):
            return "https://skipped.invalid/"
        return f"{self.name}.{attribute}"


def name_property(kind: str) -> str:
    return _kind_of(kind).name_property


def generated_name(kind: str, stack: str, logical_id: str) -> str:
    """CloudFormation would end it at random. This is the same at each start, and on each node."""
    name = shortened(f"{stack}-{logical_id}", _kind_of(kind).max_chars)
    return name.lower() if kind == "AWS::S3::Bucket" else name


def shortened(name: str, max_chars: int) -> str:
    if len(name) <= max_chars:
        return name
    return f"{name[: max_chars - 9]}-{hashlib.blake2s(name.encode(), digest_size=4).hexdigest()}"


def identity_of(kind: str, name: str, settings: DaemonSettings) -> Identity:
    known, account = _kind_of(kind), settings.account
    tail = known.arn.format(place=f"{settings.region}:{account}", account=account, name=name)
    arn, is_opaque = f"arn:aws:{tail}", kind in NESTED or kind.startswith(CUSTOM)
    return Identity(name, arn, arn if known.ref_is_arn else name, is_opaque=is_opaque)


def _kind_of(kind: str) -> _Kind:
    if known := _KINDS.get(kind.removeprefix("AWS::")):
        return known
    service, noun = ("".join(filter(str.isalnum, x)).lower() for x in f"::{kind}".split("::")[-2:])
    return _Kind("Name", f"{service or 'custom'}:{{place}}:{noun}/{{name}}")
