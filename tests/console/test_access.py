"""Logging in and out, rights, and changes that come from elsewhere."""

import json
import re
from contextlib import ExitStack

import pytest

from eventd.api.console.actions import ACTIONS
from eventd.api.console.links import url
from eventd.api.console.live import MAX_STREAMS_OF_A_SESSION
from tests.api.support import SECRETS, TOKENS
from tests.console.support import VIEWS
from tests.support.console import Visitor
from tests.support.daemon import event

PRESSES = {
    "pause": {"name": "ledger"},
    "resume": {"name": "partner"},
    "test": {"name": "billing"},
    "resend": {"id": "order/1", "target": "ledger"},
    "publish": {"event": '{"source": "accounts", "detail-type": "T", "detail": {}}'},
    "run-schedule": {"group": "default", "name": "report"},
    "redrive-queue": {"name": "packing", "to": "spare"},
    "cancel-redrive": {"name": "packing"},
    "letters": {"act": "purge", "total": 1},
}


def test_every_page_asks_for_a_log_in_and_then_goes_on(daemon):
    stranger = Visitor(daemon)
    for path in VIEWS:
        asked = stranger.get(path)
        assert (asked.status, asked.html) == (303, "")
        assert asked.headers["Location"] == url("login", next=None if path == url() else path)
    with stranger.watch(url()) as (status, _):
        assert status == 401
    assert stranger.post(url("do/pause"), PRESSES["pause"]).status == 401
    for wanted, given in ((url("flow"), url("flow")), ("//127.0.0.1:1/console/", url())):
        answer = stranger.post(url("login"), {"token": SECRETS["reader"], "next": wanted})
        assert answer.headers["Location"] == given


def test_the_commands_link_logs_one_browser_in_once(daemon):
    link = daemon.cli("console", "--print").stdout.strip()
    assert link.startswith(f"{daemon.http_url}/console/")
    first, second, path = Visitor(daemon), Visitor(daemon), link.removeprefix(daemon.http_url)
    cookie = first.get(path).headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=Lax", "Path=/console"} <= set(cookie.split("; "))
    assert first.get(url()).status == 200
    refused = second.get(path)
    assert (refused.status, second.cookie) == (401, "")
    assert "that link has been used" in refused.text


def test_with_no_listener_the_command_says_how_to_get_one(start):
    done = start().cli("console", "--print")
    assert (done.returncode, done.stdout) == (1, "")
    assert "--http 127.0.0.1:4010" in done.stderr


@pytest.mark.parametrize(("secret", "status"), [("wrong", 401), ("", 401), (SECRETS["shop"], 403)])
def test_only_a_token_that_may_read_logs_in(daemon, secret, status):
    visitor = Visitor(daemon)
    assert (visitor.post(url("login"), {"token": secret}).status, visitor.cookie) == (status, "")


def test_a_read_only_token_sees_no_buttons_and_can_press_none(daemon):
    reader, owner = Visitor(daemon).log_in(SECRETS["reader"]), Visitor(daemon).log_in()

    def buttons(visitor):
        pages = "".join(visitor.get(path).html for path in VIEWS)
        return set(re.findall(r'(?:/console/do/|href="\S*/(?=confirm))([a-z-]+)', pages))

    assert buttons(owner) == {*ACTIONS, "confirm"} - {"cancel-redrive"}
    assert buttons(reader) == set()
    assert set(PRESSES) == {*ACTIONS, "letters"}
    assert {reader.press(action, **x).status for action, x in PRESSES.items()} == {403}
    assert reader.get(url("dead-letters/confirm", act="purge")).status == 403
    assert (daemon.target("ledger")["state"], daemon.target("billing")["dead"]) == ("ok", 1)


def test_a_change_needs_this_sessions_form_from_this_site(daemon):
    visitor, other = Visitor(daemon).log_in(), Visitor(daemon).log_in()
    path, good = url("do/pause"), {"name": "ledger", "csrf": visitor.csrf}
    answers = [
        visitor.post(path, {"name": "ledger"}),
        visitor.post(path, good | {"csrf": other.csrf}),
        visitor.post(path, good, Origin="http://127.0.0.1:1"),
        visitor.post(path, good, **{"Sec-Fetch-Site": "same-site"}),
        visitor.get(url("do/pause", **good)),
    ]
    assert [answer.status for answer in answers] == [403, 403, 403, 403, 404]
    assert daemon.target("ledger")["state"] == "ok"


def test_every_answer_has_a_strict_policy(daemon):
    visitor = Visitor(daemon).log_in()
    script = visitor.get(url()).values(r'<script type="module" src="([^"]*)"')[0]
    for path in url(), url("login"), url("nothing"), script:
        policy = visitor.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert {word for part in policy.split(";") for word in part.split()[1:]} == {
            "'none'",
            "'self'",
        }


def test_a_session_outlasts_a_restart_but_not_its_token_or_a_log_out(start, same_port):
    daemon = start(TOKENS, *same_port)
    reader, owner = Visitor(daemon).log_in(SECRETS["reader"]), Visitor(daemon).log_in()
    daemon.crash_and_restart()
    with reader.watch(url()) as (_, messages):
        assert "Nothing is wrong" in next(x["html"] for x in messages if x["html"])
        daemon.reload(TOKENS.replace(SECRETS["reader"], "another-secret-altogether"))
        assert list(messages)[-1] == {"ended": True}
    assert reader.get(url()).status == 303
    cookie = owner.cookie
    assert cookie.partition("=")[2] not in (daemon.data_dir / "console-sessions.json").read_text()
    owner.post(url("logout"), {"csrf": owner.csrf})
    owner.cookie = cookie
    assert owner.get(url()).status == 303


def test_one_browser_may_have_only_so_many_live_pages(daemon):
    visitor = Visitor(daemon).log_in()
    with ExitStack() as stack:
        tries = range(MAX_STREAMS_OF_A_SESSION + 1)
        statuses = [stack.enter_context(visitor.watch(url()))[0] for _ in tries]
    assert statuses == [200] * MAX_STREAMS_OF_A_SESSION + [429]


def test_no_link_is_too_long_to_follow(daemon):
    long, longer = (json.dumps({"source": list(map(str, range(n)))}) for n in (500, 700))
    endpoint = {"name": "wide", "url": daemon.receiver.url, "pattern": json.loads(longer)}
    daemon.control.call("endpoint/put", **endpoint)
    daemon.put(event({"text": "/" * 2700}, id="wide"))
    visitor, tail = Visitor(daemon).log_in(), url("events", live=1, pattern=long)
    for path in url("rules", "default", "wide"), url("events", "wide"):
        links = visitor.get(path).values(r'href="(/[^"#]*)')
        assert {visitor.get(link).status for link in links} == {200}
    with visitor.watch(tail) as (status, _):
        assert status == 200
    assert visitor.get(Visitor(daemon).get(tail).headers["Location"]).status == 200
