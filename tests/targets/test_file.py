import asyncio
import errno
import fcntl
import json
import os
import resource
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from eventd.config.targets import FileTarget
from eventd.config.values import Duration
from eventd.core.model import DELIVERED, Verdict
from eventd.targets import appender
from tests.targets.support import delivery, send_one

# Sends its arguments as one batch. The kernel kills it when the file reaches the size limit.
WRITER = """
import asyncio, resource, signal, sys
from pathlib import Path
from eventd.config.targets import FileTarget
from eventd.config.values import Duration
from eventd.targets.file import FileSink
from tests.targets.support import delivery

path, state_dir, limit, *payloads = sys.argv[1:]
sys.dont_write_bytecode = True  # A late import must not be what reaches the limit.
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))

async def main():
    target = FileTarget(path=Path(path), timeout_ms=Duration(2000))
    sink = FileSink("t", target, Path(state_dir))
    outcomes = await sink.send([delivery(payload=payload.encode()) for payload in payloads])
    await sink.close()
    print(outcomes[0].error, file=sys.stderr)

asyncio.run(main())
"""
EARLIER = b"x" * 999 + b"\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def sink(sink_for, path):
    return sink_for(FileTarget(path=path))


async def write(sink, *payloads):
    outcomes = await sink.send([delivery(payload=payload) for payload in payloads])
    assert outcomes == [DELIVERED] * len(payloads)


def run_writer(path, state_dir, limit, *payloads, **options):
    command = [sys.executable, "-B", "-c", WRITER, path, state_dir, str(limit), *payloads]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, stderr=subprocess.PIPE, timeout=60, **options)


def crash_while_writing(path):
    path.write_bytes(EARLIER)
    assert run_writer(path, path.parent, len(EARLIER) + 9, "whole", "torn line").returncode < 0
    assert path.read_bytes() == EARLIER + b"whole\ntor"


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


async def test_each_payload_is_one_line_with_its_meaning_kept(sink, path):
    await write(sink, b'{\r\n "a b": 1.10,\n "c": "x\\ny"\n}\n', b'"one"\n"two"', b"plain text")
    first, second, third = path.read_bytes().splitlines()
    assert first == b'{"a b":1.10,"c":"x\\ny"}'
    assert json.loads(second) == '"one"\n"two"'
    assert third == b"plain text"


async def test_the_directory_and_the_lines_are_synced_before_delivery(sink, path, monkeypatch):
    synced = {}

    def noting(sync):
        def note(fd):
            sync(fd)
            synced[os.fstat(fd).st_ino] = os.fstat(fd).st_size

        return note

    monkeypatch.setattr(os, "fsync", noting(os.fsync))
    monkeypatch.setattr(os, "fdatasync", noting(os.fdatasync))
    for size in (2, 4):
        await write(sink, b"1")
        assert synced[path.stat().st_ino] == size
    assert path.parent.stat().st_ino in synced


async def test_it_follows_a_rename_a_truncation_and_a_deletion(sink, path):
    await write(sink, b"1")
    rotated = path.rename(path.with_suffix(".1"))
    path.touch()
    await write(sink, b"2")
    assert (rotated.read_bytes(), path.read_bytes()) == (b"1\n", b"2\n")
    os.truncate(path, 0)
    await write(sink, b"3")
    assert path.read_bytes() == b"3\n"
    path.unlink()
    await write(sink, b"4")
    assert path.read_bytes() == b"4\n"


async def test_someone_elses_unfinished_text_is_kept(sink, path):
    path.write_bytes(b'{"version":"0","id":"theirs')
    await write(sink, b"1")
    append(path, b"note")
    await write(sink, b"2")
    assert path.read_bytes() == b'{"version":"0","id":"theirs\n1\nnote\n2\n'


async def test_its_own_torn_line_is_removed_after_a_crash(sink, path):
    crash_while_writing(path)
    await write(sink, b"next")
    assert path.read_bytes() == EARLIER + b"whole\nnext\n"


async def test_a_torn_line_that_someone_added_to_is_kept(sink, path):
    crash_while_writing(path)
    append(path, b"note")
    await write(sink, b"next")
    assert path.read_bytes() == EARLIER + b"whole\ntornote\nnext\n"


@pytest.mark.parametrize(
    ("tail", "kept"),
    [
        (delivery().event[:30], False),
        (delivery().event[:-3] + b"\0" * 50, False),
        (b"\0" * 50, False),
        (delivery().event, True),
        (b"a note", True),
    ],
)
async def test_after_a_power_cut_only_a_torn_event_is_removed(sink, sink_for, path, tail, kept):
    await write(sink, b"1")  # Left open, as by a crash; the tail's own note never reached the disk.
    appender._appenders.clear()  # The next process has none.
    append(path, tail)
    await write(sink_for(FileTarget(path=path)), b"2")
    assert path.read_bytes() == b"1\n" + (tail + b"\n" if kept else b"") + b"2\n"


async def test_after_a_clean_stop_nothing_is_removed(sink, sink_for, path):
    await write(sink, b"1")
    await sink.close()
    append(path, torn := delivery().event[:30])
    await write(sink_for(FileTarget(path=path)), b"2")
    assert path.read_bytes() == b"1\n" + torn + b"\n2\n"


async def test_a_write_that_fails_half_way_is_taken_back(sink, path):
    await write(sink, b"1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        outcomes = await sink.send([delivery(payload=b"x" * 700_000)] * 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {(o.verdict, o.error) for o in outcomes} == {(Verdict.RETRY, f"file too large ({path})")}
    await write(sink, b"2")
    assert path.read_bytes() == b"1\n2\n"


async def test_a_failed_sync_is_not_a_delivery(sink, path, monkeypatch):
    def fail(fd):
        raise OSError(errno.EIO, "")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        assert (await send_one(sink)).error == f"input/output error ({path})"
    await write(sink, b"1")
    assert path.read_bytes() == b"1\n"


async def test_a_full_disk_is_retried(sink_for):
    if not Path("/dev/full").is_char_device():
        pytest.skip("there is no /dev/full")
    outcome = await send_one(sink_for(FileTarget(path=Path("/dev/full"))))
    assert (outcome.verdict, outcome.error) == (
        Verdict.RETRY,
        "no space left on device (/dev/full)",
    )


async def test_a_missing_directory_is_retried_until_it_appears(sink_for, tmp_path):
    sink = sink_for(FileTarget(path=tmp_path / "later" / "out"))
    outcome = await send_one(sink)
    assert outcome.verdict is Verdict.RETRY
    assert outcome.error.startswith("no such file or directory")
    (tmp_path / "later").mkdir()
    await write(sink, b"1")


async def test_a_stalled_pipe_holds_up_no_other_target(sink, sink_for, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    piped = sink_for(FileTarget(path=fifo, timeout_ms=Duration(2000)))
    assert (await send_one(piped)).error == f"nothing is reading the pipe ({fifo})"
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for payload in (b"x" * 200_000, b"never begun"):
            assert (await send_one(piped, delivery(payload=payload))).code == "TIMEOUT"
        await write(sink, b"1")
        os.set_blocking(reader.fileno(), True)
        assert await asyncio.to_thread(reader.readline) == b"x" * 200_000 + b"\n"
        await write(piped, b"2")
        assert reader.readline() == b"2\n"


@pytest.mark.parametrize("blocking", [True, False])
def test_standard_output_may_be_a_socket_and_a_full_one_does_not_stop_the_exit(tmp_path, blocking):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.setblocking(blocking)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        done = run_writer("/dev/stdout", tmp_path, 2**30, "first", "x" * 100_000, stdout=theirs)
        assert (done.returncode, done.stderr) == (0, b"timed out after 2s\n")
        assert ours.recv(6) == b"first\n"


async def test_a_second_sink_on_the_path_cuts_nothing_from_the_firsts_writes(sink_for, path):
    """As when a target is also a dead-letter queue, which has a sink for each page of letters."""
    large = b'"%b"' % (b"x" * 1_000_000)
    target = FileTarget(path=path, timeout_ms=Duration(60_000))
    first = sink_for(target)

    async def write_large_lines():
        for _ in range(30):
            assert await first.send([delivery(payload=large)]) == [DELIVERED]

    writing, visits = asyncio.create_task(write_large_lines()), 0
    while not writing.done():
        second = sink_for(target)
        assert await second.send([delivery(payload=b"1")]) == [DELIVERED]
        await second.close()
        visits += 1
    await writing
    assert Counter(map(len, path.read_bytes().splitlines())) == {len(large): 30, 1: visits}


def test_another_nodes_write_in_progress_is_waited_for(path, tmp_path, monkeypatch):
    mine = appender.Appender(path, tmp_path, is_shared=True)
    mine.append(b"1\n")
    with path.open("ab", buffering=0) as other:

        def finish(_):
            other.write(b'x"}\n')
            fcntl.flock(other, fcntl.LOCK_UN)

        fcntl.flock(other, fcntl.LOCK_EX)
        other.write(b'{"version":"0","id":"')
        monkeypatch.setattr(appender, "LOCK_WAIT_S", 60)
        monkeypatch.setattr(appender.time, "sleep", finish)
        mine.append(b"2\n")
    mine.close()
    assert path.read_bytes() == b'1\n{"version":"0","id":"x"}\n2\n'


def test_a_frozen_nodes_line_is_kept_and_a_killed_nodes_dropped(path, tmp_path, monkeypatch):
    monkeypatch.setattr(appender, "LOCK_WAIT_S", 0.1)
    mine, torn = appender.Appender(path, tmp_path, is_shared=True), b'{"version":"0","id":"'
    mine.append(b"1\n")
    with path.open("ab", buffering=0) as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        other.write(torn)
        mine.append(b"2\n")
        other.write(torn)
    monkeypatch.setattr(appender, "LOCK_WAIT_S", 60)
    mine.append(b"3\n")
    mine.close()
    assert path.read_bytes() == b"1\n" + torn + b"\n2\n3\n"
