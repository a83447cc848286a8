"""The MD5s by which SQS's clients check a message."""

import hashlib

from eventd.core.queue_messages import Attributes


def of_body(body: str) -> str:
    return hashlib.md5(body.encode(), usedforsecurity=False).hexdigest()


def of_attributes(attributes: Attributes) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for name, (kind, value) in sorted(attributes.items()):
        transport = b"\2" if kind.startswith("Binary") else b"\1"
        digest.update(_sized(name.encode()) + _sized(kind.encode()) + transport + _sized(value))
    return digest.hexdigest()


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data
