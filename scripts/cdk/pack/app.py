import json
import os

import botocore.session

sqs = botocore.session.get_session().create_client(
    "sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"]
)


def handler(event, context):
    for record in event["Records"]:
        body = f"packed {json.loads(record['body'])['id']}"
        sqs.send_message(QueueUrl=os.environ["DONE_URL"], MessageBody=body)
