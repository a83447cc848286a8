"""Append whole lines to a path, durably, whatever else happens to the file. It blocks."""

import errno
import fcntl
import os
import select
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from eventd.runtime import files
from eventd.targets.torn_lines import WriteNote

LOCK_WAIT_S = 1.0  # Past this, the lock's holder is taken to be frozen.
_STANDARD_STREAMS = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}
# Streams whose last write stopped part-way. Standard output outlives any one appender.
_torn_streams: set[Path] = set()


class Appender:
    """Each system call gives up the GIL, and beside a busy loop takes milliseconds to get it
    back. So the usual append makes four, however many lines it has: stat, note, write and sync.

    With `is_shared`, other nodes may append to the file too, so each locks it for an append.
    """

    def __init__(self, path: Path, state_dir: Path, is_shared: bool = False) -> None:
        self._path = path
        self._is_shared = is_shared
        self._note = WriteNote(path, state_dir)
        self._fd: int | None = None
        self._identity = (0, 0)  # The open file's device and inode.
        self._size = -1  # Where our last write ended.
        self._close_wanted = False
        self._lock = threading.Lock()
        self.is_stream = path in _STANDARD_STREAMS  # Or, at the latest append, a FIFO or device.

    def append(self, data: bytes) -> None:
        with self._lock:
            try:
                self._append(data)
            finally:
                if self._close_wanted:
                    self._close()

    def close(self) -> None:
        """A later append opens the file again."""
        with self._lock:
            self._close()

    def close_after_append(self) -> None:
        """Have the append that is running, if any, close the file. This call never blocks."""
        self._close_wanted = True

    def _close(self) -> None:
        self._close_wanted = False
        self._note.close(keep=self._fd is None)
        self._close_file()

    def _append(self, data: bytes) -> None:
        try:
            found = self._path.stat()
        except FileNotFoundError:
            found = None
        is_special = found is not None and not stat.S_ISREG(found.st_mode)
        self.is_stream = is_special or self._path in _STANDARD_STREAMS
        try:
            if self.is_stream:
                self._append_to_stream(data, found)
            else:
                self._append_to_file(data, found)
        except OSError:
            self._close_file()  # After an error, nothing known about it can be trusted.
            raise

    def _append_to_file(self, data: bytes, found: os.stat_result | None) -> None:
        if self._fd is not None and found and self._identity == (found.st_dev, found.st_ino):
            fd, size = self._fd, found.st_size
        else:  # The first write, or the file was rotated or deleted.
            fd, size = self._open_file(), None
        if not self._is_shared:
            self._write(fd, self._drop_torn_line(fd) if size is None else size, data)
            return
        is_locked = _lock_file(fd)
        try:
            # Without the lock, an unfinished line may be one that is still being written.
            self._write(fd, self._drop_torn_line(fd) if is_locked else os.fstat(fd).st_size, data)
        finally:
            if is_locked:
                fcntl.flock(fd, fcntl.LOCK_UN)

    def _write(self, fd: int, start: int, data: bytes) -> None:
        if start and start != self._size and os.pread(fd, 1, start - 1) != b"\n":
            data = b"\n" + data  # Someone else's unfinished line stays, on a line of its own.
        self._note.record(self._identity[1], start, data)
        try:
            _write_all(fd, data)
            files.sync_data(fd)
        except OSError:
            with suppress(OSError):
                _take_back(fd, start, data)
            raise
        self._size = start + len(data)

    def _open_file(self) -> int:
        self._close_file()
        fd = self._keep(os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640))
        # Whoever made the file, its lines are safe only once its name is.
        try:
            files.sync_path(self._path.resolve().parent)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some file systems have nothing to sync.
                raise
        return fd

    def _drop_torn_line(self, fd: int) -> int:
        """Returns the file's size."""
        if (torn_at := self._note.find_torn_line(fd)) is not None:
            with suppress(PermissionError):  # An append-only file keeps it.
                os.ftruncate(fd, torn_at)
        return os.fstat(fd).st_size

    def _append_to_stream(self, data: bytes, found: os.stat_result | None) -> None:
        fd = self._fd
        if fd is None or (found and self._identity != (found.st_dev, found.st_ino)):
            self._close_file()
            fd = self._keep(self._open_stream(found))
        torn = self._path in _torn_streams
        _torn_streams.add(self._path)
        _write_all(fd, b"\n" + data if torn else data)
        _torn_streams.discard(self._path)
        if found and stat.S_ISREG(found.st_mode):  # Standard output, sent to a file.
            files.sync_data(fd)

    def _open_stream(self, found: os.stat_result | None) -> int:
        if self._path in _STANDARD_STREAMS:
            return os.dup(_STANDARD_STREAMS[self._path])  # The journal's socket cannot be opened.
        try:
            fd = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            if error.errno == errno.ENXIO and found and stat.S_ISFIFO(found.st_mode):
                raise OSError("nothing is reading the pipe") from None
            raise
        os.set_blocking(fd, True)
        _torn_streams.discard(self._path)
        return fd

    def _keep(self, fd: int) -> int:
        self._fd = fd
        opened = os.fstat(fd)
        self._identity = (opened.st_dev, opened.st_ino)
        return fd

    def _close_file(self) -> None:
        fd, self._fd, self._size = self._fd, None, -1
        if fd is not None:
            with suppress(OSError):
                os.close(fd)


_appenders: WeakValueDictionary[tuple[Path, Path], Appender] = WeakValueDictionary()


def appender_for(path: Path, state_dir: Path, is_shared: bool = False) -> Appender:
    """One for each path: a second would take the first's write in progress for a torn line."""
    return _appenders.setdefault((path, state_dir), Appender(path, state_dir, is_shared))


def _lock_file(fd: int) -> bool:
    deadline_s = time.monotonic() + LOCK_WAIT_S
    while time.monotonic() < deadline_s:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.002)
        except OSError:  # The file system has no locks.
            break
        else:
            return True
    return False


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # Whoever gave us standard output may have made it non-blocking.
            writable = select.poll()
            writable.register(fd, select.POLLOUT)
            writable.poll()


def _take_back(fd: int, start: int, data: bytes) -> None:
    """Undo a failed write, unless anyone else's text has followed it."""
    written = os.pread(fd, len(data) + 1, start)
    if written and data.startswith(written):
        os.ftruncate(fd, start)
