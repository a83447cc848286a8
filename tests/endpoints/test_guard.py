"""No test here connects to anything but its own server: addresses are only judged."""

import asyncio
import socket

from eventd.config.daemon import ApiSettings
from eventd.config.endpoints import new_secret, target_of
from eventd.core.model import Delivery, Route, Verdict
from eventd.core.resources import Endpoint
from eventd.targets import http_connections
from eventd.targets.address_guard import PublicGuard
from eventd.targets.http import HttpSink
from tests.endpoints.support import OPEN, Sender, port_of
from tests.support.daemon import routed_to
from tests.support.webhook import Webhook

CLOSED_V4 = [
    "0.0.0.0",
    "0.1.2.3",
    "127.0.0.1",
    "127.255.0.9",
    "10.0.0.1",
    "172.16.0.1",
    "172.31.255.255",
    "192.168.1.1",
    "169.254.169.254",
    "100.64.0.1",
    "100.127.255.255",
    "168.63.129.16",
    "192.0.0.192",
    "198.18.0.1",
    "224.0.0.1",
    "240.0.0.1",
    "255.255.255.255",
]
CLOSED_V6 = [
    "::",
    "::1",
    "fe80::1",
    "fe80::1%eth0",
    "fc00::1",
    "fd00:ec2::254",
    "fec0::1",
    "ff02::1",
    "2001::1",
    "2001:db8::1",
    "64:ff9b:1::808:808",
    "::808:808",
    "::ffff:0:7f00:1",
    "100::1",
]
PUBLIC_V4 = ["8.8.8.8", "172.32.0.1", "100.128.0.1", "9.255.255.255", "223.255.255.255"]


def forms_of(ipv4):
    packed = socket.inet_aton(ipv4).hex()
    embedded = [f"{prefix}{ipv4}" for prefix in ("::ffff:", "64:ff9b::", "2600::5efe:")]
    return [ipv4, *embedded, f"2002:{packed[:4]}:{packed[4:]}::1"]


def test_only_public_addresses_are_open_in_any_form():
    permits = PublicGuard((), ()).permits
    closed = [form for each in CLOSED_V4 for form in forms_of(each)] + CLOSED_V6
    assert [each for each in [*closed, "2130706433", "0x7f.1", "name", ""] if permits(each)] == []
    public = [form for each in PUBLIC_V4 for form in forms_of(each)] + ["2606:4700::1111"]
    assert [each for each in public if not permits(each)] == []


def test_endpoint_networks_open_only_what_they_hold_and_a_denial_wins():
    permits = PublicGuard(["10.1.0.0/16", "::/0"], ["10.1.2.0/24", "8.8.8.0/24"]).permits
    assert all(map(permits, [*forms_of("10.1.0.1"), "fd00::1"]))
    closed = [form for each in ("10.2.0.1", "10.1.2.3", "8.8.8.8") for form in forms_of(each)]
    assert not any(map(permits, closed))


def test_a_name_is_judged_by_what_it_resolves_to_at_each_connection(webhook, monkeypatch):
    """Its second address has a server of this test's too, but the guard does not hold it."""
    addresses, look_up = iter(["127.0.0.1", "127.0.0.2"]), http_connections._look_up
    monkeypatch.setattr(
        http_connections, "_look_up", lambda _, *rest: look_up(next(addresses), *rest)
    )
    url = f"http://customer.invalid:{port_of(webhook)}/"
    api = ApiSettings(endpoint_networks=("127.0.0.1/32",))
    target = target_of(Endpoint(name="acme", url=url, secret=new_secret()), api)

    async def send():
        sink, body = HttpSink("acme", target), b'{"id":"1"}'
        (outcome,) = await sink.send([Delivery(0, 0, body, Route(target=""), 0, 0, payload=body)])
        await sink.close()
        return outcome

    with socket.create_server(("127.0.0.2", port_of(webhook))):
        first, second = asyncio.run(send()), asyncio.run(send())
    assert (first.verdict, second.verdict) == (Verdict.DELIVERED, Verdict.REFUSED)
    assert "api.endpoint_networks" in second.error
    assert len(webhook.requests) == 1


def test_loopback_is_closed_until_it_is_allowed(start, webhook):
    config = routed_to(own=webhook.target("/own")) + '[api]\nallow_networks = ["127.0.0.0/8"]\n'
    daemon = start(config)
    made = daemon.endpoints.put("acme", f"{webhook.url}/acme", {"source": ["acme"]})
    assert "127.0.0.1 will be refused" in made["warnings"][0]
    daemon.emit("other")  # The file's target now has a connection to the same server.
    daemon.emit("acme")
    assert "address refused" in daemon.endpoints.test("acme")["answer"]
    assert "api.endpoint_networks" in daemon.dead_letters(target="acme")[0]["reason"]
    assert {each.path for each in webhook.requests} == {"/own"}

    daemon.reload(config.partition("[api]")[0] + OPEN)
    daemon.redrive(target="acme")
    daemon.wait()
    assert len(webhook.delivered("/acme")) == 1
    daemon.reload(config)  # The open connection must not outlive the permission.
    daemon.wait()
    daemon.emit("acme")
    assert len(webhook.delivered("/acme")) == 1


def test_neither_a_redirect_nor_a_proxy_is_followed(store, webhook):
    with Webhook() as other:
        webhook.answer = (307, {"Location": other.url})
        env = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), other.url)
        with Sender(OPEN, env=env | {"no_proxy": "", "NO_PROXY": ""}, store=store) as daemon:
            daemon.add("acme", webhook)
            (event_id,) = daemon.emit("acme")
            assert daemon.fate(event_id) == ("dead", "307: redirects are not followed")
        assert not other.requests
