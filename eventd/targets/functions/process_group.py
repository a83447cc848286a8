"""A worker's process group, which cannot outlive the daemon.

The group's leader is a shell that waits on a pipe, whose other end only the daemon holds. However
the daemon ends, the pipe closes and the shell kills the group, grandchildren included. The shell
starts first, so the worker is never unguarded, and is reaped last, so the group's number is never
another's. A signal on the parent's death would reach only the worker, and only on Linux.
"""

import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from eventd.targets.functions.launch import Launch
from eventd.targets.processes import kill_group, spawn

DESCRIPTORS = 3  # The daemon's ends: the guard's pipe, the output, and the socket or the port.
# It is told the worker's number, in case that makes a group of its own.
_SCRIPT = "trap '' HUP INT QUIT TERM USR1 USR2; read w; read _; kill -s KILL -- ${w:+-$w $w} 0"
_GUARD = ("/bin/sh", "-c", _SCRIPT, "eventd-guard")


class Ends(NamedTuple):
    """The daemon's, for the event loop to serve and close."""

    output: int
    socket: socket.socket  # Connected to the worker or, if that needs a port, listening.


class ProcessGroup:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []  # The guard, then the worker.
        self._is_killed = False

    def run(self, on_start: Callable[[Ends], object]) -> int:
        """For a thread. Returns the worker's status, once the rest of its group is killed too."""
        nowhere = subprocess.DEVNULL
        options = {"stdin": subprocess.PIPE, "stdout": nowhere, "stderr": nowhere}
        with spawn(_GUARD, None, {}, process_group=0, **options) as guard:
            try:
                worker, ends = self._start(guard.pid)
                with self._lock:
                    self._processes += guard, worker
                assert guard.stdin
                with suppress(BrokenPipeError):  # The worker has already killed its group.
                    guard.stdin.write(b"%d\n" % worker.pid)
                if self._is_killed:
                    self.kill()
                on_start(ends)
                return worker.wait()
            finally:
                with self._lock:
                    self._processes.clear()
                kill_group(guard)

    def kill(self) -> None:
        """Never waits for a process, so it suits a cancel."""
        with self._lock:
            self._is_killed = True
            for process in self._processes:
                kill_group(process)

    def _start(self, group: int) -> tuple[subprocess.Popen[bytes], Ends]:
        launch, passed = self._launch, []
        environment = launch.environment
        with ExitStack() as theirs, ExitStack() as ours:
            output, their_output = os.pipe()
            ours.callback(os.close, output)
            theirs.callback(os.close, their_output)
            if launch.needs_port:
                own = ours.enter_context(socket.create_server(("127.0.0.1", 0)))
                address = f"127.0.0.1:{own.getsockname()[1]}"
                environment = environment | {"AWS_LAMBDA_RUNTIME_API": address}
            else:
                own, other = socket.socketpair()
                ours.enter_context(own)
                passed.append(theirs.enter_context(other).fileno())
            if launch.source is not None:
                file = theirs.enter_context(tempfile.TemporaryFile())
                file.write(launch.source.encode(errors="replace"))
                file.seek(0)
                passed.append(file.fileno())
            worker = spawn(
                [*launch.command, *map(str, passed)],
                launch.directory,
                environment,
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                pass_fds=passed,
                process_group=group,
            )
            ours.pop_all()
        return worker, Ends(output, own)
