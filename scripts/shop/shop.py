"""A daemon with the shop's configuration, its receiver, its customers and its warehouse."""

import itertools
import json
import math
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from eventd import Client
from eventd.client.control import ControlClient
from scripts.shop.receiver import Receiver

START_S = 60
ITEMS = ("kettle", "lamp", "rug", "stool", "teapot")


@contextmanager
def open_shop(*flags):
    """Yields the daemon's process and its socket."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eventd-demo-")))
        receiver = stack.enter_context(Receiver())
        threading.Thread(target=receiver.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(receiver.shutdown)
        config, socket = directory / "eventd.toml", directory / "events.sock"
        text = Path(__file__).with_name("eventd.toml").read_text()
        config.write_text(text.replace("RECEIVER", receiver.url))
        secret, log = secrets.token_hex(16), directory / "log.jsonl"
        places = ["--config", config, "--data-dir", directory / "data", "--socket", socket]
        daemon = subprocess.Popen(
            [sys.executable, "-m", "eventd", "run", *places, *flags],
            env=os.environ | {"PAYMENTS_SECRET": secret},
            stdout=stack.enter_context(log.open("w")),
        )
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        webhooks = _ready(daemon, log)["webhooks"]
        with closing(ControlClient(socket)) as control:
            pattern = {"detail-type": ["Order Placed"], "detail": {"item": ["teapot"]}}
            url = f"{receiver.url}/partner"
            control.call("endpoint/put", name="tea-partner", url=url, pattern=pattern)
        closed = threading.Event()
        for work, *given in ((_sell, socket), (_pack, socket), (_pay, webhooks, secret)):
            thread = threading.Thread(
                target=_until_closed, args=[closed, work(*given)], daemon=True
            )
            thread.start()
        stack.callback(closed.set)
        yield daemon, socket


def link_to(socket):
    with closing(ControlClient(socket)) as control:
        return control.call("console/link")["url"]


def _ready(daemon, log):
    ends_s = time.monotonic() + START_S
    while daemon.poll() is None and time.monotonic() < ends_s:
        for line in log.read_text().split("\n")[:-1]:
            if (facts := json.loads(line))["event"] == "ready":
                return facts
        time.sleep(0.05)
    sys.exit("the demo's daemon did not start")


def _until_closed(closed, pauses_s):
    try:
        for pause_s in pauses_s:
            if closed.wait(pause_s):
                return
    except Exception:
        if not closed.wait(1):  # Ctrl-C reaches the daemon first.
            raise


def _sell(socket):
    with Client(socket) as client:
        for order in itertools.count(1001):
            detail = {
                "order": order,
                "item": "piano" if order % 200 == 5 else random.choice(ITEMS),
                "total": 0 if order % 230 == 12 else random.randint(800, 42_000) / 100,
                "currency": "XTS" if order % 90 == 14 else "EUR",
            }
            client.put({"source": "shop", "detail-type": "Order Placed", "detail": detail})
            if order % 6 == 0:
                joined = {"customer": order // 6, "plan": "free"}
                client.put({"source": "shop", "detail-type": "Customer Joined", "detail": joined})
            yield random.expovariate(8 + 4 * math.sin(time.monotonic() / 7))


def _pack(socket):
    """A piano never fits in a box, so its message ends in the dead-letter queue."""
    with Client(socket) as client:
        while True:
            for message in client.receive("packing", limit=10):
                if message.json()["detail"].get("item") == "piano":
                    message.nack()
                else:
                    message.ack()
            yield 1


def _pay(address, secret):
    while True:
        payment = {"type": "Payment Settled", "amount": random.randint(8, 420)}
        with closing(HTTPConnection(address, timeout=10)) as connection:
            headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
            connection.request("POST", "/in/payments", json.dumps(payment), headers)
            connection.getresponse().read()
        yield random.expovariate(2)
