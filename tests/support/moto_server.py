"""moto's server on loopback. Import the `moto` fixture into a conftest or a test module."""

import json
import os
import subprocess
import sys
import urllib.request
import uuid

import boto3
import pytest

ACCOUNT = "123456789012"
REGION = "us-east-1"
KEY = "dummy-key"
# Nothing may be learnt from the machine's own AWS set-up.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": KEY,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
_SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()  # So that it ends with the tests, however they end.
"""


class Moto:
    def __init__(self, url):
        self.url = url
        self._clients = {}

    @property
    def aws_table(self):
        """An `[aws]` section that points here."""
        return {"endpoint_url": self.url, "access_key_id": KEY, "secret_access_key": KEY}

    def client(self, service):
        if service not in self._clients:
            session = boto3.Session(KEY, KEY, region_name=REGION)
            self._clients[service] = session.client(service, endpoint_url=self.url)
        return self._clients[service]

    def queue(self, suffix="", **attributes):
        """Make a queue and give its ARN."""
        name = unique_name() + suffix
        self.client("sqs").create_queue(QueueName=name, Attributes=attributes)
        return f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"

    def messages(self, queue_arn, wait_s=0):
        """Receive up to ten messages, with all their attributes."""
        answer = self.client("sqs").receive_message(
            QueueUrl=f"{self.url}/{ACCOUNT}/{queue_arn.rpartition(':')[2]}",
            MaxNumberOfMessages=10,
            WaitTimeSeconds=wait_s,
            AttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        return answer.get("Messages", [])

    def configure(self, **config):
        request = urllib.request.Request(
            f"{self.url}/moto-api/config",
            json.dumps(config).encode(),
            {"Content-Type": "application/json"},
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def unique_name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def moto():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with subprocess.Popen(
            [sys.executable, "-c", _SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            try:
                server = Moto(f"http://127.0.0.1:{int(process.stdout.readline())}")
                server.configure(**{"lambda": {"use_docker": False}})
                yield server
            finally:
                process.kill()
