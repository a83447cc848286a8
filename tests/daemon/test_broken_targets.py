"""A broken target never looks healthy, and a mended one is tried at once."""

from urllib.request import ProxyHandler, build_opener

import pytest

from scripts.bench.daemon import rule, toml
from tests.aws.support import BASIC, Aws
from tests.support.daemon import event


@pytest.fixture
def paged(start_manual, webhook):
    """A daemon with one webhook, whose own events go to a file."""

    def start_daemon(**keys):
        targets = {"hook": webhook.target(**keys), "page": {"type": "file", "path": "out.jsonl"}}
        rules = {
            "work": rule({"source": ["test"]}, "hook"),
            "trouble": rule({"source": ["eventd"]}, "page"),
        }
        settings = {"metrics": "127.0.0.1:0"}
        return start_manual(toml(daemon=settings, targets=targets, rules=rules))

    return start_daemon


@pytest.fixture
def aws():
    with Aws('[daemon]\nmetrics = "127.0.0.1:0"\n') as daemon:
        yield daemon


def send(daemon, count=1):
    daemon.put(*[event()] * count)
    daemon.wait()


def metrics(daemon):
    with build_opener(ProxyHandler({})).open(f"http://{daemon.ready['metrics']}/metrics") as answer:
        return answer.read().decode()


def announced(daemon, kind):
    return [line["detail"] for line in daemon.written() if line["detail-type"] == kind]


def test_five_final_answers_in_a_row_make_a_target_failing_until_it_delivers(paged, webhook):
    daemon = paged()
    for answer, count in (404, 4), (200, 1), (404, 4):
        webhook.answer = answer
        send(daemon, count)
    assert (daemon.target("hook")["state"], announced(daemon, "Target Failing")) == ("ok", [])
    daemon.stop()
    send(daemon.start())
    assert daemon.target("hook")["state"] == "failing"
    send(daemon.crash_and_restart(), 50)
    assert daemon.target("hook")["state"] == "failing"
    (failing,) = announced(daemon, "Target Failing")
    assert (failing["target"], failing["error"][:3]) == ("hook", "404")
    assert 'eventd_target_failing{target="hook"} 1.0' in metrics(daemon)
    assert "hook: 404" in daemon.cli("status").stdout
    webhook.answer = 200
    send(daemon)
    assert daemon.target("hook")["state"] == "ok"
    assert [detail["target"] for detail in announced(daemon, "Target Recovered")] == ["hook"]


def test_dead_letters_are_announced_again_after_a_quiet_spell(paged, webhook):
    daemon, webhook.answer = paged(), 400
    for quiet, expected in ("1m", 1), ("9m", 1), ("9m", 1), ("10m", 2), ("1m", 2):
        daemon.advance(quiet)
        send(daemon)
        assert len(announced(daemon, "Dead Letters")) == expected


def test_each_error_is_shown_with_its_own_time(paged, webhook):
    daemon, webhook.answer = paged(backoff_first="1h", backoff_max="1h"), 503
    send(daemon)
    began = daemon.status()["time"]
    daemon.advance("5s")
    webhook.answer = 404
    send(daemon)
    changed = daemon.status()["time"]
    daemon.advance("5s")
    send(daemon)
    hook = daemon.target("hook")
    assert (hook["failing_since"], hook["last_error_since"]) == (began, changed)
    assert hook["last_error"].startswith("404")
    assert ", failing since " in daemon.cli("status").stdout


@pytest.mark.parametrize("keys", [{}, {"ordered": True}], ids=["unordered", "ordered"])
@pytest.mark.parametrize("mend", ["redrive", "resume"])
def test_a_target_that_is_down_is_tried_at_once(paged, webhook, mend, keys):
    daemon, webhook.answer = paged(**keys), 404
    send(daemon, 3)
    webhook.answer = 503
    send(daemon, 20)
    daemon.advance("10m")
    assert daemon.target("hook")["state"] == "down"
    webhook.answer = 200
    if mend == "redrive":
        daemon.redrive()
    else:
        daemon.control.call("target/resume", name="hook")
    daemon.wait()
    hook = daemon.target("hook")
    assert (hook["state"], hook["backlog"]) == ("ok", 0)
    assert hook["delivered"] == (23 if mend == "redrive" else 20)


@pytest.mark.parametrize("keys", [{}, {"ordered": True}], ids=["unordered", "ordered"])
def test_a_redrive_tries_a_target_that_has_had_nothing_waiting_since_a_start(paged, webhook, keys):
    daemon, webhook.answer = paged(max_age="1m", **keys), 503
    send(daemon, 6)
    daemon.advance("5m")
    daemon.stop()
    assert daemon.start().target("hook")["state"] == "down"
    webhook.answer = 200
    daemon.redrive()
    daemon.wait()
    assert daemon.target("hook")["delivered"] == 6


def test_every_kind_of_refusal_reaches_the_metrics(aws):
    entry = {"Source": "aws.ec2", "DetailType": "T", "Detail": "{}"}
    aws.events.put_events(Entries=[entry])
    assert 'eventd_refused_total{error="NotAuthorizedForSourceException"} 1.0' in metrics(aws)


def test_commands_take_an_api_destinations_name(aws, webhook):
    webhook.answer = 404
    connection = aws.events.create_connection(
        Name="c", AuthorizationType="BASIC", AuthParameters=BASIC
    )
    arn = aws.events.create_api_destination(
        Name="billing",
        ConnectionArn=connection["ConnectionArn"],
        InvocationEndpoint=webhook.url,
        HttpMethod="POST",
    )["ApiDestinationArn"]
    aws.events.put_rule(Name="r", EventPattern='{"source": ["test"]}')
    aws.events.put_targets(Rule="r", Targets=[{"Id": "1", "Arn": arn}])
    send(aws)
    assert [letter["target"] for letter in aws.dead_letters(target="billing")] == [arn]
    assert aws.cli("target", "pause", "billing").returncode == 0
    assert aws.target(arn)["state"] == "paused"


@pytest.mark.parametrize("kind", ["http", "file"])
def test_a_transform_that_fails_every_event_makes_its_target_failing(start_manual, webhook, kind):
    hook = webhook.target() if kind == "http" else {"type": "file", "path": "hook.jsonl"}
    shaped = {"name": "hook", "input_paths": {"n": "$.detail.n"}, "input_template": '{"t":"<n>"}'}
    targets = {"hook": hook, "page": {"type": "file", "path": "out.jsonl"}}
    rules = {
        "work": rule({"source": ["test"]}, shaped),
        "trouble": rule({"source": ["eventd"]}, "page"),
    }
    daemon, good, bad = (
        start_manual(toml(targets=targets, rules=rules)),
        event(),
        event({"n": [""]}),
    )
    daemon.put(*[bad, good] * 20)
    daemon.wait()
    assert (daemon.target("hook")["state"], announced(daemon, "Target Failing")) == ("ok", [])
    daemon.put(*[bad] * 5)
    daemon.wait()
    assert daemon.target("hook")["state"] == "failing"
    (failing,) = announced(daemon, "Target Failing")
    assert failing["error"].startswith("input_template: <n>")
    send(daemon)
    assert daemon.target("hook")["state"] == "ok"
