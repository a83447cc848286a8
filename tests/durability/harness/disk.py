"""The test's side of faulty_disk.c: power cuts, failing calls and a disk of any size.

At a power cut, each block written since its file's last sync keeps any one of the contents it has
had since, the file keeps any one of its sizes, and a file whose directory was never synced may
vanish. As on Linux, a block whose sync failed stays readable but is not written by a later sync.
Deleting and renaming take effect at once.
"""

import ctypes
import mmap
import shutil
import struct
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = 4096
CHANGED, SYNCED, SYNC_FAILED, NAMED, UNLINKED, RENAMED = range(6)
_CALLS = {"write": 1, "sync": 2}
_HEAD = struct.Struct("5q")


def build_shim(directory):
    """The library's path, or None without a compiler."""
    if shutil.which("cc") is None:
        return None
    source, library = Path(__file__).with_name("faulty_disk.c"), directory / "faulty_disk.so"
    command = ["cc", "-shared", "-fPIC", "-O1", "-Wall", "-o", library, source, "-ldl", "-pthread"]
    subprocess.run(command, check=True)
    return library


class _Controls(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in ("size_bytes", "taken_bytes", "hides_taken")),
        *((name, ctypes.c_int64) for name in ("call", "error", "skip", "times", "injected")),
        ("suffix", ctypes.c_char * 64),
    ]


@dataclass
class _Unsynced:
    """A file's earlier sizes and its blocks' earlier contents, oldest first."""

    sizes: list = field(default_factory=list)
    blocks: dict = field(default_factory=lambda: defaultdict(list))
    dirty: set = field(default_factory=set)  # The blocks that the next sync will write.


class FaultyDisk:
    def __init__(self, root, state_dir):
        self.root = root
        self._journal = state_dir / "journal"
        self._journal.touch()
        controls = state_dir / "controls"
        controls.write_bytes(bytes(ctypes.sizeof(_Controls)))
        with controls.open("r+b") as file:
            self._controls = _Controls.from_buffer(mmap.mmap(file.fileno(), 0))
        self.attachment = [str(root), str(controls), str(self._journal)]
        self._unsynced = defaultdict(_Unsynced)
        self._named = set()

    @property
    def injected(self):
        """How many calls `fail` has failed so far."""
        return self._controls.injected

    def fail(self, call, suffix, error, *, skip=0, times=1):
        controls = self._controls
        controls.times = 0
        controls.call, controls.suffix = _CALLS[call], suffix.encode()
        controls.error, controls.skip = error, skip
        controls.times = times

    def mend(self):
        self._controls.times = 0

    def resize(self, size_bytes):
        self._controls.size_bytes = size_bytes

    def fill(self, *, unseen=False):
        """Something else takes all the room that is left. If `unseen`, statvfs does not show it."""
        used_bytes = sum(path.stat().st_size for path in self._files())
        self._controls.hides_taken = unseen
        self._controls.taken_bytes = self._controls.size_bytes - used_bytes

    def unfill(self):
        self._controls.taken_bytes = 0

    def cut_power(self, random=None):
        """Call it once the process is dead. Without `random`, nothing unsynced survives.

        Returns how many blocks were put back as they had been.
        """
        self.read_journal()
        reverted = 0
        for path in self._files():
            if path not in self._named and (random is None or random.random() < 0.5):
                path.unlink()
            elif path in self._unsynced:
                reverted += _revert(path, self._unsynced[path], random)
        self._unsynced.clear()
        self._named = set(self._files())
        return reverted

    def read_journal(self):
        """Call it each time the process dies: its last record may be cut short."""
        data, start = memoryview(self._journal.read_bytes()), 0
        self._journal.write_bytes(b"")
        while start + _HEAD.size <= len(data):
            kind, size, offset, path_length, length = _HEAD.unpack_from(data, start)
            middle = start + _HEAD.size + path_length
            if middle + length > len(data):
                break
            path = Path(bytes(data[start + _HEAD.size : middle]).decode())
            start = middle + length
            self._apply(kind, path, size, offset, data[middle:start])

    def _files(self):
        return [path for path in self.root.rglob("*") if path.is_file()]

    def _apply(self, kind, path, size, offset, data):
        file = self._unsynced[path]
        if kind == CHANGED:
            file.sizes.append(size)
            for start in range(0, len(data), BLOCK):
                file.blocks[offset + start].append(data[start : start + BLOCK])
                file.dirty.add(offset + start)
        elif kind == SYNCED:
            file.sizes.clear()
            while file.dirty:
                del file.blocks[file.dirty.pop()]
        elif kind == SYNC_FAILED:
            file.dirty.clear()
        elif kind == NAMED:
            self._named.add(path / bytes(data).decode())
        else:
            del self._unsynced[path]
            self._named.discard(path)
            if kind == RENAMED:
                self._unsynced[Path(bytes(data).decode())] = file


def _revert(path, unsynced, random):
    def survivor(versions):
        return versions[0] if random is None else random.choice(versions)

    size, reverted = survivor([*unsynced.sizes, path.stat().st_size]), 0
    with path.open("r+b") as file:
        for offset, versions in unsynced.blocks.items():
            if (old := survivor([*versions, None])) is not None:
                file.seek(offset)
                file.write(old)
                reverted += 1
        file.truncate(size)
    return reverted
