"""A bare client for the AWS APIs on loopback. boto3 would cost more than the call does."""

import re

import orjson

from scripts.bench.harness import WrongResult
from scripts.bench.peers import HOST, connect

# Neither server checks the signature, but moto finds the service by it.
_AUTHORIZATION = (
    "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/{}/aws4_request, "
    f"SignedHeaders=host, Signature={'0' * 64}"
)
_WIRES = {"events": ("AWSEvents", "1.1"), "sqs": ("AmazonSQS", "1.0")}
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


class AwsClient:
    """One call at a time, on one connection for as long as the server keeps it."""

    def __init__(self, port, service="events"):
        self._port = port
        self._service = service
        self._connection = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def encode(self, operation, **members):
        body, (prefix, version) = orjson.dumps(members), _WIRES[self._service]
        return (
            f"POST / HTTP/1.1\r\nHost: {HOST}:{self._port}\r\n"
            f"Authorization: {_AUTHORIZATION.format(self._service)}\r\n"
            f"X-Amz-Target: {prefix}.{operation}\r\nContent-Length: {len(body)}\r\n"
            f"Content-Type: application/x-amz-json-{version}\r\n\r\n"
        ).encode() + body

    def call(self, operation, **members):
        return orjson.loads(self.send(self.encode(operation, **members)) or b"{}")

    def put_rule(self, name, pattern):
        self.send(self.encode("PutRule", Name=name, EventPattern=orjson.dumps(pattern).decode()))

    def send(self, request):
        """The body of the answer, which must be a 200."""
        self._connection = self._connection or connect(self._port)
        self._connection.sendall(request)
        answer = self._receive()
        while b"\r\n\r\n" not in answer:
            answer += self._receive()
        head, _, body = answer.partition(b"\r\n\r\n")
        head = head.lower()
        while len(body) < int(_LENGTH.search(head)[1]):
            body += self._receive()
        if b"\r\nconnection: close" in head:
            self.close()
        if head.split()[1] != b"200":
            raise WrongResult(f"the server answered {head.splitlines()[0]}: {body[:300]}")
        return body

    def _receive(self):
        if data := self._connection.recv(64 * 1024):
            return data
        raise WrongResult("the server hung up before it had answered")

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = None
