"""Real daemon processes that start quickly, and may have a faulty disk."""

import os
import tempfile
from pathlib import Path

from tests.durability.harness.disk import FaultyDisk, build_shim
from tests.support.daemon import EVENTD, NO_REAL_AWS, Daemon
from tests.support.forking import AWS_API, Forker


class Launcher(Forker):
    def __init__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="eventd-shim-")
        shim = build_shim(Path(self._directory.name))
        self.has_shim = shim is not None
        environment = os.environ | NO_REAL_AWS | ({"LD_PRELOAD": str(shim)} if shim else {})
        super().__init__(environment, AWS_API, module="tests.durability.harness.forker")

    def __exit__(self, *_):
        super().__exit__()
        self._directory.cleanup()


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
        if self.disk:
            self.disk.read_journal()
        self.process = self._launcher.fork(
            self.command[len(EVENTD) :],
            self.log_path,
            os.environ | NO_REAL_AWS,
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
