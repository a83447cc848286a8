"""systemd's protocols: readiness, the watchdog and socket activation."""

import os
import socket
import time
from contextlib import suppress

import anyio

_FIRST_DESCRIPTOR = 3


def is_stdout_the_journal() -> bool:
    """The variable is inherited, so it may name a stream that has since been redirected."""
    try:
        stdout = os.fstat(1)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stdout.st_dev}:{stdout.st_ino}"


class Systemd:
    """Takes systemd's variables out of the environment. Without them it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        # Made now, so that running out of descriptors later cannot silence the watchdog.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None
        if self._socket is not None:
            self._socket.setblocking(False)
        ours = str(os.getpid())
        interval_us = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", ours) == ours and interval_us.isdigit()
        self._watchdog_s = int(interval_us) / 2e6 if watched else None

        count = os.environ.pop("LISTEN_FDS", "0")
        os.environ.pop("LISTEN_FDNAMES", None)
        self.sockets: list[socket.socket] = []
        if os.environ.pop("LISTEN_PID", "") == ours:
            for descriptor in range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count)):
                os.set_inheritable(descriptor, False)
                self.sockets.append(socket.socket(fileno=descriptor))

    def notify(self, *assignments: str) -> None:
        if self._socket is not None:
            with suppress(OSError):
                self._socket.sendto("\n".join(assignments).encode(), self._address)

    def reloading(self) -> None:
        self.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    async def feed_watchdog(self) -> None:
        """From the event loop, so that a stuck loop is what gets the daemon restarted."""
        while self._watchdog_s:
            self.notify("WATCHDOG=1")
            await anyio.sleep(self._watchdog_s)
