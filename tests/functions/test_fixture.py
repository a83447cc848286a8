from contextlib import closing

import boto3

from tests.aws.support import function as arn_of


def test_a_recorded_function_keeps_its_arn_and_its_triggers(start_eventd):
    config = '[queues.work]\n[targets.bill]\ntype = "function"\nhandler = "app.handler"\n'
    daemon = start_eventd(config + 'triggers = [{ queue = "work" }]', aws=True)
    with closing(boto3.Session().client("lambda", endpoint_url=daemon.endpoint_url)) as lambdas:
        lambdas.invoke(FunctionName="bill", InvocationType="Event", Payload="[1]")
    assert daemon.delivered("bill") == daemon.delivered(arn_of("bill:live")) == [[1]]

    with closing(boto3.Session().client("sqs", endpoint_url=daemon.endpoint_url)) as sqs:
        sqs.send_message(QueueUrl=sqs.get_queue_url(QueueName="work")["QueueUrl"], MessageBody="2")
    _, batch = daemon.delivered("bill")
    assert [record["body"] for record in batch["Records"]] == ["2"]
