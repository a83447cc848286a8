import asyncio
import os
import signal

import anyio
import pytest
import uvloop

from eventd.config.targets import ExecTarget
from eventd.config.values import Converter
from eventd.core.model import DELIVERED, Outcome, Verdict
from tests.support.processes import is_running
from tests.targets.support import delivery, open_descriptors, send_one, until

LARGE = b"x" * 1_000_000
FORK_AND_WAIT = "sleep 60 & echo $$ $! > new; mv new pids; echo stuck >&2; wait"


@pytest.fixture
def command(sink_for, tmp_path):
    def make(*words, **table):
        table |= {"command": list(words), "directory": str(tmp_path)}
        return sink_for(Converter().convert(table, ExecTarget, "t"))

    return make


async def all_have_ended(pids_file):
    await until(lambda: not any(map(is_running, pids_file.read_text().split())))


async def test_the_payload_arrives_whole_and_arguments_meet_no_shell(command, tmp_path):
    assert await send_one(command("tee", "$(x); *"), delivery(payload=LARGE)) == DELIVERED
    assert (tmp_path / "$(x); *").read_bytes() == LARGE


async def test_the_environment_holds_the_event_and_little_else(command, tmp_path, monkeypatch):
    for name in ("NOTIFY_SOCKET", "LISTEN_FDS", "CHAT_TOKEN", "LC_TIME"):
        monkeypatch.setenv(name, "C")
    sink = command("cp", "/proc/self/environ", "env", env={"GIVEN": "é"})
    assert await send_one(sink, delivery(event_id="a\0b; c", attempts=2)) == DELIVERED
    seen = dict(pair.split("=", 1) for pair in (tmp_path / "env").read_text().split("\0")[:-1])
    assert not {"NOTIFY_SOCKET", "LISTEN_FDS", "CHAT_TOKEN"} & seen.keys()
    expected = {"EVENTD_EVENT_ID": "a%00b; c", "EVENTD_RULE": "orders", "EVENTD_ATTEMPT": "3"}
    expected |= {"EVENTD_TARGET": "t", "GIVEN": "é", "LC_TIME": "C", "PATH": os.environ["PATH"]}
    assert expected.items() <= seen.items()


async def test_the_daemons_descriptors_are_not_inherited(command, tmp_path):
    with (tmp_path / "socket").open("w") as held:
        os.set_inheritable(held.fileno(), True)
        sink = command("test", "!", "-e", f"/proc/self/fd/{held.fileno()}")
        assert await send_one(sink) == DELIVERED


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo out; echo no disk >&2; exit 3", "exit 3: no disk; stdout: out"),
        ("exit 1", "exit 1"),
        ("kill -TERM $$", "killed by signal 15 (Terminated)"),
        ('echo "bad key $KEY" >&2; exit 1', "exit 1: bad key ***"),
    ],
)
async def test_a_failure_gives_the_exit_code_and_stderr(command, script, error):
    outcome = await send_one(command("sh", "-c", script, env={"KEY": "top-secret"}))
    assert outcome == Outcome(Verdict.RETRY, error, "ERROR_FROM_TARGET")


async def test_a_command_that_cannot_start_is_retried(command, tmp_path):
    sink = command("./page.sh")
    outcome = await send_one(sink)
    assert outcome.verdict is Verdict.RETRY
    assert outcome.error == "cannot start: no such file or directory (./page.sh)"
    (tmp_path / "page.sh").write_text("#!/bin/sh\n")
    assert (await send_one(sink)).error == "cannot start: permission denied (./page.sh)"
    (tmp_path / "page.sh").chmod(0o700)
    assert await send_one(sink) == DELIVERED


async def test_only_the_end_of_a_flood_is_kept(command):
    script = "seq 500000; seq 500000 >&2; echo last words >&2; exit 1"
    outcome = await send_one(command("sh", "-c", script), delivery(payload=LARGE))
    assert outcome.error.startswith("exit 1: …")
    assert "500000 last words; stdout: " in outcome.error
    assert len(outcome.error) <= 500


async def test_an_endless_flood_times_out(command):
    assert (await send_one(command("sh", "-c", "yes >&2", timeout="200ms"))).code == "TIMEOUT"


async def test_a_grandchild_that_holds_the_pipes_does_not_hold_the_delivery(command, tmp_path):
    sink = command("sh", "-c", "exec 3<&0; sleep 60 <&3 & echo $! > pid")
    outcome = await send_one(sink, delivery(payload=LARGE))
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert outcome == DELIVERED


async def test_a_timeout_kills_the_process_group(command, tmp_path):
    sink = command("sh", "-c", FORK_AND_WAIT, timeout="3s")
    outcome = await send_one(sink, delivery(payload=LARGE))
    assert outcome == Outcome(Verdict.RETRY, "timed out after 3s: stuck", "TIMEOUT")
    await all_have_ended(tmp_path / "pids")


async def test_cancelling_kills_the_process_group(command, tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(send_one, command("sh", "-c", FORK_AND_WAIT))
        await until((tmp_path / "pids").exists)
        tasks.cancel_scope.cancel()
    await all_have_ended(tmp_path / "pids")


async def test_cancelling_while_it_starts_frees_its_place(command):
    sink = command("sh", "-c", "read seconds; exec sleep $seconds", concurrency=1)
    sending = asyncio.create_task(send_one(sink, delivery(payload=b"60\n")))
    await asyncio.sleep(0)
    sending.cancel()
    assert await send_one(sink, delivery(payload=b"0\n")) == DELIVERED


async def test_concurrent_sends_leave_no_descriptor_open(command):
    sink = command("cat")
    await send_one(sink)
    before = open_descriptors()
    assert await asyncio.gather(*(send_one(sink) for _ in range(40))) == [DELIVERED] * 40
    await until(lambda: open_descriptors() <= before)


async def test_these_tests_run_on_the_daemons_event_loop():
    assert isinstance(asyncio.get_running_loop(), uvloop.Loop)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo only out", "exit 1: only out"),
        ("echo out; echo err >&2", "exit 1: err; stdout: out"),
        ("echo $KEY", "exit 1: ***"),
    ],
)
async def test_a_failure_quotes_standard_output_too(command, script, error):
    sink = command("sh", "-c", f"{script}; exit 1", env={"KEY": "a-long-secret"})
    assert (await send_one(sink)).error == error


async def test_long_outputs_share_the_error_and_keep_their_ends(command):
    outcome = await send_one(command("sh", "-c", "seq 500000; seq 700000 >&2; exit 1"))
    stderr, stdout = outcome.error.split("; stdout: ")
    assert (stderr[-13:], stdout[-13:]) == ("699999 700000", "499999 500000")
    assert len(outcome.error) < 430


async def test_a_job_left_behind_may_go_on_writing_to_standard_output(command, tmp_path):
    os.mkfifo(tmp_path / "go")
    sink = command("sh", "-c", "(read line < go; seq 100000 && touch finished) &")
    assert await send_one(sink) == DELIVERED
    await anyio.to_thread.run_sync((tmp_path / "go").write_text, "now\n")
    await until((tmp_path / "finished").exists)
