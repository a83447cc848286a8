"""What commands and functions have in common as child processes."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eventd.core.model import Outcome, Verdict
from eventd.targets.error_chain import drop_tracebacks
from eventd.targets.failures import failure, is_shortage, os_reason, postponed

# The rest of the daemon's environment holds other targets' secrets, and systemd's sockets.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR")
LARGEST_PIPE_BYTES = 1024 * 1024
READ_BYTES = 64 * 1024


def inherited_environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k in INHERITED or k.startswith("LC_")}


def spawn(
    command: Sequence[str], directory: Path | None, environment: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """For a thread. uvloop's own spawning copies the whole daemon, and waits for the exec."""
    return subprocess.Popen(
        [_encode(word) for word in command],
        bufsize=0,
        cwd=directory,
        env={_encode(key): _encode(value) for key, value in environment.items()},
        **options,
    )


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    if leader.returncode is None:  # Once it is reaped, its number may be another's.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)


def not_started(error: OSError | MemoryError) -> Outcome:
    drop_tracebacks(error)
    if isinstance(error, MemoryError) or is_shortage(error):
        return postponed(error)
    place = f" ({os.fsdecode(error.filename)})" if error.filename else ""
    return failure(Verdict.RETRY, f"cannot start: {os_reason(error)}{place}", "NO_RESOURCE")


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exit {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"


def end_of(text: str, chars: int) -> str:
    return text if len(text) <= chars else "…" + text[-chars:]


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # UTF-8, whatever the daemon's locale.
