"""A daemon with an `[aws]` section: reloads, roles, FIFO queues and universal targets."""

import json
from collections import defaultdict

from aiohttp import web

from tests.aws.support import ROLE
from tests.aws.test_arn_targets import aws_section
from tests.support.moto_server import ACCOUNT, unique_name
from tests.support.webhook import Webhook

PAST = "at(2020-01-01T00:00:00)"
FIFO = f"arn:aws:sqs:us-east-1:{ACCOUNT}:orders.fifo"
FUNCTION = f"arn:aws:lambda:us-east-1:{ACCOUNT}:function:remote"


class Fifo(Webhook):
    """Takes SendMessageBatch, and fails the entries whose bodies are in `failing`."""

    def __init__(self):
        self.failing, self.taken, self.ids = set(), [], defaultdict(list)
        super().__init__()

    async def _handle(self, incoming):
        answer = {"Successful": [], "Failed": []}
        for entry in json.loads(await incoming.content.read())["Entries"]:
            body = entry["MessageBody"]
            self.ids[body].append(entry["MessageDeduplicationId"])
            if body in self.failing:
                answer["Failed"].append({"Id": entry["Id"], "SenderFault": False, "Code": "Busy"})
            else:
                self.taken.append(body)
                answer["Successful"].append({"Id": entry["Id"]})
        return web.json_response(answer)


def test_a_reload_picks_up_rotated_keys(start_aws, webhook, tmp_path):
    webhook.answer, keys = 202, tmp_path / "credentials"
    aws = start_aws(f'[aws]\nendpoint_url = "{webhook.url}"\nprofile = "p"\n')
    aws.stop()
    aws.env = {"AWS_SHARED_CREDENTIALS_FILE": str(keys)}
    source = aws.start().rule({"Arn": FUNCTION})
    for key in ("old", "new"):
        keys.write_text(f"[p]\naws_access_key_id = {key}\naws_secret_access_key = s\n")
        aws.control.call("reload")
        aws.publish(source)
        aws.wait()
        assert f"Credential={key}/" in webhook.requests[-1].headers["Authorization"]


def test_rules_and_schedules_call_as_their_roles(start_aws, moto):
    aws = start_aws(aws_section(moto) + "assume_roles = true\n")
    role, name = "arn:aws:iam::999999999999:role/other", unique_name()
    keys = moto.client("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
    sqs = aws.client(
        "sqs",
        (keys["AccessKeyId"], keys["SecretAccessKey"]),
        url=moto.url,
        aws_session_token=keys["SessionToken"],
    )
    target = {"Arn": "arn:aws:scheduler:::aws-sdk:sqs:createQueue", "RoleArn": role}
    aws.schedule(PAST, target | {"Input": json.dumps({"QueueName": name})})
    aws.wait()
    url = sqs.get_queue_url(QueueName=name)["QueueUrl"]  # It is in the role's account.
    assert "/999999999999/" in url

    queue = f"arn:aws:sqs:us-east-1:999999999999:{name}"
    aws.publish(aws.rule({"Arn": queue, "RoleArn": role, "Input": "1"}))
    aws.wait()
    assert [m["Body"] for m in sqs.receive_message(QueueUrl=url)["Messages"]] == ["1"]


def test_a_failed_message_holds_its_own_group_and_no_other(start_aws):
    with Fifo() as queue:
        queue.failing = {'"a1"'}
        aws = start_aws(f'[aws]\nendpoint_url = "{queue.url}"\n')
        target = {"Arn": FIFO, "InputPath": "$.detail.n"}
        source = aws.rule(target | {"SqsParameters": {"MessageGroupId": "$.detail.group"}})
        for n in ("a1", "a2", "b1", "a3", "b1"):
            aws.publish(source, {"group": n[0], "n": n})
        aws.wait()
        assert queue.taken == ['"b1"', '"b1"']
        queue.failing = set()
        aws.crash_and_restart()
        aws.advance("1m")
    assert queue.taken[2:] == ['"a1"', '"a2"', '"a3"']
    assert len(queue.ids['"a1"']) > len(set(queue.ids['"a1"'])) == 1
    assert len(set(queue.ids['"b1"'])) == 2


def test_a_universal_target_is_called_with_its_context(start_aws, moto):
    aws, sns, queue = start_aws(aws_section(moto)), moto.client("sns"), moto.queue()
    topic = sns.create_topic(Name=unique_name())["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue)
    request = {
        "TopicArn": topic,
        "Message": "due <aws.scheduler.scheduled-time>, try <aws.scheduler.attempt-number>",
        "MessageAttributes": {"team": {"DataType": "String", "StringValue": "ops"}},
    }
    target = {"Arn": "arn:aws:scheduler:::aws-sdk:sns:publish", "RoleArn": ROLE}
    for text in (json.dumps(request), '{"Topic": 1}'):
        aws.schedule(PAST, target | {"Input": text})
    aws.wait()

    (notice,) = (json.loads(message["Body"]) for message in moto.messages(queue))
    assert notice["Message"] == "due 2020-01-01T00:00:00Z, try 1"
    assert notice["MessageAttributes"]["team"]["Value"] == "ops"
    (letter,) = aws.dead_letters()
    assert "Input has no member Topic" in letter["reason"]
