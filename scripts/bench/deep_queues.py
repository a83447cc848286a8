"""What a receive costs in a very deep queue, and what consumers cost while they wait."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from eventd import Client
from eventd.client.routes import MAX_MESSAGES
from scripts.bench.aws_client import AwsClient
from scripts.bench.daemon import WITH_API, Daemon, idle_cpu_ms
from scripts.bench.harness import Row, Sample, compare, expect, latency
from scripts.bench.peers import connect

BATCH = 10
BODY = "x" * 200
CONFIG = """
[queues.shallow]
[queues.deep]
[queues."shallow.fifo"]
[queues."deep.fifo"]
[queues.empty]
"""


def measure(run):
    shallow, deep, groups = run.size((1_000, 1_000_000, 100_000), (100, 500, 300))
    with Daemon(CONFIG, *WITH_API) as daemon:
        for kind, count, what in ("", deep, "messages"), (".fifo", groups, "FIFO groups"):
            _fill(daemon, f"deep{kind}", count)
            _fill(daemon, f"shallow{kind}", shallow)
            receives = partial(_receives, daemon, run.size(500, 5))
            ours, theirs = run.interleave(
                partial(receives, f"deep{kind}"), partial(receives, f"shallow{kind}")
            )
            title = f"A receive among {count:,} {what}"
            yield compare(title, "ms", ours, f"among {shallow:,}", theirs)
        yield Row("Peak memory with both", "MB", Sample(daemon.peak_memory_mb()))
    yield _idle_polls(run)
    yield _idle_triggers(run)


def _fill(daemon, queue, count):
    """On a FIFO queue each message is a group."""
    for start in range(0, count, MAX_MESSAGES):
        labels = map(str, range(start, min(count, start + MAX_MESSAGES)))
        is_fifo = queue.endswith(".fifo")
        messages = [
            {"body": BODY} | ({"group": x, "dedup_id": x} if is_fifo else {}) for x in labels
        ]
        daemon.control.call("queue/send", name=queue, messages=messages)
    expect(f"messages in {queue}", daemon.status()["queues"][queue]["visible"], count)


def _receives(daemon, count, queue):
    """What is received is given back, to the end of the queue, so the depth stays the same."""
    times_s = []
    with Client(daemon.socket) as client:
        for _ in range(count):
            started_s = time.perf_counter()
            messages = client.receive(queue, BATCH)
            times_s.append(time.perf_counter() - started_s)
            expect("messages received", len(messages), BATCH)
            client.nack(messages)
    return latency(times_s)


def _idle_polls(run):
    count, config = run.size(1_000, 20), CONFIG + "[daemon]\nmax_connections = 2000\n"
    with Daemon(config, *WITH_API) as polled, Daemon(config) as plain, ExitStack() as stack:
        client = AwsClient(polled.http_port, "sqs")
        request = client.encode("ReceiveMessage", QueueUrl="empty", WaitTimeSeconds=20)
        polls = [stack.enter_context(connect(polled.http_port)) for _ in range(count)]
        for poll in polls:
            poll.sendall(request)
        time.sleep(run.size(2, 0.1))
        used, spared = map(Sample, idle_cpu_ms([polled, plain], run.size(10, 0.1)))
        stack.enter_context(Client(polled.socket)).send_many("empty", [BODY] * count)
        expect("polls answered", sum(b" 200 " in poll.recv(16) for poll in polls), count)
        expect("messages received", polled.status()["queues"]["empty"]["in_flight"], count)
    title = f"CPU at rest, {count:,} long polls"
    return Row(title, "ms/s", used, baseline_name="without them", baseline=spared)


def _idle_triggers(run):
    """Each has had a message, so whatever a batch leaves running would show."""
    names = [f"q{number}" for number in range(run.size(1_000, 5))]
    queues = "".join(f"[queues.{name}]\n" for name in names)
    triggers = ", ".join(f'{{ queue = "{name}" }}' for name in names)
    with TemporaryDirectory() as code:
        Path(code, "app.py").write_text("def handler(event, context): pass")
        function = f'type = "function"\nhandler = "app.handler"\ndirectory = "{code}"'
        config = f"{queues}[targets.work]\n{function}\ntriggers = [{triggers}]\n"
        with Daemon(config) as fed, Daemon(queues) as plain:
            for name in names:
                fed.control.call("queue/send", name=name, messages=[{"body": BODY}])
            fed.wait()
            delivered = [each["delivered"] for each in fed.status()["pipes"].values()]
            expect("messages delivered", delivered, [1] * len(names))
            time.sleep(run.size(2, 0))
            used, spared = map(Sample, idle_cpu_ms([fed, plain], run.size(10, 0.1)))
    title = f"CPU at rest, {len(names):,} triggers"
    return Row(title, "ms/s", used, baseline_name="without them", baseline=spared)
