"""Systems unlike the one that the tests run on."""

import sqlite3

import pytest

from eventd.core.errors import StoreError
from eventd.store.sqlite import schema
from tests.support.daemon import Daemon, event, routed_to

# Python lacks these on macOS. Its one way to sync is imitated, and recorded.
LIKE_A_MAC = """
import fcntl, os, select, selectors, socket
del os.fdatasync, os.posix_fallocate, os.O_PATH, os.O_TMPFILE, os.pipe2, os.eventfd
del socket.SOCK_NONBLOCK, socket.SOCK_CLOEXEC, socket.TCP_USER_TIMEOUT, select.epoll
fcntl.F_FULLFSYNC, usual_fcntl, usual_fsync = 51, fcntl.fcntl, os.fsync
del os.fsync

def full_sync(fd, command, *rest):
    if command != 51:
        return usual_fcntl(fd, command, *rest)
    with open(os.environ["SYNCED"], "a") as record:
        print(os.path.basename(os.readlink(f"/proc/self/fd/{fd}")), file=record)
    usual_fsync(fd)

fcntl.fcntl = full_sync
"""


def test_it_runs_without_the_calls_that_only_linux_has(tmp_path, webhook, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LIKE_A_MAC)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("SYNCED", str(tmp_path / "synced"))
    config = routed_to(
        out={"type": "file", "path": "out.jsonl"},
        hook=webhook.target(),
        run={"type": "exec", "command": ["true"]},
    )
    notify = {"NOTIFY_SOCKET": str(tmp_path / "nobody")}
    with Daemon(config, "--http", "127.0.0.1:0", env=notify) as daemon:
        daemon.put(event())
        daemon.wait()
        daemon.crash_and_restart().put(event())
        daemon.wait()
        assert {target["delivered"] for target in daemon.status()["targets"].values()} == {2}
        assert daemon.cli("backup", str(tmp_path / "backup")).returncode == 0
        assert (daemon.data_dir / "reserve").stat().st_blocks
    synced = set((tmp_path / "synced").read_text().split())
    assert synced >= {"out.jsonl", "eventd.db-wal", "data", "backup"}


def test_the_database_asks_for_full_syncs(tmp_path):
    connection = schema.open_for_writing(tmp_path / "eventd.db")
    assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)
    connection.close()


def test_an_old_sqlite_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(StoreError, match=r"needs SQLite 3\.34 or newer.* has 3\.31\.1"):
        schema.open_for_writing(tmp_path / "eventd.db")
    assert list(tmp_path.iterdir()) == []
