"""Reloading, stopping, locking and logging."""

import os
import pty
import signal
import subprocess

import pytest

from eventd.control_client import CommandFailed
from tests.support.daemon import Daemon, event, eventually, routed_to
from tests.support.webhook import HANG

FILE = {"type": "file", "path": "out.jsonl"}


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
