"""The attempt log as users see it, resending, and testing a target."""

import pytest

from eventd.client.control import CommandFailed
from tests.api.support import FILE
from tests.support.daemon import event, eventually, routed_to
from tests.support.webhook import HANG

pytestmark = pytest.mark.both_stores
KEY = "sk-live-0123456789abcdef"


def log_of(daemon, event_id, target):
    (delivery,) = [x for x in daemon.trace(event_id)["deliveries"] if x["target"] == target]
    return delivery["log"]


def brief(log):
    return [(each["outcome"], each["status"], each["answer"]) for each in log]


def test_every_attempt_is_kept_across_a_redrive_and_a_crash(start_manual, webhook, cli, use):
    answers = iter([(503, {}, "busy\r\nnow"), (404, {}, f"no {KEY}"), (201, {}, KEY + "y" * 900)])
    webhook.answer = lambda _: next(answers)
    config = routed_to(hook=webhook.target(), out=FILE).replace(
        "[targets.out]", f'headers.X-Key = "{KEY}"\n[targets.out]'
    )
    daemon = use(start_manual(config))
    (sent,) = daemon.put(event())
    daemon.advance("1m")
    assert daemon.crash_and_restart().redrive() == 1
    daemon.wait()
    log = log_of(daemon, sent, "hook")
    assert brief(log) == [
        ("failed", 503, "busy now"),
        ("failed", 404, "no ***"),
        ("delivered", 201, f"***{'y' * 196}…"),
    ]
    assert log[0]["time"] == daemon.trace(sent)["accepted_at"] < log[1]["time"] < log[2]["time"]
    assert all(each["duration_ms"] > 0 for each in log)
    assert brief(log_of(daemon, sent, "out")) == [("delivered", None, "")]
    shown = cli("trace", sent).out
    assert "hook: delivered, 3 attempts" in shown
    assert "ms  404 no ***" in shown


def test_the_first_attempt_and_the_latest_twenty_are_kept(start_manual):
    script = 'echo >>tries; n=$(wc -l <tries); echo "try $n"; test "$n" = 25 || exit 3'
    job = {"type": "exec", "command": ["sh", "-c", script], "backoff_max": "1s"}
    daemon = start_manual(routed_to(job=job))
    (sent,) = daemon.put(event())
    daemon.advance("1m")
    log = log_of(daemon, sent, "job")
    numbers = [1, *range(6, 26)]
    assert [(each["attempt"], each["answer"]) for each in log] == [(n, f"try {n}") for n in numbers]
    assert [each["status"] for each in log] == [3] * 20 + [0]


def test_batches_ordered_targets_and_timeouts_are_logged_too(start_manual, webhook):
    webhook.answer = lambda request: HANG if request.path == "/slow" else (200, {}, "fine")
    daemon = start_manual(
        routed_to(
            batched=webhook.target("/batched", batch_size=10),
            ordered=webhook.target("/ordered", ordered=True),
            slow=webhook.target("/slow", timeout="50ms"),
        )
    )
    ids = daemon.put(*[event() for _ in range(3)])
    daemon.wait()
    for each in ids:
        for name in ("batched", "ordered"):
            assert brief(log_of(daemon, each, name)) == [("delivered", 200, "fine")]
        assert brief(log_of(daemon, each, "slow")) == [("failed", None, "timed out after 50ms")]


def test_a_resend_goes_to_one_target_through_its_transform(start, webhook, cli, use):
    config = routed_to(out=FILE, hook=webhook.target()) + '[targets.new]\ntype="file"\npath="new"'
    config = config.replace("'hook']", '{ name = "hook", input_path = "$.detail" }]')
    daemon = use(start(config))
    (sent,) = daemon.put(event({"order": 42}))
    assert cli("resend", sent, "--target", "hook").out == "Queued 1 delivery for hook.\n"
    cli("resend", sent, "--target", "new")
    daemon.wait()
    assert webhook.delivered() == [{"order": 42}] * 2
    assert {request.headers["webhook-id"] for request in webhook.requests} == {sent}
    assert daemon.written("new") == daemon.written()
    trace = daemon.trace(sent)
    assert [(x["target"], x["origin"], len(x["log"])) for x in trace["deliveries"]] == [
        *(("out", "published", 1), ("hook", "published", 1)),
        *(("hook", "resent", 1), ("new", "resent", 1)),
    ]
    assert (trace["rules"], daemon.status()["accepted"]) == (["all"], 1)
    assert len(cli("search", "--json").json) == 1
    assert "no event has the id" in cli("resend", "x", "--target", "out", status=1).err
    (later,) = daemon.put(event(deliver_at="2090-01-01T00:00:00Z"))
    assert "not been sent yet" in cli("resend", later, "--target", "out", status=1).err


def test_a_resend_is_of_the_latest_publication_and_not_of_a_replay_or_a_resend(start):
    config = routed_to(out=FILE) + '[targets.new]\ntype = "file"\npath = "new"\n'
    daemon = start(config)

    def resent(target, file):
        daemon.control.call("resend", id="twice", target=target)
        daemon.wait()
        return daemon.written(file)[-1]

    daemon.put(event({"n": 1}, id="twice"))
    assert resent("new", "new")["detail"] == {"n": 1}
    daemon.put(event({"n": 2}, id="twice"))
    daemon.control.call("replay/start", name="again", since="1h")
    eventually(lambda: any(x["detail"]["n"] == 2 and "replay-name" in x for x in daemon.written()))
    latest = daemon.written()[1]
    assert [resent("out", "out.jsonl"), resent("new", "new")] == [latest, latest]
    daemon.reload(config.replace("['out']", '[{ name = "new", input_path = "$.detail" }]'))
    assert resent("new", "new") == {"n": 2}


def test_a_target_is_tested_past_its_pause_and_nothing_is_stored(start, webhook, cli, use):
    forward = {"type": "bus", "bus": "side"}
    daemon = use(
        start("buses.side = {}\n" + routed_to(hook=webhook.target(), out=FILE, on=forward))
    )
    daemon.control.call("target/pause", name="hook")
    before = daemon.status()["targets"]
    webhook.answer = (410, {}, "revoked \x1b[2J")
    assert cli("target", "test", "hook", status=1).out.endswith(" ms: 410 revoked [2J\n")
    webhook.answer = 204
    (tested,) = cli("target", "test", "hook", "--json").json
    assert (tested["outcome"], tested["status"]) == ("delivered", 204)
    assert [request.json["detail-type"] for request in webhook.requests] == ["Test Event"] * 2
    assert webhook.requests[1].json["id"] == tested["id"]
    cli("target", "test", "out")
    assert daemon.status()["targets"] == before
    with pytest.raises(CommandFailed, match="inside eventd"):
        daemon.control.call("target/test", name="on")
    daemon.put(event())
    daemon.wait()
    assert [each["source"] for each in daemon.written()] == ["eventd", "test"]


def test_waiting_until_drained_counts_what_plain_waiting_does_not(start, cli, use):
    daemon = use(start(routed_to(out=FILE, held=FILE | {"path": "held"})))
    daemon.control.call("target/pause", name="held")
    daemon.put(event())
    cli("wait")
    cli("wait", "--target", "out")
    assert "still busy" in cli("wait", "--drained", "--timeout", "300ms", status=1).err
    assert daemon.control.call("wait", drained=True, timeout="10ms") == {"idle": False}
    assert "held" in cli("status", "--problems").out
    assert "held" not in cli("status", "out").out
    daemon.control.call("target/resume", name="held")
    cli("wait", "--drained")
    assert len(daemon.written("held")) == 1
