"""The two ways to a daemon's queues, in one shape. Neither repeats a request by itself."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple

from eventd.client.clients import ApiError, Client


class TurnedAway(ConnectionError):
    """The daemon said to try later."""


class Taken(NamedTuple):
    id: str
    body: str
    handle: object


class ThroughSqs:
    name = "SQS"

    def __init__(self, daemon):
        self._daemon = daemon

    def send(self, queue, bodies, group):
        more = {"MessageGroupId": group} if queue.endswith(".fifo") else {}
        entries = _entries([{"MessageBody": body} | more for body in bodies])
        answer = self._call("SendMessageBatch", queue, Entries=entries)
        assert len(answer["Successful"]) == len(bodies), answer

    def receive(self, queue, limit, _wait_s):
        """Its waits are whole seconds, which is too long here."""
        answer = self._call("ReceiveMessage", queue, MaxNumberOfMessages=min(limit, 10))
        found = answer.get("Messages", ())
        return [Taken(each["MessageId"], each["Body"], each["ReceiptHandle"]) for each in found]

    def delete(self, queue, handles):
        """Says of each whether it was deleted."""
        entries = _entries([{"ReceiptHandle": handle} for handle in handles])
        failed = self._call("DeleteMessageBatch", queue, Entries=entries)["Failed"]
        assert all("expired" in each["Message"] for each in failed), failed
        return [entry["Id"] not in {each["Id"] for each in failed} for entry in entries]

    def _call(self, action, queue, **given):
        headers = {
            "X-Amz-Target": f"AmazonSQS.{action}",
            "Content-Type": "application/x-amz-json-1.0",
        }
        self._daemon.connect().close()  # If it is dead, its port may be another trial's by now.
        address = self._daemon.ready["http"]
        given["QueueUrl"] = f"http://{address}/123456789012/{queue}"
        with closing(http.client.HTTPConnection(address, timeout=60)) as client:
            client.request("POST", "/", json.dumps(given).encode(), headers)
            response = client.getresponse()
            body = response.read()
        if response.status != 200 and (b"Unavailable: " in body or b"StorageFull: " in body):
            raise TurnedAway(body.decode())
        assert response.status == 200, (action, body)
        return json.loads(body)


class ThroughPython:
    name = "Python"

    def __init__(self, daemon):
        self._socket = daemon.socket

    def send(self, queue, bodies, group):
        with self._client() as client:
            client.send_many(queue, bodies, group=group if queue.endswith(".fifo") else None)

    def receive(self, queue, limit, wait_s):
        with self._client() as client:
            return [
                Taken(each.id, each.body, each) for each in client.receive(queue, limit, wait_s)
            ]

    def delete(self, _queue, handles):
        """If one has lapsed, the client does not say what became of the others."""
        try:
            with self._client() as client:
                client.ack(handles)
        except ApiError as error:
            if error.code != "ReceiptLapsed":
                raise
            return [False] * len(handles)
        return [True] * len(handles)

    @contextmanager
    def _client(self):
        try:
            with Client(self._socket) as client:
                yield client
        except ApiError as error:
            if error.status == 503:
                raise TurnedAway(str(error)) from None
            raise


def _entries(members):
    return [{"Id": str(index)} | each for index, each in enumerate(members)]
