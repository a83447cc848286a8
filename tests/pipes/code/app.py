"""Handlers that note each event in NAME.jsonl, and do as the messages' bodies say."""

import json
import os
import time
from pathlib import Path

NOTES = Path(os.environ["NOTES"])


def handler(event, context):
    with (NOTES / f"{context.function_name}.jsonl").open("a") as file:
        file.write(json.dumps(event) + "\n")
    records = event["Records"] if isinstance(event, dict) else event
    failures = []
    for record in records:
        verb, _, rest = record.get("body", "").partition(" ")
        if verb == "raise":
            raise RuntimeError("as asked")
        if verb == "answer":
            return rest.encode()
        if verb == "fail":
            failures.append({"itemIdentifier": record["messageId"]})
        while verb == "await" and not (NOTES / rest).exists():
            time.sleep(0.01)
    return {"batchItemFailures": failures}


def double(records, context):
    return [
        {"messageId": x["messageId"], "n": n, "was": x["body"]} for x in records for n in (1, 2)
    ]
