"""Shared by the tests of endpoints, whose URLs are all of the tests' own servers on loopback."""

import json
from urllib.parse import urlsplit

from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from eventd import Client
from tests.support.daemon import Daemon, event

OPEN = '[api]\nendpoint_networks = ["127.0.0.1/32"]\n'
ALERTS = """
[targets.alerts]
type = "file"
path = "alerts.jsonl"

[rules.alerts]
pattern = '{"source": ["eventd"], "detail-type": ["Target Disabled"]}'
targets = ["alerts"]
"""


class Sender(Daemon):
    """Each endpoint gets the events whose source is its name."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.client = Client(self.socket)
        self.endpoints = self.client.endpoints
        self._resources.callback(self.client.close)

    def add(self, name, webhook, **keys):
        """Returns its secret, if it is new."""
        url = f"{webhook.url}/{name}"
        return self.endpoints.put(name, url, {"source": [name]}, **keys).get("secret")

    def emit(self, name, count=1, **detail):
        ids = self.put(*[event({"n": n} | detail, name) for n in range(count)])
        self.wait()
        return ids

    def state(self, name):
        return self.endpoints.get(name)["state"]

    def fate(self, event_id):
        (delivery,) = self.trace(event_id)["deliveries"]
        return delivery["state"], delivery["last_error"]

    def alerts(self, name):
        self.wait()
        found = [each["detail"] for each in self.written("alerts.jsonl")]
        return [each for each in found if each["target"] == name]


def is_signed(request, secret):
    try:
        return Verifier(secret).verify(request.body, dict(request.headers)) == json.loads(
            request.body
        )
    except WebhookVerificationError:
        return False


def port_of(webhook):
    return urlsplit(webhook.url).port
