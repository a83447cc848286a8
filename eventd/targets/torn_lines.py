"""Tell a line that our own crash tore from one that somebody else left unfinished."""

import hashlib
import os
import struct
from contextlib import suppress
from pathlib import Path

import msgspec

from eventd.core.error_text import is_truncated
from eventd.runtime import files
from eventd.targets.failures import is_shortage

LONGEST_LINE_BYTES = 16 * 1024 * 1024
_HEADER = struct.Struct("<QQQ")  # The file's inode, and the write's offset and length.
_ENVELOPE_START = b'{"version":"0","id":"'


class WriteNote:
    """A copy of the write in progress, kept in the data directory until the file is closed.

    It is synced only when made: it outlives a killed process, but after a power cut it may
    tell of an earlier write. It is a help, not a need, so its own failures are ignored; the
    worst that follows is a torn line left in the file, on a line of its own.
    """

    def __init__(self, file: Path, state_dir: Path) -> None:
        self._path = state_dir / "file-targets" / hashlib.sha256(bytes(file)).hexdigest()[:32]
        self._fd: int | None = None

    def record(self, inode: int, start: int, data: bytes) -> None:
        parts = [_HEADER.pack(inode, start, len(data)), data]
        with suppress(OSError):
            if self._fd is not None:
                os.pwritev(self._fd, parts, 0)
                return
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwritev(self._fd, parts, 0)
            files.sync(self._fd)

    def find_torn_line(self, fd: int) -> int | None:
        """Where the file's unfinished last line starts, if it has one and it is ours."""
        file = os.fstat(fd)
        if not file.st_size or os.pread(fd, 1, file.st_size - 1) == b"\n":
            return None
        try:
            note = self._path.read_bytes()
            inode, start, length = _HEADER.unpack_from(note)
        except (OSError, struct.error) as error:
            if is_shortage(error):
                raise  # The next append looks again, if this one writes nothing.
            return None
        if inode != file.st_ino or not start < file.st_size:
            return None
        window_at = max(start, file.st_size - LONGEST_LINE_BYTES)
        _, newline, tail = os.pread(fd, file.st_size - window_at, window_at).rpartition(b"\n")
        tail_at = file.st_size - len(tail)
        if not newline and tail_at != start:
            return None
        if tail_at < start + length:
            ours = note.startswith(tail, _HEADER.size + tail_at - start)
        else:
            ours = _is_torn_envelope(tail)
        return tail_at if ours else None

    def close(self, *, keep: bool) -> None:
        with suppress(OSError):
            if self._fd is not None:
                fd, self._fd = self._fd, None
                os.close(fd)
            if not keep:
                self._path.unlink()


def _is_torn_envelope(tail: bytes) -> bool:
    """What a power cut leaves: the start of an event, or zeros where its blocks were to go."""
    text = tail.rstrip(b"\0")
    if not text:
        return True
    try:
        if text.startswith(_ENVELOPE_START):
            msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return is_truncated(error)
    return False
