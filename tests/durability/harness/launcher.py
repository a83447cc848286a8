"""Real daemon processes that start quickly, and may have a faulty disk."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.durability.harness.disk import FaultyDisk, build_shim
from tests.support.daemon import EVENTD, NO_REAL_AWS, Daemon, eventually


class Launcher:
    def __init__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="eventd-shim-")
        shim = build_shim(Path(self._directory.name))
        self.has_shim = shim is not None
        self._lock = threading.Lock()
        self._forker = subprocess.Popen(
            [sys.executable, "-m", "tests.durability.harness.forker"],
            cwd=Path(__file__).parents[3],
            env=os.environ | NO_REAL_AWS | ({"LD_PRELOAD": str(shim)} if shim else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._forker.communicate()
        self._directory.cleanup()

    def ask(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._forker.stdin, flush=True)
            return json.loads(self._forker.stdout.readline())


class _Forked:
    """As much of Popen as Daemon uses. Only `poll` reaps it, so its pid stays its own till then."""

    def __init__(self, launcher, **request):
        self._launcher = launcher
        self.pid = launcher.ask(**request)
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._launcher.ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout_s=60):
        eventually(lambda: self.poll() is not None, timeout_s)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedDaemon(Daemon):
    """Its data, and any file target under `disk/`, are on `self.disk` if it is `faulty`."""

    def __init__(self, launcher, config="", *flags, faulty=False, sabotage=None):
        super().__init__(config, *flags)
        root = self.directory.resolve() / "disk"
        root.mkdir()
        self.data_dir = root / "data"
        self.database = self.data_dir / "eventd.db"
        self.disk = FaultyDisk(root, self.directory) if faulty else None
        self._launcher = launcher
        self._sabotage = sabotage

    def spawn(self):
        self.log_path.touch()
        if self.disk:
            self.disk.read_journal()
        self.process = _Forked(
            self._launcher,
            arguments=self.command[len(EVENTD) :],
            log=str(self.log_path),
            disk=self.disk and self.disk.attachment,
            sabotage=self._sabotage,
        )

    def cut_power(self, random=None):
        self.kill()
        return self.disk.cut_power(random)

    def last_words(self):
        """Wait for it to stop by itself, which it must do with status 1 and no traceback."""
        status, text = self.process.wait(), self.log_path.read_text()
        assert (status, "Traceback" in text) == (1, False), text[-3000:]
        return [line for line in text.splitlines() if line.startswith("eventd: ")][-1]
