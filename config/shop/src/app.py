"""The shop's Lambda handlers. What they print goes to eventd's log."""

import json
import os


def bill(event, context):
    order = event["detail"]
    print(f"billed order {order['id']} for {order['total']} {os.environ['CURRENCY']}")


def ship(event, context):
    for record in event["Records"]:
        print(f"shipped order {json.loads(record['body'])['id']}")
