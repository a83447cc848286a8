"""A daemon on the manual clock, and its queues as boto3 sees them."""

import json
from functools import partial

from tests.aws.support import Aws
from tests.support.moto_server import ACCOUNT, REGION, unique_name

STRICT = "[daemon]\naws_strict = true\n"
MIB = 1024**2
BAD_VALUE = "InvalidParameterValue"
NO_QUEUE = "AWS.SimpleQueueService.NonExistentQueue"


def queue_arn(name, region=REGION, account=ACCOUNT):
    return f"arn:aws:sqs:{region}:{account}:{name}"


def redrive_policy(arn, count=1):
    return json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": count})


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


def bodies(messages):
    return [message["Body"] for message in messages]


class Queue:
    """boto3's methods with `QueueUrl` filled in, and shorter forms of the usual ones."""

    def __init__(self, sqs, name):
        self.sqs, self.name, self.arn = sqs, name, queue_arn(name, sqs.meta.region_name)
        self.url = f"{sqs.meta.endpoint_url}/{ACCOUNT}/{name}"

    def __getattr__(self, method):
        return partial(getattr(self.sqs, method), QueueUrl=self.url)

    def create(self, **attributes):
        attributes |= {"FifoQueue": "true"} if self.name.endswith(".fifo") else {}
        self.sqs.create_queue(QueueName=self.name, Attributes=attributes)
        return self

    def send(self, body, group=None, dedup=None, **members):
        return self.send_message(
            MessageBody=body, MessageGroupId=group, MessageDeduplicationId=dedup, **members
        )

    def send_batch(self, *entries):
        return self.send_message_batch(Entries=[{"Id": str(n)} | x for n, x in enumerate(entries)])

    def receive(self, limit=10, **members):
        everything = {"MessageSystemAttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        answer = self.receive_message(MaxNumberOfMessages=limit, **everything | members)
        return answer.get("Messages", [])

    def delete(self, message):
        self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        self.change_message_visibility(
            ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    def attributes(self):
        return self.get_queue_attributes(AttributeNames=["All"])["Attributes"]

    def set(self, **attributes):
        self.set_queue_attributes(Attributes=attributes)

    def counts(self):
        """Visible, in flight and delayed."""
        found = self.attributes()
        ends = ("", "NotVisible", "Delayed")
        return tuple(int(found[f"ApproximateNumberOfMessages{end}"]) for end in ends)


class Queues(Aws):
    def __init__(self, config="", **options):
        super().__init__(config, "--clock", "manual", **options)

    def start(self, timeout_s=60):
        super().start(timeout_s)
        self.sqs = self.client("sqs")
        return self

    def named(self, name):
        return Queue(self.sqs, name)

    def queue(self, **attributes):
        return self.named(unique_name()).create(**attributes)

    def fifo(self, **attributes):
        attributes.setdefault("ContentBasedDeduplication", "true")
        return self.named(f"{unique_name()}.fifo").create(**attributes)

    def post_sqs(self, operation, members, **headers):
        target = {"X-Amz-Target": f"AmazonSQS.{operation}"}
        return self.http(headers=target | headers, body=json.dumps(members))

    def unexpected(self):
        return [line for line in self.log() if "exception" in line]
