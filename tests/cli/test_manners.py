"""What every command has in common: help, exit status, sockets, terminals and pipes."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest
import typer

from eventd.cli import app
from tests.support.daemon import EVENTD, Daemon, event, eventually, routed_to
from tests.support.processes import spawned

CLIENT_CALLS = [
    *("reload", "put", "explain", "explain an-id", "status", "status --watch", "tail", "trace a"),
    *("dlq list", "dlq show a", "dlq redrive", "dlq purge --since 1h", "graph", "wait"),
    *("target pause a", "target resume a", "replay --since 1h", "replay list", "replay follow a"),
    *("replay cancel a", "backup copy", "clock advance 1s", "schedule import", "schedule list"),
    *("schedule add a 'rate(1 day)' --target a", "schedule show a", "schedule run a"),
    "schedule delete a",
]
WRONG_CALLS = [
    *("", "stats", "trace", "status --jsno", "put --source a", "put --at now", "put --in soon"),
    *("put --in 1m --at 2030-01-01T00:00Z", "put a --source a --detail-type b", "replay"),
    *("replay --since yesterday", "replay --rate 5 list", "target resume a --rate 0"),
    *("dlq redrive --rate nan", "dlq purge --id ''", "wait --timeout 5", "clock advance x"),
    *("schedule delete", "schedule delete --prefix ''", "schedule add a 'rate(1 day)'"),
    *("schedule next 'rate(1 day)' -n 0", "run --clock fast", "run --http 80", "graph --format a"),
]
HOSTILE = "[blink red]x[/] :smile: \x1b]0;title\x07\x9b2J\u202e"
SHOWN = r"[blink red]x[/] :smile: \x1b]0;title\x07\x9b2J\u202e"


def every_command(command=None, words=()):
    command = command or typer.main.get_command(app)
    yield words, command
    context = typer.Context(command)
    for name in command.list_commands(context) if hasattr(command, "commands") else ():
        yield from every_command(command.get_command(context, name), (*words, name))


def on_a_terminal(daemon, *arguments, until=None, typing=b""):
    """The exit status and all that an 80-column terminal got. `until` is the cue for Ctrl-C."""
    screen, terminal = pty.openpty()
    settings = {"EVENTD_SOCKET": str(daemon.socket), "TERM": "xterm", "COLUMNS": "80"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with spawned([*EVENTD, *arguments], env=os.environ | settings, **streams) as process:
        os.close(terminal)
        os.write(screen, typing)
        shown = b""
        with suppress(OSError):  # Reading fails once the command has gone.
            while data := os.read(screen, 65_536):
                shown += data
                if until is not None and until.encode() in shown:
                    until = process.send_signal(signal.SIGINT)
    os.close(screen)
    return process.returncode, shown.decode()


@pytest.fixture(scope="module")
def troubled():
    """A daemon with a dead letter whose id, detail and error are all hostile text."""
    script = ["sh", "-c", 'printf %s "$0" >&2; exit 1', HOSTILE]
    config = routed_to(page={"type": "exec", "command": script, "max_retries": 0})
    config += "[rules.other]\npattern.detail.text = ['x']\n"
    with Daemon(config, "--clock", "manual") as daemon:
        daemon.put(event({"text": HOSTILE}, id=HOSTILE))
        daemon.wait()
        yield daemon


def test_every_help_has_examples_that_fit_80_columns_and_parse(cli):
    commands = dict(every_command())
    for words, command in commands.items():
        shown = cli(*words, "--help").out
        assert ("$ eventd" in shown, "<bool>" in shown) == (True, False), words
        assert max(map(len, command.help.splitlines())) <= 78, words
        for flag in (word for word in command.help.split() if word.startswith("--")):
            known = (p.opts for each in commands.values() for p in each.params)
            assert any(flag.rstrip(".,") in names for names in known), (words, flag)


def test_version_and_completion(cli):
    assert cli("--version").out == f"eventd {version('eventd')}\n"
    asking = {"_EVENTD_COMPLETE": "complete_bash", "COMP_WORDS": "eventd dlq re", "COMP_CWORD": "2"}
    assert subprocess.check_output(EVENTD, env=os.environ | asking).split() == [b"redrive"]


@pytest.mark.parametrize("call", CLIENT_CALLS)
def test_with_the_daemon_stopped_a_command_says_so_in_one_line(cli, tmp_path, call):
    for arguments in (
        ["--socket", "before/events.sock", *shlex.split(call)],
        [*shlex.split(call), "--socket", "after/events.sock"],
    ):
        result = cli(*arguments, stdin=json.dumps(event()), status=1)
        place = "before" if arguments[0] == "--socket" else "after"
        assert result.err.startswith(f"eventd: eventd is not running at {place}")
        assert (result.out, result.err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_a_wrong_call_exits_with_2_and_points_to_the_help(cli, call):
    result = cli(*shlex.split(call), status=2)
    assert "--help" in result.out + result.err


@pytest.mark.parametrize("call", ["trace", "explain --id", "dlq list", "dlq show"])
def test_users_text_is_shown_as_text(cli, use, troubled, call):
    use(troubled)
    plain, as_json = (cli(*call.split(), HOSTILE, *flag) for flag in ([], ["--json"]))
    assert not set(plain.out + as_json.out) & set("\x1b\x07\x9b\u202e")
    assert "[blink red]x[/] :smile:" in plain.out
    (line,) = as_json.json
    assert line.get("event", line)["id"] == HOSTILE


def test_errors_that_quote_users_text_escape_it(cli, use, troubled):
    use(troubled)
    assert SHOWN in cli("put", HOSTILE, status=1).err
    assert SHOWN in cli("status", f"--{HOSTILE}", status=2).err
    assert cli(
        "put",
        stdin=json.dumps(event(id=HOSTILE, source="eventd.x", deliver_at="2099-01-01T00:00Z")),
    ).lines == [SHOWN]


def test_a_terminal_gets_colour_but_nothing_of_an_events_making(troubled):
    status, shown = on_a_terminal(troubled, "trace", HOSTILE)
    assert (status, "\x1b[31mdead" in shown, "[blink red]x[/] :smile:" in shown) == (0, True, True)
    assert not any(raw in shown for raw in ("\x1b]", "\x07", "\x9b", "\u202e", "\x1b[5"))


@pytest.mark.parametrize(
    ("call", "cue"), [("status --watch", "MAILBOX"), ("tail", "Ctrl-C"), ("put", "Ctrl-D")]
)
def test_ctrl_c_ends_a_command_quietly(troubled, call, cue):
    status, shown = on_a_terminal(troubled, *call.split(), until=cue)
    assert (status, "Traceback" in shown) == (130, False)


def test_purging_asks_first_on_a_terminal(troubled):
    status, shown = on_a_terminal(troubled, "dlq", "purge", typing=b"n\n")
    assert (status, "Delete 1 dead letter for good?" in shown) == (1, True)
    assert len(troubled.dead_letters()) == 1


@pytest.mark.parametrize(
    ("call", "status", "error"),
    [
        ("status", 0, ""),
        ("dlq list --json", 0, ""),
        ("schedule next 'rate(1 second)' -n 1000000", 0, ""),
        ("put --source a --detail-type b --in 1d", 1, "output was closed; 1 event accepted\n"),
    ],
)
def test_a_closed_pipe_gives_no_traceback(troubled, call, status, error):
    reading, writing = os.pipe()
    os.close(reading)
    settings = {"EVENTD_SOCKET": str(troubled.socket), "PYTHONUNBUFFERED": ""}
    result = subprocess.run(
        [*EVENTD, *shlex.split(call)],
        stdout=writing,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | settings,
    )
    os.close(writing)
    assert (result.returncode, result.stderr.rpartition("as the ")[2]) == (status, error)


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "eventd", *arguments]
    result = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize("call", ["--help", "status"])
def test_the_help_and_a_local_status_load_neither_urllib3_nor_the_matcher(troubled, call):
    loaded = loaded_by("--socket", troubled.socket, call)
    assert "eventd.client.control" in loaded
    assert not loaded & {"urllib3", "aiohttp", "eventd.core.patterns"}


def test_put_loads_nothing_heavy(troubled):
    loaded = loaded_by("--socket", troubled.socket, "put")
    assert "eventd.client.events" in loaded
    assert not loaded & {
        "rich",
        "asyncio",
        "aiohttp",
        "http.client",
        "sqlite3",
        "eventd.config.values",
    }


@pytest.mark.parametrize("has_runtime_directory", [True, False])
def test_with_no_flags_the_commands_find_the_daemon(has_runtime_directory):
    daemon = Daemon()
    home = str(daemon.directory)
    environment = {"HOME": home} | ({"XDG_RUNTIME_DIR": home} if has_runtime_directory else {})
    with daemon.log_path.open("wb") as log:
        daemon.process = subprocess.Popen([*EVENTD, "run"], stdout=log, env=environment)
    try:
        eventually(lambda: daemon.log("ready"))
        put = [*EVENTD, "put", "--source", "a", "--detail-type", "b"]
        event_id = subprocess.check_output(put, env=environment, text=True).strip()
        assert eventually(lambda: daemon.log("accepted"))[0]["id"] == event_id
    finally:
        daemon.close()
