"""Steps the system clock as one daemon sees it, leaving its monotonic clock alone."""

import os

_SITECUSTOMIZE = """
import pathlib, time
_real, _offset = time.time_ns, pathlib.Path(__file__).with_name("offset")
time.time_ns = lambda: _real() + int(_offset.read_text())
"""


class SteppedClock:
    def __init__(self, directory):
        self._directory = directory
        self._offset_ns = 0
        (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self.env = {"PYTHONPATH": os.fspath(directory)}
        self.step(hours=0)

    def step(self, hours):
        self._offset_ns += int(hours * 3600e9)
        draft = self._directory / "offset.new"
        draft.write_text(str(self._offset_ns))
        draft.rename(self._directory / "offset")
