import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from eventd import ApiError, AsyncClient
from eventd.client.control import CommandFailed
from eventd.config.endpoints import new_secret
from tests.endpoints.support import ALERTS, OPEN, is_signed
from tests.support.daemon import event, eventually
from tests.support.webhook import HANG

pytestmark = pytest.mark.both_stores


def test_one_call_makes_a_signed_endpoint_whose_secret_is_shown_once(daemon, webhook, name):
    secret = daemon.add(name, webhook)
    (event_id,) = daemon.emit(name)
    daemon.emit("another-customer")
    assert daemon.add(name, webhook, timeout="3s") is None
    daemon.emit(name)

    first, second = webhook.requests
    assert first.headers["webhook-id"] == first.json["id"] == event_id
    assert is_signed(first, secret)
    assert is_signed(second, secret)
    assert not is_signed(first, new_secret())
    shown = daemon.endpoints.get(name)
    assert (shown["state"], shown["delivered"], shown["settings"]["timeout"]) == ("ok", 2, "3s")
    assert (shown["url"], shown["pattern"]) == (f"{webhook.url}/{name}", {"source": [name]})


def test_a_pattern_that_takes_eventds_own_events_is_warned_of(daemon, webhook, name):
    patterns = [{"source": ["shop"]}, {"source": [{"anything-but": "test"}]}]
    narrow, wide = [daemon.endpoints.put(name, webhook.url, each)["warnings"] for each in patterns]
    assert narrow == []
    assert "eventd's own events" in wide[0]


def test_no_credential_is_shown_or_logged(daemon, webhook, name):
    webhook.answer = lambda request: (404, {}, request.headers["X-Key"] + " is wrong")
    url = webhook.url.replace("//", "//ann:hush-password@") + "/in?token=hush-token&hush-bare"
    made = daemon.endpoints.put(name, url, {"source": [name]}, headers={"X-Key": "hush-header-key"})
    secret = made.pop("secret")
    (event_id,) = daemon.emit(name)

    assert made["url"] == webhook.url.replace("//", "//***@") + "/in?token=***&=***"
    assert made["header_names"] == ["X-Key"]
    shown = [made, list(daemon.endpoints.list()), daemon.status(), daemon.trace(event_id)]
    text = json.dumps([*shown, daemon.control.call("routes")]) + daemon.log_path.read_text()
    assert "is wrong" in text
    assert "hush" not in text
    assert secret.removeprefix("whsec_") not in text
    with pytest.raises(ApiError, match="give the whole URL"):
        daemon.endpoints.put(name, made["url"], made["pattern"])


def test_both_secrets_sign_until_the_overlap_ends(daemon, webhook, name):
    old = daemon.add(name, webhook)
    new = daemon.endpoints.rotate(name, timedelta(hours=1))["secret"]
    daemon.add(name, webhook, concurrency=2)
    daemon.advance("59m")
    daemon.emit(name)
    daemon.advance("1m")
    daemon.emit(name)

    signed = [(is_signed(each, old), is_signed(each, new)) for each in webhook.requests]
    assert signed == [(True, True), (False, True)]
    assert daemon.endpoints.get(name)["overlap_until"] is None


def test_a_rotation_and_its_overlap_outlive_a_kill(start, webhook, name):
    daemon = start(OPEN, "--clock", "manual")
    revoked = daemon.add(name, webhook)
    old = daemon.endpoints.rotate(name, "0s")["secret"]
    new = daemon.endpoints.rotate(name, "1h")["secret"]
    daemon.crash_and_restart()
    for step in ("59m", "1m"):
        daemon.advance(step)
        daemon.emit(name)

    signed = [[is_signed(each, x) for x in (revoked, old, new)] for each in webhook.requests]
    assert signed == [[False, True, True], [False, False, True]]


def test_ten_old_secrets_are_kept_and_no_overlap_revokes_them(daemon, webhook, name):
    secrets = [daemon.add(name, webhook)]
    secrets += [daemon.endpoints.rotate(name)["secret"] for _ in range(11)]
    daemon.emit(name)
    own = new_secret()
    assert daemon.endpoints.rotate(name, "0s", secret=own) == {"secret": own, "overlap_until": None}
    daemon.emit(name)

    many, one = webhook.requests
    assert [is_signed(many, secret) for secret in secrets] == [False] + [True] * 11
    assert is_signed(one, own)
    assert len(one.headers["webhook-signature"].split()) == 1


def test_the_id_is_the_same_at_each_retry_redrive_and_resend(daemon, webhook, name):
    statuses = iter([503, 404, 200, 200, 200])
    webhook.answer = lambda _: next(statuses)
    secret = daemon.add(name, webhook)
    (event_id,) = daemon.emit(name)
    daemon.advance("1s")
    assert daemon.redrive(target=name) == 1
    daemon.wait()
    daemon.control.call("resend", id=event_id, target=name)
    daemon.wait()

    assert [each.headers["webhook-id"] for each in webhook.requests] == [event_id] * 4
    assert daemon.endpoints.test(name)["outcome"] == "delivered"
    assert all(is_signed(each, secret) for each in webhook.requests)
    log = [each["log"] for each in daemon.control.stream("deliveries", name=name)]
    assert [[attempt["status"] for attempt in each] for each in log] == [[200], [503, 404, 200]]


def test_another_customers_event_is_not_resent(daemon, webhook, name):
    (earlier,), (foreign,) = daemon.emit(name), daemon.emit("another-customer")
    daemon.add(name, webhook)
    with pytest.raises(CommandFailed, match="does not match its pattern"):
        daemon.control.call("resend", id=foreign, target=name)
    daemon.control.call("resend", id=earlier, target=name)
    daemon.wait()
    assert [each.json["id"] for each in webhook.requests] == [earlier]


def test_one_that_hangs_cannot_use_up_the_tests(daemon, webhook, name):
    webhook.answer = HANG
    daemon.add(name, webhook, timeout="1s")

    async def run():
        async with AsyncClient(daemon.socket) as client:
            tests = [client.endpoints.test(name) for _ in range(8)]
            return await asyncio.gather(*tests, return_exceptions=True)

    refused = [each for each in asyncio.run(run()) if isinstance(each, ApiError)]
    assert f"2 tests of {name} are under way" in str(refused[0])


def test_a_mended_url_gets_what_was_waiting(daemon, webhook, name):
    webhook.answer = lambda request: 200 if request.path == "/mended" else 503
    daemon.add(name, webhook)
    ids = daemon.emit(name, 8)
    assert daemon.state(name) == "down"
    daemon.endpoints.put(name, f"{webhook.url}/mended", {"source": [name]})
    daemon.wait()
    assert sorted(each["id"] for each in webhook.delivered()) == sorted(ids)


def test_deleting_drops_its_events_on_record_and_a_namesake_starts_afresh(daemon, webhook, name):
    webhook.answer = 404
    first_secret = daemon.add(name, webhook)
    (dead,) = daemon.emit(name)
    daemon.endpoints.pause(name)
    waiting = daemon.emit(name, 300)

    gone = daemon.control.call("endpoint/delete", name=name)
    assert gone == {"name": name, "backlog": 300, "dead": 1}
    assert daemon.fate(waiting[-1]) == ("dropped", "the endpoint was deleted")
    assert daemon.fate(dead) == ("dropped", "404: Not Found (the endpoint was deleted)")
    assert name not in daemon.status()["targets"]
    assert not daemon.endpoints.delete(name)

    webhook.answer = 200
    daemon.advance("1s")
    assert daemon.add(name, webhook) != first_secret
    assert daemon.redrive(target=name) == 0
    ids = daemon.emit(name)
    assert [each["id"] for each in webhook.delivered()] == ids
    shown = daemon.endpoints.get(name)
    assert (shown["state"], shown["delivered"], shown["dropped"]) == ("ok", 1, 0)


def test_a_deletion_that_a_crash_cut_short_is_finished(start, webhook):
    daemon, webhook.answer = start(OPEN), HANG
    daemon.add("acme", webhook)
    ids = daemon.put(*[event(source="acme")] * 5)
    eventually(lambda: webhook.in_flight)
    with ThreadPoolExecutor() as threads:  # The attempts in flight hold the deletion up.
        threads.submit(daemon.control.call, "endpoint/delete", name="acme")
        eventually(lambda: not list(daemon.endpoints.list()))
        daemon.kill()
    daemon.start()

    eventually(lambda: daemon.status()["endpoints"] == 0)
    assert {daemon.fate(each)[0] for each in ids} == {"dropped"}


def test_a_pause_that_races_a_deletion_does_not_hold_it_up(daemon, webhook, name):
    daemon.add(name, webhook)
    daemon.endpoints.pause(name)
    daemon.emit(name, 2_000)

    async def run():
        async with AsyncClient(daemon.socket) as client:
            deleting = asyncio.create_task(client.endpoints.delete(name))
            async with asyncio.timeout(60):
                while not deleting.done():
                    with suppress(ApiError):
                        await client.endpoints.pause(name)
            return deleting.result()

    assert asyncio.run(run())
    daemon.add(name, webhook)
    assert (daemon.state(name), webhook.requests) == ("ok", [])


def test_listing_is_paged_and_filtered(daemon, webhook):
    names = [f"page-{n}" for n in range(7)]
    for name in ["other", *reversed(names)]:
        daemon.add(name, webhook)
    daemon.endpoints.pause("page-3")

    found, cursor = [], None
    for _ in range(3):
        given = {"prefix": "page-", "limit": 3, "cursor": cursor}
        page = json.loads(daemon.control._send("endpoint/list", given))
        found, cursor = found + [each["name"] for each in page["items"]], page["next"]
    assert (found, cursor) == (names, None)
    assert [each["name"] for each in daemon.endpoints.list(state="paused")] == ["page-3"]


def test_bad_input_is_refused_by_its_key_and_reads_nothing(daemon, webhook):
    good = {"name": "bad", "url": webhook.url, "pattern": {"source": ["bad"]}}
    for key, value, words in [
        ("name", "a/b", "name: "),
        ("url", "", "url: is not an HTTP URL"),
        ("url", {"env": "HOME"}, "url: expected text"),
        ("secret", {"file": "eventd.toml"}, "secret: expected text"),
        ("secret", "short", "secret: must be whsec_"),
        ("secret", f"{new_secret()} {new_secret()}", "secret: must be whsec_"),
        ("headers", {"X-Home": {"env": "HOME"}}, "headers.*expected text"),
        ("headers", {"webhook-id": "mine"}, "headers.webhook-id: eventd decides"),
        ("headers", {"X": "a\r\nb"}, "headers.X: the value holds a line break"),
        ("headers", {"X": "x" * 9000}, "headers: are over the limit"),
        ("ca_file", "eventd.toml", "ca_file: unknown key"),
        ("shards", 8, "shards: unknown key"),
        ("pattern", {"source": "bad"}, "source"),
        ("pattern", "{", "JSON"),
        ("pattern", {"source": ["x" * 20_000]}, "pattern: is over the limit"),
        ("bus", "nowhere", "there is no bus 'nowhere'"),
        ("concurrency", 65, "concurrency: "),
        ("timeout", "2m", "timeout: must be from 1ms to 60s"),
        ("max_age", "soon", "max_age: "),
        ("when_full", "refuse", "when_full: "),
        ("disable_on", [200], "disable_on"),
        ("order_by", "[[", "order_by: "),
    ]:
        with pytest.raises(CommandFailed, match=words):
            daemon.control.call("endpoint/put", **good | {key: value})
    assert not list(daemon.endpoints.list())


def test_names_and_buses_are_shared_with_the_file(start, webhook):
    config = OPEN + ALERTS.replace("rules.alerts", "rules.paging") + "[buses.shop]\n"
    daemon = start(config)
    for name, kind in ("alerts", "target"), ("paging", "rule"):
        with pytest.raises(ApiError, match=f"Conflict: the configuration file has a {kind} {name}"):
            daemon.add(name, webhook)
    daemon.add("acme", webhook)
    daemon.add("acme", webhook, bus="shop")
    for changed, words in [
        (config.replace("alerts", "acme"), "targets.acme: an endpoint has this name"),
        (config.replace("paging", "acme"), "rules.acme: an endpoint has this name"),
        (config.replace("[buses.shop]", ""), "buses.shop must stay: the endpoint acme"),
    ]:
        with pytest.raises(CommandFailed, match=words):
            daemon.reload(changed)

    daemon.reload(config)
    _, on_shop = daemon.put(event(source="acme"), event(source="acme", bus="shop"))
    daemon.wait()
    assert [each["id"] for each in webhook.delivered()] == [on_shop]


def test_the_async_client_has_the_same_calls(daemon, webhook, name):
    async def run():
        async with AsyncClient(daemon.socket) as client:
            made = await client.endpoints.put(name, webhook.url, '{"source": ["x"]}')
            assert (await client.endpoints.rotate(name))["secret"] != made["secret"]
            assert [each["name"] async for each in client.endpoints.list()] == [name]
            assert await client.endpoints.delete(name)

    asyncio.run(run())


def test_the_commands(daemon, webhook, cli, use):
    use(daemon)
    given = ["acme", webhook.url, "--pattern", '{"source": ["acme"]}', "--set", "concurrency=2"]
    secret = cli("endpoint", "put", *given, "--header", "X-Plan: gold").out.split()[-1]
    assert "delivered" in cli("endpoint", "test", "acme").out
    assert is_signed(webhook.requests[0], secret)
    assert webhook.requests[0].headers["X-Plan"] == "gold"
    assert "concurrency: 2\n" in cli("endpoint", "show", "acme").out
    assert cli("endpoint", "rotate", "acme", "--json").json[0]["secret"] != secret

    webhook.answer = 410
    (event_id,) = daemon.emit("acme")
    daemon.add("other", webhook)
    (explained,) = cli("explain", event_id, "--json").json
    assert [each["target"] for each in explained["matched"]] == ["acme"]
    assert [each["rule"] for each in explained["missed"]] == ["alerts"]
    (explained,) = cli("explain", event_id, "--rule", "other", "--json").json
    assert [(each["rule"], each["path"]) for each in explained["missed"]] == [("other", "source")]
    assert "other" in daemon.control.call("rule/show", bus="default", name="other")["pattern"]
    assert event_id in cli("deliveries", "--target", "acme").out
    assert "acme" in cli("graph").out
    assert "disabled" in cli("endpoint", "list").out
    words = " ".join(cli("status").out.split())
    assert "by 410: Gone, 1 waiting Mend the receiver" in words
    assert "`eventd target resume acme`" in words
    assert "1 waiting" in cli("endpoint", "delete", "acme", "--yes").out
    assert "there is no endpoint 'acme'" in cli("endpoint", "show", "acme", status=1).err
