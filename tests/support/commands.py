"""The commands in this process, through their real entry point, against real daemon processes."""

import json
import os
import sys
import tempfile
from typing import NamedTuple

import pytest

from eventd.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    @property
    def json(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """`cli("put", stdin=b"…", status=1)` runs a command in tmp_path and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVENTD_SOCKET", str(tmp_path / "no.sock"))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "setrecursionlimit", lambda _: None)

    def run(*arguments, stdin=b"", status=0):
        monkeypatch.setattr(sys, "argv", ["eventd", *map(str, arguments)])
        saved = os.dup(0)
        with tempfile.TemporaryFile() as file:
            file.write(stdin.encode() if isinstance(stdin, str) else stdin)
            file.seek(0)
            os.dup2(file.fileno(), 0)
        try:
            with pytest.raises(SystemExit) as stop:
                main()
        finally:
            os.dup2(saved, 0)
            os.close(saved)
        result = Result(stop.value.code, *capfd.readouterr())
        assert result.status == status, result
        return result

    return run


@pytest.fixture
def use(cli, monkeypatch):
    """Points the commands at a daemon, and returns it."""

    def point_at(daemon):
        monkeypatch.setenv("EVENTD_SOCKET", str(daemon.socket))
        return daemon

    return point_at
