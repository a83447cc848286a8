"""What one command prints, another reads."""

import json

import pytest

from eventd.core.units import parse_time_ms
from tests.aws.support import ROLE, Aws, file_target, function, plain, schedule_request
from tests.support.daemon import event

CONFIG = file_target() + "[buses.other]\n"
OWN = """
[schedules.own]
expression = "rate(1 day)"
event = '''
  {"source": "a", "detail-type": "T",
   "detail": {"n": 1.10}}
'''
"""
LINES = [
    '{"name": "spelt", "expression": "cron(0 3 * * ? *)", "timezone": "Asia/Tokyo", "bus": "other",'
    ' "event": {"source": "a", "detail-type": "T", "detail": {"n": 1.10, "é": 1E+3}}}',
    {"name": "entry", "event": {"Source": "a", "DetailType": "T", "Detail": '{"n": 1}'}},
    {"name": "bare", "group": "größe", "targets": ["out"], "enabled": False},
    {"name": "shaped", "targets": ["out", {"name": "out", "input_path": "$.source"}]},
    {
        "name": "every-key",
        "enabled": False,
        "start": "2080-01-01T00:00:00.250Z",
        "end": "2091-01-01T00:00:00Z",
        "window": "1h0m30s",
        "missed": "all",
        "max_late": "1d2h3m4s5ms",
        "delete_after_completion": True,
        "targets": [{"name": "out", "input_paths": {"t": "$.time"}, "input_template": '"<t>"'}],
    },
]
QUEUE = "arn:aws:sqs:us-east-1:123456789012:q"


@pytest.fixture
def start_aws():
    daemons = []

    def start_daemon(config=""):
        daemons.append(Aws(CONFIG + config, "--clock", "manual"))
        return daemons[-1].start()

    yield start_daemon
    for daemon in daemons:
        daemon.close()


def listing(cli, daemon):
    return cli("schedule", "list", "--json", "--socket", daemon.socket).out


def load(cli, daemon, *lines, status=0):
    timing = {"expression": "at(2090-01-01T00:00:00)"}
    text = "\n".join(x if isinstance(x, str) else json.dumps(timing | x) for x in lines)
    return cli("schedule", "import", "--socket", daemon.socket, stdin=text, status=status)


def sent(cli, daemon, name):
    """What a firing delivers, without its id and time."""
    before = len(daemon.received())
    cli("schedule", "run", name, "--socket", daemon.socket)
    fired = daemon.received()[before:]
    return sorted(json.dumps(x | {"id": 0, "time": 0} if isinstance(x, dict) else x) for x in fired)


def test_a_listing_copies_every_kind_of_schedule(cli, start_aws):
    old, new = start_aws(), start_aws()
    load(cli, old, *LINES)
    text = listing(cli, old)
    for daemon in (new, old):
        assert load(cli, daemon, text).out == "Saved 5 schedules.\n"
        assert listing(cli, daemon) == text
    assert '{"n": 1.10, "é": 1E+3}' in text
    assert '"max_late":"1d2h3m4s5ms"' in text
    assert '"window":"1h30s"' in text
    assert sent(cli, new, "shaped") == sent(cli, old, "shaped")
    assert '"aws.scheduler"' in sent(cli, new, "shaped")
    shown = cli("schedule", "show", "every-key", "--json", "--socket", new.socket).out
    assert load(cli, old, shown).out == "Saved 1 schedule.\n"
    assert listing(cli, old) == text


def test_a_listing_copies_what_the_scheduler_api_made(cli, start_aws):
    old, new = start_aws(), start_aws()
    old.scheduler.create_schedule_group(Name="billing")
    at = "at(2090-01-01T00:00:00)"
    bare = old.schedule(at)
    filled = old.schedule(at, {"Input": '{"from": "<aws.scheduler.schedule-arn>"}'})
    target = {"Arn": QUEUE + ".fifo", "SqsParameters": {"MessageGroupId": "g"}, "Input": "text"}
    target |= {"RetryPolicy": {"MaximumRetryAttempts": 2}, "DeadLetterConfig": {"Arn": QUEUE}}
    window = {"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 90}
    members = {"Description": "Zoë's", "State": "DISABLED", "ActionAfterCompletion": "DELETE"}
    full = old.schedule(at, target, GroupName="billing", FlexibleTimeWindow=window, **members)
    text = listing(cli, old)
    wanted = [{"Name": bare}, {"Name": filled}, {"Name": full, "GroupName": "billing"}]
    before = [plain(old.scheduler.get_schedule(**each)) for each in wanted]
    for daemon in (new, old):
        assert load(cli, daemon, text).out == "Saved 3 schedules.\n"
        assert listing(cli, daemon) == text
        assert [plain(daemon.scheduler.get_schedule(**each)) for each in wanted] == before
    for name in (bare, filled):
        assert sent(cli, new, name) == sent(cli, old, name) != []
    assert ROLE in cli("schedule", "show", bare, "--socket", new.socket).out

    (line,) = (x for x in map(json.loads, text.splitlines()) if x["name"] == filled)
    load(cli, new, line | {"name": "renamed"})
    assert sent(cli, new, "renamed")[0].count("schedule/default/renamed") == 1


def test_a_copy_keeps_its_phase_and_does_not_fire_what_has_finished(cli, start_aws):
    old, new = start_aws(), start_aws()
    sends = {"targets": ["out"]}
    load(
        cli,
        old,
        sends | {"name": "daily", "expression": "rate(1 day)"},
        sends | {"name": "done", "expression": "at(2020-01-01T00:00:00)"},
        sends | {"name": "spread", "expression": "rate(1 day)", "window": "1h"},
        sends | {"name": "waiting", "window": "24h"},
    )
    for daemon in (old, new):
        daemon.advance("5h")
    text = listing(cli, old)
    load(cli, new, text)
    assert (listing(cli, new), new.received()) == (text, [])

    later = start_aws()
    later.advance("77h")
    daily, done, *_ = map(json.loads, text.splitlines())
    load(cli, later, daily, done | {"expression": "at(2090-01-01T00:00:00)"})
    moved, revived = map(json.loads, listing(cli, later).splitlines())
    assert parse_time_ms(moved["next"]) - parse_time_ms(daily["next"]) == 3 * 86_400_000
    assert (revived["next"], later.received()) == ("2090-01-01T00:00:00Z", [])


def test_a_dead_letter_is_put_back_on_its_own_bus(cli, start_manual, use):
    daemon = use(start_manual(FAILING + 'bus = "other"'))
    (event_id,) = daemon.put(event(bus="other"))
    daemon.wait()
    cli("put", stdin=cli("dlq", "list", "--json").out)
    assert [x["bus"] for x in cli("trace", event_id, "--json").json] == ["other", "other"]


def test_an_edit_to_a_listing_is_checked_and_never_ignored(cli, start_aws):
    daemon = start_aws()
    daemon.schedule("at(2090-01-01T00:00:00)", Name="made")
    load(cli, daemon, LINES[3])
    text = listing(cli, daemon)
    made, shaped = map(json.loads, text.splitlines())
    target = made["aws"]["Target"]
    edits = {
        "targets: routes names other": shaped | {"targets": ["out"]},
        "targets: aws.Target.Arn names other": made | {"targets": [function("else")]},
        "state: ": shaped | {"state": "paused"},
        "aws.CreationDate": made | {"aws": made["aws"] | {"CreationDate": 2**70}},
        "aws.Taregt: unknown key": made | {"aws": {"Taregt": target}},
        "aws.Target.Inptu: unknown key": made | {"aws": {"Target": target | {"Inptu": "1"}}},
        "must be an object": made | {"aws": {"Target": target | {"RetryPolicy": 5}}},
        "not in correct format": made | {"targets": ["out"], "aws": {"Target": {"Arn": "out"}}},
        "takes only JSON": made | {"aws": {"Target": target | {"Input": "text"}}},
    }
    errors = load(cli, daemon, *edits.values(), status=1).err.splitlines()
    assert [x for x, error in zip(edits, errors, strict=True) if x not in error] == []
    assert listing(cli, daemon) == text
    load(cli, daemon, made | {"state": "disabled"}, shaped | {"enabled": False})
    assert listing(cli, daemon).count('"state":"disabled"') == 2


def test_the_configurations_own_schedule_may_come_back_unchanged(cli, start_aws):
    daemon = start_aws(OWN)
    text = listing(cli, daemon)
    assert load(cli, daemon, text).out == "Saved 1 schedule.\n"
    assert '"owner":"file"' in listing(cli, daemon)
    changed = load(cli, daemon, text.replace("1.10", "1.1"), status=1)
    assert "comes from the configuration file" in changed.err


FAILING = """
[buses.other]
[targets.bad]
type = "exec"
command = ["false"]
max_retries = 0
[rules.all]
pattern = '{"source": ["test"]}'
targets = ["bad"]
"""


def test_configured_targets_may_go_with_schedulers_settings(cli, start_aws):
    daemon = start_aws(FAILING.replace("max_retries = 0", "").removeprefix("\n[buses.other]"))
    policy = {"RetryPolicy": {"MaximumRetryAttempts": 0}}
    once = {"name": "once", "targets": ["bad"], "aws": {"Target": policy}}
    both = {"name": "both", "targets": [function("out"), "out"]}
    both |= {"routes": [{"name": "out", "input": "2"}]}
    load(cli, daemon, once, both | {"aws": {"Target": {"Arn": function("out"), "Input": "1"}}})
    text = listing(cli, daemon)
    load(cli, daemon, text)
    assert listing(cli, daemon) == text
    assert sent(cli, daemon, "both") == ["1", "2"]
    sent(cli, daemon, "once")
    assert [x["attempts"] for x in daemon.dead_letters()] == [1]


def test_put_and_explain_take_a_dead_letter_and_a_trace(cli, start_manual, use):
    old = use(start_manual(FAILING))
    line = '{"source":"test","detail-type":"T","detail":{"n":1.10,"event":{},"rules":1}}'
    (event_id,) = cli("put", stdin=line).lines
    old.wait()
    (held,) = cli("put", "--bus", "other", "--at", "2090-01-01T00:00Z", stdin=line).lines
    texts = [cli(*x, "--json").out for x in (["dlq", "list"], ["dlq", "show", event_id])]
    texts += [cli("trace", each, "--json").out for each in (event_id, held)]
    assert [x["id"] for x in cli("explain", "--json", stdin=texts[0]).json] == [event_id]

    new = use(start_manual("[buses.other]"))
    assert cli("put", stdin="".join(texts)).lines == [event_id] * 3 + [held]
    copies = cli("trace", event_id, "--json")
    assert [x["event"] for x in copies.json] == [json.loads(texts[0])["event"]] * 3
    assert copies.out.count('"n":1.10') == 3
    assert new.trace(held) == old.trace(held)


def test_put_takes_what_tail_prints(cli, start_aws, use):
    daemon = use(start_aws())
    daemon.schedule("at(2090-01-01T00:00:00)", Name="made")
    (fired,) = cli("schedule", "run", "made").lines
    routed = {"event": event(id="r"), "bus": "other", "rules": [], "targets": []}
    lines = [daemon.trace(fired)["event"] | {"id": "s"}, {"missed": 3}, routed]
    result = cli("put", stdin="\n".join(map(json.dumps, lines)))
    assert result.lines == ["s", "r"]
    assert result.err == "standard input, line 2: warning: tail missed 3 events here\n"
    assert daemon.trace("r")["bus"] == "other"
    assert 'unknown key "name"' in cli("put", stdin=listing(cli, daemon), status=1).err


def test_a_listing_imports_unchanged_into_other_regions():
    with Aws("[daemon]\naws_strict = true\n", "--clock", "manual") as aws:
        west = aws.client("scheduler", region="eu-west-1")
        request = schedule_request(
            "rate(1 day)", {"Arn": function("f").replace("us-east-1", "eu-west-1")}
        )
        west.create_schedule(**request)
        before = aws.cli("schedule", "list", "--json").stdout
        made = plain(west.get_schedule(Name=request["Name"]))
        west.delete_schedule(Name=request["Name"])
        assert "default@eu-west-1" in before
        assert aws.cli("schedule", "import", stdin=before).returncode == 0
        assert aws.cli("schedule", "list", "--json").stdout == before
        assert plain(west.get_schedule(Name=request["Name"])) == made
        unknown = aws.cli("schedule", "import", stdin=before.replace("@eu-west-1", "@sa-east-1"))
        assert "there is no default in sa-east-1" in unknown.stderr
