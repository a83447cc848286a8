"""Calls on files that differ between Linux and macOS."""

import fcntl
import os
from pathlib import Path


def sync(descriptor: int) -> None:
    """On a Mac, `fsync` leaves the data in the drive's cache."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is None:
        os.fsync(descriptor)
    else:
        fcntl.fcntl(descriptor, full_sync)


def sync_data(descriptor: int) -> None:
    """As `sync`, but the file's times may be lost, which spares a write."""
    getattr(os, "fdatasync", sync)(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def allocate(descriptor: int, size_bytes: int) -> None:
    """Take room on the disk for a new, empty file."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size_bytes)
    else:
        while size_bytes:
            size_bytes -= os.write(descriptor, bytes(min(size_bytes, 1024**2)))
