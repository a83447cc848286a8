"""Send, receive and delete in tens: by SQS's API beside moto, and from Python beside Redis."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle, islice

from eventd import Client
from scripts.bench import peers
from scripts.bench.aws_client import AwsClient
from scripts.bench.daemon import WITH_API, Daemon
from scripts.bench.harness import Sample, compare, expect
from scripts.bench.traffic import Traffic

BATCH = 10
CALLERS = {"one caller": 1, "8 callers": 8}


def measure(run):
    bodies = [line.decode().strip() for line in Traffic.of(run).lines]
    ours, motos = run.size((8_000, 80), (800, 80))
    with Daemon("[queues.work]\n", *WITH_API) as daemon:
        with peers.moto() as moto_port:
            with AwsClient(moto_port, "sqs") as client:
                client.call("CreateQueue", QueueName="work")
            sides = [(partial(_Sqs, daemon.http_port), ours), (partial(_Sqs, moto_port), motos)]
            yield from _compare(run, "SQS API", bodies, "moto", sides)
        with peers.redis_server() as port:
            with closing(_Stream(port)) as stream:
                stream.create()
            sides = [(partial(_Python, daemon.socket), ours), (partial(_Stream, port), ours)]
            yield from _compare(run, "Python", bodies, "Redis", sides)
        counts = daemon.status()["queues"]["work"]
        expect("messages left", counts["visible"] + counts["in_flight"], 0)


def _compare(run, title, bodies, their_name, sides):
    for connect, _ in sides:  # To warm up.
        _pass_through(connect, bodies, 2 * BATCH, 1)
    for manner, callers in CALLERS.items():
        ours, theirs = run.interleave(
            *[partial(_pass_through, connect, bodies, count, callers) for connect, count in sides]
        )
        yield compare(f"Queue by {title}, {manner}", "messages/s", ours, their_name, theirs)


def _pass_through(connect, bodies, count, callers):
    """All are sent, and then all are received and deleted. Each caller has a connection."""
    sent = list(islice(cycle(bodies), count))
    batches = [sent[start : start + BATCH] for start in range(0, count, BATCH)]

    def send(first):
        for batch in batches[first::callers]:
            clients[first].add(batch)

    def drain(client):
        return [body for batch in iter(client.take, []) for body in batch]

    clients = [connect() for _ in range(callers)]
    started_s = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(send, range(callers)))
        received = [body for share in pool.map(drain, clients) for body in share]
    elapsed_s = time.perf_counter() - started_s
    for client in clients:
        client.close()
    expect("the bodies received", sorted(received), sorted(sent))
    return Sample(count / elapsed_s)


class _Sqs(AwsClient):
    def __init__(self, port):
        super().__init__(port, "sqs")
        self._url = self.call("GetQueueUrl", QueueName="work")["QueueUrl"]

    def _batch(self, operation, member, values):
        entries = [{"Id": str(number), member: value} for number, value in enumerate(values)]
        answer = self.call(operation, QueueUrl=self._url, Entries=entries)
        expect(f"the successes of {operation}", len(answer["Successful"]), len(entries))

    def add(self, bodies):
        self._batch("SendMessageBatch", "MessageBody", bodies)

    def take(self):
        answer = self.call("ReceiveMessage", QueueUrl=self._url, MaxNumberOfMessages=BATCH)
        if messages := answer.get("Messages", []):
            receipts = [each["ReceiptHandle"] for each in messages]
            self._batch("DeleteMessageBatch", "ReceiptHandle", receipts)
        return [each["Body"] for each in messages]


class _Python(Client):
    def add(self, bodies):
        self.send_many("work", bodies)

    def take(self):
        self.ack(messages := self.receive("work", BATCH))
        return [each.body for each in messages]


class _Stream:
    """Through redis-py, with each batch in one pipeline, so that it too takes one sync."""

    def __init__(self, port):
        import redis  # Only the bench environment has it.

        self._redis = redis.Redis(peers.HOST, port, protocol=2, decode_responses=True)
        self.close = self._redis.close

    def create(self):
        self._redis.xgroup_create("work", "workers", mkstream=True)

    def add(self, bodies):
        pipeline = self._redis.pipeline(transaction=False)
        for body in bodies:
            pipeline.xadd("work", {"body": body})
        pipeline.execute()

    def take(self):
        found = self._redis.xreadgroup("workers", "one", {"work": ">"}, count=BATCH)
        if entries := found[0][1] if found else []:
            self._redis.xack("work", "workers", *[entry_id for entry_id, _ in entries])
        return [fields["body"] for _, fields in entries]
