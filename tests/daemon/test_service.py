"""Reloading, stopping, locking and logging."""

import os
import pty
import signal
import subprocess
from contextlib import closing

import pytest

from eventd.actors.delivery.actor import GRACE_S
from eventd.client.control import CommandFailed
from tests.support.daemon import EVENTD, Daemon, event, eventually, routed_to
from tests.support.webhook import HANG

FILE = {"type": "file", "path": "out.jsonl"}


@pytest.mark.parametrize("inherited", ["--ignore-signal", "--block-signal"])
def test_signal_settings_inherited_from_the_launcher_do_no_harm(start, inherited):
    config = routed_to(failing={"type": "exec", "command": ["false"], "max_retries": 0})
    daemon = start(config, prefix=("env", inherited))
    daemon.put(event())
    daemon.wait()
    assert [letter["reason"] for letter in daemon.dead_letters()] == ["exit 1 (no retries left)"]
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log("reloaded"))
    assert daemon.stop() == 0


def test_standard_streams_closed_by_the_launcher_do_no_harm():
    closed = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "-")
    with closing(Daemon(routed_to(out=FILE), prefix=closed)) as daemon:
        daemon.spawn()
        put = [*EVENTD, "put", "--socket", daemon.socket, "--source", "a", "--detail-type", "b"]
        eventually(lambda: daemon.cli("wait").returncode == 0)
        subprocess.run([*closed, *put], check=True)
        daemon.wait()
        assert ([x["source"] for x in daemon.written()], daemon.stop()) == (["a"], 0)


def test_sighup_reloads_and_a_bad_file_changes_nothing(start):
    daemon = start()
    daemon.config_path.write_text(routed_to(out=FILE))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log("reloaded"))
    daemon.config_path.write_text("[buses.new]\n" + routed_to(out=FILE | {"pth": "x"}))
    daemon.process.send_signal(signal.SIGHUP)
    (failure,) = eventually(lambda: daemon.log("reload failed: nothing changed"))
    assert "targets.out.pth: unknown key; did you mean 'path'?" in failure["error"]
    accepted, refused = daemon.send(event(), event(bus="new"))
    daemon.wait()
    assert ([x["id"] for x in daemon.written()], refused["error"]) == (
        [accepted["id"]],
        "UnknownBus",
    )


def test_editing_a_target_keeps_its_backlog_and_abandons_hung_attempts(start, webhook):
    webhook.answer = lambda request: HANG if request.path == "/old" else 200
    daemon = start(routed_to(hook=webhook.target("/old", timeout="1h")))
    ids = daemon.put(*[event()] * 40)
    eventually(lambda: webhook.in_flight == 16)
    daemon.reload(routed_to(hook=webhook.target("/new")))
    daemon.wait()
    assert sorted(body["id"] for body in webhook.delivered("/new")) == sorted(ids)


@pytest.mark.parametrize("while_running", [True, False])
def test_deleting_a_target_dead_letters_its_backlog(start_manual, webhook, while_running):
    webhook.answer = (503, {"Retry-After": "600"})
    config = routed_to(hook=webhook.target())
    daemon = start_manual(config)
    ids = daemon.put(*[event()] * 40)
    daemon.wait()
    daemon.control.call("target/pause", name="hook")
    if while_running:
        daemon.reload("")
    else:
        daemon.config_path.write_text("")
        daemon.crash_and_restart()
    daemon.wait()
    assert {x["reason"] for x in daemon.dead_letters()} == {
        "the target was deleted; add [targets.hook] and redrive"
    }
    webhook.answer = 200
    daemon.reload(config)
    daemon.redrive()
    daemon.wait()
    assert sorted(body["id"] for body in webhook.delivered()) == sorted(ids)


def test_a_reload_says_what_needs_a_restart(start):
    assert start().reload('[daemon]\nsocket_mode = "0666"')["warnings"] == [
        "daemon.socket_mode changes only at a restart"
    ]


def test_sigterm_lets_attempts_finish_so_that_nothing_repeats(start, webhook):
    webhook.delay_s = 0.3
    daemon = start(routed_to(hook=webhook.target()))
    daemon.put(*[event()] * 4)
    eventually(lambda: webhook.requests)
    assert daemon.stop() == 0
    assert not daemon.socket.exists()
    with pytest.raises(CommandFailed, match="not running"):
        daemon.status()
    daemon.start().wait()
    assert len(webhook.requests) == 4


def test_sigterm_does_not_wait_for_a_hung_target(start, webhook):
    webhook.answer = HANG
    daemon = start(routed_to(hook=webhook.target(timeout="1h")))
    daemon.put(event())
    eventually(lambda: webhook.requests)
    assert daemon.stop() == 0
    webhook.answer = 200
    daemon.start().wait()
    assert len(webhook.delivered()) == 1


@pytest.mark.parametrize(
    ("flag", "words"), [("--socket", "already running on"), ("--data-dir", "already listening")]
)
def test_a_second_daemon_is_refused_and_the_first_is_unharmed(start, flag, words):
    daemon = start()
    other = str(daemon.directory / "other" / "place")
    second = subprocess.run([*daemon.command, flag, other], capture_output=True, text=True)
    assert (second.returncode, words in second.stderr) == (1, True)
    daemon.put(event())
    assert daemon.status()["accepted"] == 1


def test_at_low_traffic_each_event_has_lines_and_under_load_they_fold(start):
    daemon = start(routed_to(out=FILE))
    (event_id,) = daemon.put(event())
    (delivered,) = eventually(lambda: daemon.log("delivered"))
    assert (delivered["id"], delivered["rule"], delivered["target"]) == (event_id, "all", "out")
    assert [(x["id"], x["rules"]) for x in daemon.log("accepted")] == [(event_id, ["all"])]
    daemon.put(*[event()] * 9999)
    daemon.wait()
    daemon.stop()
    assert len(daemon.log()) < 500
    for what in ("accepted", "delivered"):
        folded = sum(line["count"] for line in daemon.log(f"{what} (summary)"))
        assert folded + len(daemon.log(what)) == 10_000


def test_secrets_stay_out_of_logs_and_listings(start_manual, webhook):
    webhook.answer = 401
    config = f"""
        [targets.hook]
        type = "http"
        url = "{webhook.url}/hunter2?token=hunter2"
        headers.Authorization = {{ env = "TOKEN", prefix = "Bearer " }}
        max_retries = 1
        [rules.all]
        pattern.source = ["test"]
        targets = ["hook"]
    """
    daemon = start_manual(config, env={"TOKEN": "hunter2"})
    (event_id,) = daemon.put(event())
    daemon.advance("1s")
    assert webhook.requests[0].headers["Authorization"] == "Bearer hunter2"
    shown = [daemon.status(), daemon.trace(event_id), daemon.dead_letters()]
    shown.append(daemon.control.call("routes"))
    daemon.stop()
    assert "401" in str(shown)
    assert "hunter2" not in str(shown) + daemon.log_path.read_text()


def test_a_terminal_gets_colour_and_no_control_characters_from_events():
    daemon = Daemon()
    screen, terminal = pty.openpty()
    try:
        daemon.spawn(stdout=terminal)
        shown = b""
        while b"ready" not in shown:
            shown += os.read(screen, 65_536)
        daemon.put(event(id="\x1b]0;owned\x07\x9b"))
        while b"owned" not in shown:
            shown += os.read(screen, 65_536)
    finally:
        daemon.close()
        os.close(screen)
        os.close(terminal)
    assert b"\x1b[32m" in shown
    assert rb"\x1b]0;owned\x07\x9b" in shown


def sending(*entries):
    """One rule that names the target `out` once for each transform."""
    listed = ", ".join(f'{{ name = "out", {entry} }}' for entry in entries)
    return routed_to(out=FILE).replace("['out']", f"[{listed}]")


@pytest.mark.parametrize("edited", [(3, 1, 2), (2,), (2, 3), (2, 1)], ids=str)
def test_editing_a_rule_never_swaps_the_payloads_that_wait_for_one_target(start, edited):
    daemon = start(sending('input = "1"', 'input = "2"'))
    daemon.control.call("target/pause", name="out")
    daemon.put(event())
    daemon.reload(sending(*(f'input = "{number}"' for number in edited)))
    daemon.control.call("target/resume", name="out")
    daemon.wait()
    assert daemon.written() == [1, 2]


def test_a_redrive_takes_the_mended_one_of_several_transforms(start):
    broken = """input_paths.d = "$.detail", input_template = '{"text": "<d>"}'"""
    daemon = start(sending('input = "1"', broken))
    daemon.put(event({"n": 2}))
    daemon.wait()
    daemon.reload(sending('input = "1"', 'input_path = "$.detail.n"'))
    assert daemon.redrive() == 1
    daemon.wait()
    assert daemon.written() == [1, 2]


def test_an_edit_lets_a_running_command_finish(start):
    def config(timeout):
        script = f"echo 1 >> out.jsonl; sleep {GRACE_S + 0.5}; echo 2 >> out.jsonl"
        return routed_to(job={"type": "exec", "command": ["sh", "-c", script], "timeout": timeout})

    daemon = start(config("60s"))
    daemon.put(event())
    eventually(daemon.written)
    daemon.reload(config("90s"))
    daemon.wait()
    assert daemon.written() == [1, 2]


def test_a_start_with_no_file_holds_what_an_earlier_file_left(start_manual):
    config = routed_to(out=FILE | {"ordered": True}) + "".join(
        f'[schedules.{name}]\nexpression = "{expression}"\n'
        f'event = {{ source = "test", detail-type = "{name}", detail = {{}} }}\n'
        for name, expression in {"once": "at(2020-01-01T00:00:00)", "hour": "rate(1 hour)"}.items()
    )
    daemon = start_manual(config)
    daemon.wait()
    daemon.control.call("target/pause", name="out")
    (waiting,) = daemon.put(event())
    daemon.stop()

    config_path, daemon.config_path = daemon.config_path, None
    daemon.env = {"XDG_CONFIG_HOME": str(daemon.directory), "CONFIGURATION_DIRECTORY": ""}
    daemon.start().advance("90m")
    assert "held; start with --config" in daemon.log("configuration")[-1]["warning"]
    assert "no configuration file" in daemon.trace(waiting)["deliveries"][0]["held_because"]
    assert (daemon.dead_letters(), daemon.status()["schedules"]["fired"]) == ([], 2)
    assert daemon.stop() == 0

    daemon.config_path = config_path
    daemon.start().wait()
    assert daemon.target("out")["state"] == "paused"
    daemon.control.call("target/resume", name="out")
    daemon.wait()
    assert sorted(x["detail-type"] for x in daemon.written()) == ["Test", "hour", "hour", "once"]


def test_the_real_clock_warns_of_a_manual_one_that_ran_ahead(start_manual):
    daemon = start_manual()
    daemon.advance("6d")
    daemon.flags = ()
    (line,) = daemon.crash_and_restart().log("configuration")
    assert "a manual clock ran ahead" in line["warning"]
