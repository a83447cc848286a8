"""A daemon that has one of everything, and the address of each of its pages."""

import http.client
from contextlib import closing, contextmanager
from pathlib import Path

from eventd.api.console.links import url
from tests.api.support import HTTP, SECRETS, TOKENS
from tests.support.daemon import Daemon, event
from tests.support.webhook import Webhook

CODE = Path(__file__).parents[2] / "config/shop/src"
MARKUP = '<img src=x id="injected"></pre></textarea>'
HIDDEN = ("in-a-query", "in-a-header", "of-the-source", "whsec_", *SECRETS.values())
CONFIG = """
[daemon]
webhooks = "127.0.0.1:0"

[api]
endpoint_networks = ["127.0.0.1/32"]

[sources.payments]
verify = "bearer"
secret = "the-secret-of-the-source"

[targets.billing]
type = "http"
url = "RECEIVER/billing?key=in-a-query"
headers = { X-Key = "in-a-header" }

[targets.ledger]
type = "file"
path = "out.jsonl"

[targets.warehouse]
type = "queue"
queue = "packing"

[queues.packing]
[queues.spare]
[queues.mail]

[targets.post]
type = "function"
handler = "app.handler"
directory = "CODE"
triggers = [{ queue = "mail" }]

[rules.orders]
pattern = '{"source": ["shop"]}'
targets = [{ name = "billing", input_path = "$.detail" }, "warehouse"]

[rules.takings]
pattern = '{"source": ["accounts"]}'
targets = ["ledger"]

[schedules.report]
expression = "cron(0 9 1 1 ? 2090)"
event = { source = "accounts", detail-type = "Report", detail = {} }
"""


@contextmanager
def shop(store):
    """Billing refuses an order that has a `fault`, in those words, until `mended` holds them."""
    mended = set()

    def answer(request):
        fault = request.json.get("fault")
        if request.path == "/partner":
            return 410
        return (422, {}, fault) if fault and fault not in mended else 200

    with Webhook(answer) as receiver:
        config = CONFIG.replace("RECEIVER", receiver.url).replace("CODE", str(CODE)) + TOKENS
        with Daemon(config, *HTTP, store=store) as daemon:
            daemon.receiver, daemon.mended = receiver, mended
            partner = {"url": f"{receiver.url}/partner?key=in-a-query", "name": "partner"}
            daemon.control.call("endpoint/put", pattern={"source": ["shop"]}, **partner)
            daemon.put(event({"fault": MARKUP}, "shop", id="order/1", detail_type=MARKUP))
            with closing(http.client.HTTPConnection(daemon.ready["webhooks"])) as sender:
                sender.request("POST", "/in/payments", "{}")
                assert sender.getresponse().status == 401
            daemon.wait()
            yield daemon


# Each with words that it must show.
VIEWS = {
    url(): "partner: disabled since",
    url("flow"): "partner 1 matched",
    url("rules", "default", "orders"): "$.detail",
    url("rules", "default", "partner"): '"shop"',
    url("events", text="injected"): MARKUP,
    url("events", live=1, text="injected"): MARKUP,
    url("events", "order/1"): f"422 {MARKUP}",
    url("publish"): "Publish a test event",
    url("sources"): "was 401",
    url("targets"): "warehouse",
    url("targets", "billing"): "Deliveries",
    url("targets", "partner"): "Disabled by",
    url("endpoints", state="disabled"): "partner",
    url("dead-letters"): "422: <img",
    url("dead-letters/list", target="billing"): MARKUP,
    url("schedules"): "report",
    url("schedules", "default", "report"): "2090-01-01",
    url("schedules/preview", expression="at(2090-01-05T09:00:00)", timezone="Asia/Tokyo"): "+09:00",
    url("queues"): "Pipes",
    url("queues", "packing"): "Visible",
    url("sandbox", pattern='{"source": ["shop"]}', input_template=MARKUP): "Pattern",
}
