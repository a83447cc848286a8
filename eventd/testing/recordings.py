"""Where the fixture's daemon writes what it would have delivered."""

import hashlib


def file_for_arn(arn: str) -> str:
    return f"arn-{hashlib.sha256(arn.encode()).hexdigest()}.jsonl"
