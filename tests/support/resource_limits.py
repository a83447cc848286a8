"""Hard limits on a daemon's process, so that a test need not measure what it uses."""

import os
import re
import resource
from pathlib import Path

# glibc otherwise reserves 64 MB of address space for each thread that allocates.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


def ulimit(flag, value):
    """A `prefix` for a Daemon."""
    return ("sh", "-c", f'ulimit {flag} {value}; exec "$@"', "-")


def cap_address_space(daemon, more_mb):
    """Let a running daemon grow by `more_mb` and no further, after a restart too."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    cap_kib = int(re.search(r"VmSize:\s*(\d+) kB", status)[1]) + more_mb * 10**6 // 1024
    resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (cap_kib * 1024,) * 2)
    daemon.prefix = ulimit("-v", cap_kib)


def cap_cpu(daemon, more_s):
    """Have a running daemon killed once it has computed for `more_s`, however busy the machine."""
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    used_s = (int(fields[11]) + int(fields[12])) // os.sysconf("SC_CLK_TCK")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_CPU, (used_s + 1 + more_s,) * 2)
