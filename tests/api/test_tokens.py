"""Who may call the HTTP API, and what is said of it."""

import asyncio
import re
import tomllib
from contextlib import closing
from types import SimpleNamespace

import pytest
import trustme

from eventd import AsyncClient, Client, DaemonUnavailable
from eventd.api import http_listener
from eventd.api.rest.operations import OPERATIONS
from eventd.client.routes import ROUTES
from eventd.config.load import read_config
from eventd.config.values import ConfigError, Converter, parse_address
from eventd.daemon.engine import run_engine
from eventd.runtime.budgets import Descriptors
from tests.api.support import FILE, HTTP, RIGHTS, SECRETS, TOKENS, ask, connect
from tests.support.daemon import Daemon, event, eventually, routed_to

CONFIG = routed_to(out=FILE) + TOKENS
LIST_RULES = {"X-Amz-Target": "AWSEvents.ListRules", "Content-Type": "application/x-amz-json-1.1"}
# Written out, and not read from the table that is under test.
MANAGING = {"PUT", "PATCH", "DELETE", "POST"}
READING_POSTS = {"/api/explanation", "/api/wait", "/api/sandbox", "/api/console/links"}


def right_for(route):
    last = route.path.rpartition("/")[2]
    if last in ("events", "messages") and route.method == "POST":
        return "publish"
    if last in ("receive", "ack", "nack", "extend"):
        return "consume"
    return "manage" if route.method in MANAGING and route.path not in READING_POSTS else "read"


def test_every_route_needs_a_token_and_its_right(start):
    daemon = start(CONFIG, *HTTP)
    assert {operation.name for operation in OPERATIONS} == set(ROUTES)
    for name, route in ROUTES.items():
        # The unknown key has it refused, if it is let in, before it can do anything.
        line = f"{route.method} {re.sub('{[a-z]+}', 'x', route.path)}"
        statuses = {
            token: ask(daemon, line, token=token, nonsense=1).status
            for token in (None, "wrong", SECRETS["admin"][:-1], *RIGHTS)
        }
        let_in = {token for token, can in RIGHTS.items() if right_for(route) in can}
        let_in = {"openapi": set(statuses), "clock/now": set(RIGHTS), "backup": set()}.get(
            name, let_in
        )
        assert statuses == {
            token: 400 if token in let_in else 403 if token in RIGHTS else 401 for token in statuses
        }, name
    refused = ask(daemon, "GET /api/status", token=None)
    assert (refused.json["error"], refused.headers["WWW-Authenticate"][:6]) == (
        "Unauthorized",
        "Bearer",
    )


def test_the_log_names_the_token_behind_a_change_and_never_its_secret(start):
    daemon = start(CONFIG, *HTTP)
    ask(daemon, "GET /api/status", token="a wrong secret")
    ask(daemon, "POST /api/targets/out/pause", token="reader")
    ask(daemon, "POST /api/targets/absent/pause", token="admin")
    assert ask(daemon, "POST /api/targets/out/pause", token="operator").json["state"] == "paused"
    (line,) = eventually(lambda: daemon.log("changed through the API"))
    assert (line["token"], line["name"]) == ("operator", "out")
    assert line["operation"] == "POST /api/targets/{name}/pause"
    assert len(daemon.log("API request refused")) == 2
    shown = daemon.log_path.read_text() + ask(daemon, "GET /api/routes").body.decode()
    assert not [secret for secret in (*SECRETS.values(), "a wrong secret") if secret in shown]


def test_a_reload_changes_tokens_and_ends_a_revoked_ones_tail(start):
    daemon = start(CONFIG, *HTTP)
    with closing(connect(daemon)) as connection:
        connection.request(
            "GET", "/api/tail", None, {"Authorization": f"bearer {SECRETS['reader']}"}
        )
        tail = connection.getresponse()
        assert tail.readline() == b'{"following":true}\n'
        daemon.reload(CONFIG.replace(SECRETS["reader"], "another-secret-of-some-length"))
        daemon.put(event({"private": 1}))
        assert re.fullmatch(rb'{"error":"Unauthorized".*}\n', tail.read())
    assert ask(daemon, "GET /api/status", token="reader").status == 401
    assert ask(daemon, "GET /api/status", token="another-secret-of-some-length").status == 200


def test_a_secret_from_an_empty_variable_lets_nobody_in(start):
    daemon = start('[api.tokens.a]\nsecret = { env = "A" }\ncan = ["read"]', *HTTP, env={"A": ""})
    for header in ("Bearer", "Bearer ", "Bearer \xa0", ""):
        assert ask(daemon, "GET /api/status", headers={"Authorization": header}).status == 401


def test_behind_a_proxy_the_aws_api_needs_keys(start):
    daemon = start(CONFIG, *HTTP)
    assert ask(daemon, "POST /", {}, token=None, headers=LIST_RULES).status == 200
    daemon.reload(f"[api]\nbehind_proxy = true\n{CONFIG}")
    for token in (None, "admin"):
        assert b"needs keys" in ask(daemon, "POST /", {}, token=token, headers=LIST_RULES).body
    assert ask(daemon, "GET /api/status").status == 200


def test_beyond_loopback_tokens_need_tls_or_a_proxy():
    with pytest.raises(AssertionError, match="would cross the network in the clear"):
        Daemon(CONFIG, "--http", "0.0.0.0:0").__enter__()


async def test_beyond_loopback_a_reload_is_checked_and_aws_stays_shut(monkeypatch, tmp_path):
    monkeypatch.setattr(http_listener, "is_loopback", lambda _: False)  # It is, all the same.
    config = read_config(tomllib.loads(f"api.behind_proxy = true\n{TOKENS}"), Converter())
    listener = http_listener.HttpListener(None)
    async with (
        run_engine(tmp_path, config, Descriptors(1024, 1)) as engine,
        listener.serve(parse_address("127.0.0.1:0"), engine.services) as address,
    ):
        daemon = SimpleNamespace(ready={"http": address})
        answer = await asyncio.to_thread(ask, daemon, "POST /", {}, token=None, headers=LIST_RULES)
        assert b"needs keys" in answer.body
    with pytest.raises(ConfigError, match="in the clear"):
        listener.check(read_config(tomllib.loads(TOKENS), Converter()).api)


def test_over_tls_the_clients_check_the_certificate(start, tmp_path, monkeypatch):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "both.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    daemon = start(f'[api]\ntls_cert = "{pem}"\ntls_key = "{pem}"\n{CONFIG}', *HTTP)
    place = {"url": f"https://{daemon.ready['http']}", "token": SECRETS["shop"]}

    async def put_async():
        async with AsyncClient(**place) as client:
            return await client.put(event())

    def put():
        with Client(**place) as client:
            return client.put(event())

    for publish in (put, lambda: asyncio.run(put_async())):
        with pytest.raises(DaemonUnavailable, match="certificate verify failed"):
            publish()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    ids = [put(), asyncio.run(put_async())]
    daemon.wait()
    assert [each["id"] for each in daemon.written()] == ids


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('a = { secret = "s", can = ["write"] }', r"api.tokens.a.can\[0\]: unknown value 'write'"),
        ('a = { secret = "s" }', "api.tokens.a.can: is required"),
        ('a = { secret = " ", can = ["read"] }', "api.tokens.a: secret is empty"),
        ('a = { secret = "é", can = ["read"] }', "api.tokens.a: secret must be printable ASCII"),
        (
            'a = { secret = "s", can = ["read"] }\nb = { secret = "s", can = ["manage"] }',
            "tokens.a and tokens.b have the same secret",
        ),
    ],
)
def test_a_wrong_token_in_the_file_is_named(text, error):
    with pytest.raises(ConfigError, match=error):
        read_config(tomllib.loads(f"[api.tokens]\n{text}"), Converter())
