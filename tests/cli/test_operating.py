"""The commands that watch and steer a running daemon."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from eventd.core.units import format_time
from tests.support.daemon import EVENTD, event, routed_to
from tests.support.processes import spawned
from tests.support.webhook import HANG

FILE = {"type": "file", "path": "out.jsonl"}


def test_status_says_what_is_wrong_in_words(cli, use, start_manual, webhook):
    webhook.answer = 503
    daemon = use(start_manual(routed_to(chat=webhook.target(), out=FILE)))
    assert "Nothing is wrong." in cli("status").lines
    daemon.put(*[event()] * 1200)
    cli("wait")
    time = r"[-\d ]*\d\d:\d\d[:\d]*"
    sentence = f"(?m)^chat: 503.* since {time}, 1,200 waiting, next try {time}$"
    assert re.search(sentence, cli("status").out)
    assert ["out", "ok", "1,200", "0", "0", "-"] in [line.split() for line in cli("status").lines]
    assert cli("target", "pause", "chat").out == "chat is paused, with 1,200 waiting.\n"
    assert re.search(f"chat: paused since {time}, 1,200 waiting\n", cli("status").out)
    assert cli("status", "--json").json[0]["targets"] == daemon.status()["targets"]
    assert "did you mean 'chat'?" in cli("target", "pause", "chta", status=1).err


def test_dead_letters_are_filtered_redriven_and_purged(cli, use, start_manual, webhook):
    webhook.answer = 400
    daemon = use(start_manual(routed_to(a=webhook.target("/a"), b=webhook.target("/b"))))
    for name in ("old", "new"):
        daemon.put(event(id=name))
        cli("clock", "advance", "2h")

    def listed(*filters):
        return sorted(x["target"] + x["id"] for x in cli("dlq", "list", "--json", *filters).json)

    assert listed() == ["anew", "aold", "bnew", "bold"]
    assert listed("--since", "3h") == listed("new") == listed("--id", "new") == ["anew", "bnew"]
    assert listed("--until", format_time(daemon.now_ms() - 10_800_000), "--target", "b") == ["bold"]
    assert cli("dlq", "list", "--target", "a").lines[1].split()[:4] == ["old", "a", "1", "400:"]
    assert "reason    400" in cli("dlq", "show", "old").out
    assert "no dead letter" in cli("dlq", "show", "other", status=1).err

    webhook.answer = 200
    assert cli("dlq", "redrive", "--dry-run").out == "Would redrive 4 dead letters.\n"
    assert cli("dlq", "purge", "--dry-run", "--json").json == [{"count": 4, "dry_run": True}]
    assert cli("dlq", "redrive", "--target", "a", "--since", "3h").out == "Redrove 1 dead letter.\n"
    assert cli("dlq", "purge", "old").out == "Purged 2 dead letters.\n"
    cli("wait")
    assert listed() == ["bnew"]
    assert [(r.path, r.json["id"]) for r in webhook.requests if r.status == 200] == [("/a", "new")]


def test_trace_and_explain_tell_why_a_past_event_went_nowhere(cli, use, start):
    daemon = use(start("[rules.big]\npattern.detail.total = [{ numeric = ['>', 100] }]"))
    (event_id,) = daemon.put(event({"total": 7}))
    assert f"eventd explain {event_id}" in cli("trace", event_id).out
    (answer,) = cli("explain", event_id, "--json").json
    assert [(x["rule"], x["path"]) for x in answer["missed"]] == [("big", "detail.total")]
    assert "no event has the id 'other'" in cli("trace", "other", status=1).err
    assert "No such file" in cli("explain", "other.json", status=1).err
    assert cli("graph") == cli("graph", "--config", daemon.config_path)


@pytest.mark.parametrize("flag", ["--json", "--routes", None])
def test_tail_follows_only_what_is_asked_for(start, flag):
    daemon = start("[buses.other]\n" + routed_to(out=FILE))
    filters = ["--pattern", '{"detail": {"n": [1]}}', "--bus", "default", "--target", "out"]
    command = [*EVENTD, "tail", "--socket", daemon.socket, *filters, *filter(None, [flag])]
    with spawned(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        assert b"Following" in tail.stderr.readline()
        daemon.put(event({"n": 2}), event({"n": 1}, bus="other"), event({"n": 1}, id="\x9bit"))
        first = tail.stdout.readline()
        daemon.stop()
        rest, error = tail.stdout.read(), tail.stderr.read()
    assert (tail.returncode, b"stopped" in error) == (1, True)
    if flag is None:
        assert rest.decode().splitlines() == [r"  \x9bit  all -> out", '  {"n": 1}']
    else:
        line = json.loads(first)
        assert ((line["event"] if flag == "--routes" else line)["id"], rest) == ("\x9bit", b"")


def test_a_slow_tail_is_told_what_it_missed(start):
    daemon = start()
    command = [*EVENTD, "tail", "--json", "--socket", daemon.socket]
    with spawned(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        tail.stderr.readline()
        count = len(daemon.put(*[event({"text": "x" * 100_000})] * 150))
        gaps = []
        while count:
            line = json.loads(tail.stdout.readline())
            count -= line.get("missed", 1)
            gaps += [line["missed"]] if "missed" in line else []
        tail.terminate()
        assert f"missed {gaps[0]} event" in tail.stderr.read().decode()


def test_the_deepest_event_can_be_published_and_shown(start, webhook):
    webhook.answer = 400
    daemon = start(routed_to(hook=webhook.target()))
    detail = '{"a":' * 999 + "1.10" + "}" * 999
    text = f'[{{"id":"deep","source":"test","detail-type":"T","detail":{detail}}}]'
    assert daemon.cli("put", "--bus", "default", stdin=text).stdout == "deep\n"
    daemon.wait()
    for command in (["trace"], ["explain"], ["dlq", "show"]):
        assert "1.10" + "}" * 999 in daemon.cli(*command, "deep").stdout


def test_replay_catches_a_new_target_up(cli, use, start_manual):
    daemon = use(start_manual())
    daemon.put(event({"n": 1}, id="too-old"))
    cli("clock", "advance", "2h")
    daemon.put(*[event({"n": n % 2}, id=str(n)) for n in range(6)])
    daemon.reload(routed_to(out=FILE))
    flags = ["--since", "1h", "--target", "out", "--pattern", '{"detail": {"n": [1]}}']
    result = cli("replay", *flags, "--name", "odd")
    assert result.out == "Replay odd is completed: read 6 of 6 events, sent 3.\n"
    cli("wait")
    assert [(x["id"], x["replay-name"]) for x in daemon.written()] == [(n, "odd") for n in "135"]

    cli("replay", "--since", "1d", "--rate", "0.001", "--name", "slow", "--detach")
    daemon.crash_and_restart()
    assert [x["state"] for x in cli("replay", "list", "--json").json] == ["completed", "running"]
    assert "cancelled" in cli("replay", "cancel", "slow").out
    assert "cancelled" in cli("replay", "follow", "slow", status=1).out
    assert (
        "pattern: source" in cli("replay", *flags[:2], "--pattern", '{"source": 1}', status=1).err
    )


def test_wait_gives_up_at_its_timeout(cli, use, start, webhook):
    webhook.answer = HANG
    use(start(routed_to(hook=webhook.target(timeout="1h")))).put(event())
    assert "still busy after 200ms" in cli("wait", "--timeout", "200ms", status=1).err
    assert "--clock manual" in cli("clock", "advance", "1s", status=1).err


@pytest.mark.sqlite_only("a backup is a copy of SQLite's file")
def test_a_backup_opens_with_its_backlog_and_overwrites_nothing(cli, use, start):
    daemon = use(start(routed_to(out=FILE)))
    cli("target", "pause", "out")
    ids = daemon.put(*[event()] * 50)
    cli("backup", "deep/copy")
    assert [(x.name, x.stat().st_mode & 0o777) for x in Path("deep/copy").iterdir()] == [
        ("eventd.db", 0o600)
    ]
    assert "already holds" in cli("backup", daemon.data_dir, status=1).err
    restored = use(start(routed_to(out=FILE), "--data-dir", Path("deep/copy").absolute()))
    cli("target", "resume", "out")
    cli("wait")
    assert [x["id"] for x in restored.written()] == ids


def test_a_failed_reload_names_the_key(cli, use, start):
    use(start()).config_path.write_text("[daemon]\nhistroy = '1h'")
    assert "nothing changed" in cli("reload", status=1).err
    assert "daemon.histroy: unknown key" in cli("reload", status=1).err
