"""Both Python clients, by the socket and by a URL; and the commands by a URL."""

import asyncio
import inspect
import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from eventd import ApiError, AsyncClient, Client, DaemonUnavailable, EventRefused
from tests.api.support import FILE, HTTP, SECRETS, TOKENS
from tests.support.daemon import event, routed_to

CONFIG = routed_to(out=FILE) + TOKENS


class Blocking:
    """An AsyncClient, called as a Client is."""

    def __init__(self, runner, client):
        self._run, self._client = runner.run, client

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return [each async for each in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self._run(call(*arguments, **options))


@pytest.fixture
def daemon(start):
    return start(CONFIG, *HTTP, "--clock", "manual")


@pytest.fixture(params=["sync socket", "sync url", "async socket", "async url"])
def client(request, daemon):
    place = {"socket_path": daemon.socket}
    if "url" in request.param:
        place = {"url": daemon.http_url, "token": SECRETS["admin"]}
    if "async" in request.param:
        with asyncio.Runner() as runner:
            yield (client := Blocking(runner, AsyncClient(**place)))
            client.aclose()
    else:
        with Client(**place) as client:
            yield client


def test_a_reminder_is_added_moved_and_cancelled(daemon, client):
    now = datetime.fromtimestamp(daemon.now_ms() // 1000, UTC)
    saved = client.schedule(
        "a", at=now + timedelta(days=1, microseconds=5000), event=event({"a": 1})
    )
    assert datetime.fromisoformat(saved["next"]) == now + timedelta(days=1, seconds=1)
    client.schedule("b", at=now + timedelta(days=1), event=json.dumps(event({"b": 1})).encode())
    client.schedule("b", at=now + timedelta(days=3))
    client.schedule(
        "c", expression="cron(0 0 1 1 ? 2090)", targets=["out"], group="g", missed="all"
    )
    assert [client.cancel("c"), client.cancel("c", group="g")] == [False, True]
    daemon.advance("2d")
    assert [each["detail"] for each in daemon.written()] == [{"a": 1}]
    daemon.advance("2d")
    assert [each["detail"] for each in daemon.written()] == [{"a": 1}, {"b": 1}]
    assert not list(daemon.control.stream("schedule/list"))
    with pytest.raises(ApiError, match="NotFound: there is no schedule 'b'"):
        client.schedule("b", at=now)
    with pytest.raises(ValueError, match="no time zone"):
        client.schedule("d", at=now.replace(tzinfo=None), event=event())
    with pytest.raises(ApiError, match="timezon: unknown key; did you mean 'timezone'"):
        client.schedule("d", expression="rate(1 hour)", event=event(), timezon="UTC")


def test_events_are_published_searched_and_traced(daemon, client):
    odd = "../a b/?#%é"
    ids = client.put_many([event({"n": n, "big": 2**70}) for n in range(2_500)])
    with pytest.raises(EventRefused) as refused:
        client.put_many(["{oops", event({"x": "y" * 2**21}), event({"n": 42}, id=odd)])
    malformed, too_large, accepted = refused.value.results
    assert (malformed.code, too_large.code, accepted) == ("MalformedJson", "EventTooLarge", odd)
    daemon.wait()
    assert [each["event"]["id"] for each in client.search(since="1h")] == [odd, *ids[::-1]]
    assert len(list(client.search(limit=1_001))) == 1_001
    _, found = client.search(since=timedelta(hours=1), pattern={"detail": {"n": [42]}})
    assert found["event"]["detail"] == {"n": 42, "big": 2**70}
    (trace,) = client.trace(odd)
    assert [each["log"][0]["outcome"] for each in trace["deliveries"]] == ["delivered"]
    with pytest.raises(ApiError) as caught:
        client.trace("absent")
    assert (pickle.loads(pickle.dumps(caught.value)).status, caught.value.code) == (404, "NotFound")
    daemon.kill()
    for call in (lambda: client.trace(odd), lambda: client.put(event())):
        with pytest.raises(DaemonUnavailable):
            call()


def test_a_client_finds_its_url_in_the_environment_and_is_told_of_a_missing_right(
    daemon, monkeypatch
):
    monkeypatch.setenv("EVENTD_URL", f"{daemon.http_url}/")
    monkeypatch.setenv("EVENTD_TOKEN", f"{SECRETS['reader']}\n")
    with Client() as client:
        assert list(client.search()) == []
        with pytest.raises(ApiError, match='the token reader lacks the right "publish"'):
            client.put(event())
    with Client(daemon.socket) as client:
        assert client.put(event())
    for url in ("127.0.0.1:1", "http://a:secret@127.0.0.1:1", "ftp://127.0.0.1", "http://[", ""):
        with pytest.raises(ValueError, match="write the URL as") as caught:
            Client(url=url)
        assert "secret" not in str(caught.value)


def test_the_commands_reach_a_daemon_by_its_url(daemon, cli, monkeypatch, tmp_path):
    url = ("--url", daemon.http_url)
    for command in (["status"], ["put", "--source", "a", "--detail-type", "b"], ["tail"]):
        assert "set EVENTD_TOKEN" in cli(*command, *url, status=1).err
    monkeypatch.setenv("EVENTD_TOKEN", SECRETS["admin"])
    put = cli(*url, "put", stdin='{"source": "a", "detail-type": "b", "detail": {}}\n{}', status=1)
    assert "2: InvalidEvent" in put.err
    cli("wait", *url)
    assert "out: delivered, 1 attempt" in cli("trace", *put.lines, *url).out
    assert (
        cli("explain", *put.lines, "--rule", "all", "--matched", *url)
        .lines[1]
        .startswith("matched")
    )
    assert "paused" in cli("target", "pause", "out", *url).out
    assert "not both" in cli("status", "--socket", daemon.socket, *url, status=2).err
    assert "not running" in cli("status", status=1).err
    monkeypatch.setenv("EVENTD_URL", daemon.http_url)
    assert cli("status", "--json").json[0]["accepted"] == 1
    assert "only by the control socket" in cli("backup", tmp_path / "copy", status=1).err
    assert "not running" in cli("--socket", tmp_path / "no.sock", "status", status=1).err


def test_the_clients_are_typed(tmp_path, pytestconfig):
    (program := tmp_path / "program.py").write_text(
        "from eventd import AsyncClient, Client\n"
        "bus: str = next(Client().search(since='1h'))['bus']\n"
        "Client().schedule('a', at=5)\n"
        "async def main() -> int:\n"
        "    return (await AsyncClient().trace('a'))[0]['deliveries'][0]['log'][0]['answer']\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", program]
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
    )
    wrong = [line.split(":")[1] for line in done.stdout.splitlines() if ": error:" in line]
    assert wrong == ["3", "5"], done.stdout


def test_a_pattern_too_long_for_a_url_is_refused_in_words(start):
    daemon = start(CONFIG, *HTTP)
    client = Client(url=daemon.http_url, token=SECRETS["reader"])
    with client, pytest.raises(ApiError, match="too long for a URL"):
        next(client.search(pattern={"detail": {"order": list(range(3000))}}))
