"""Settings of the interpreter and the process that suit the daemon's work."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress

MAX_DESCRIPTORS = 65_536
_OBJECTS_AT_START = 5_000_000  # Made between collections: more than 100,000 rules need.
_MAC_DESCRIPTORS = 10_240  # A Mac may refuse more, though it reports no hard limit.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From <malloc.h>.


def collect_garbage_seldom() -> None:
    """Neither events nor imports make cycles, so collecting often finds nothing."""
    gc.set_threshold(50_000, 20, 100)


def keep_what_is_loaded() -> None:
    """Ends the start. The rules are here to stay, so the collector is spared from walking them."""
    gc.freeze()
    collect_garbage_seldom()


def tune_process() -> None:
    gc.set_threshold(_OBJECTS_AT_START)
    # The commit thread needs the GIL for an instant; by default it would wait 5 ms for it.
    sys.setswitchinterval(0.0002)
    sys.setrecursionlimit(4000)  # Decoders recurse, and events may nest 1,000 deep.
    # glibc would give each batch's buffers back to the kernel, and fault them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 8 * 1024**2)
        mallopt(_M_TRIM_THRESHOLD, 32 * 1024**2)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (MAX_DESCRIPTORS, _MAC_DESCRIPTORS):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, wanted)), hard))
            return
