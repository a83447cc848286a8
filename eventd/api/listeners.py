"""Binding Unix sockets, with the right permissions from the first moment."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_PATH_BYTES = 107


class ListenError(Exception):
    pass


@contextmanager
def unix_listener(path: Path, mode: int, group: str | None = None) -> Iterator[socket.socket]:
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise ListenError(f"{path} is longer than a socket's limit of {MAX_PATH_BYTES} bytes")
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_if_stale(path)
            listener.bind(str(path))
            path.chmod(mode)  # Nobody can connect until it listens.
            if group is not None:
                shutil.chown(path, group=group)
            listener.listen(socket.SOMAXCONN)
        except (OSError, LookupError) as error:
            raise ListenError(f"cannot listen on {path}: {error}") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_if_stale(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_socket():
        raise ListenError(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise ListenError(
        f"something is already listening on {path}; give each daemon its own directory"
    )
