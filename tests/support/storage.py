"""Filling a daemon that has little storage."""

from tests.support.daemon import event, eventually

MAX_STORAGE = 2 * 1024**2
SMALL_STORE = {"max_storage": "2MiB"}


def offer(daemon, events):
    """The ids of those that there was room for."""
    replies = daemon.send(*events)
    assert {reply["error"] for reply in replies if "error" in reply} <= {"StorageFull"}
    return [reply["id"] for reply in replies if "id" in reply]


def fill(daemon, make_event, at_once):
    """Publish until nothing more is accepted, even with the daemon at rest. Returns the ids."""
    ids = []
    for _ in range(1000):
        if not (accepted := offer(daemon, [make_event() for _ in range(at_once)])):
            assert ids, "storage was full from the start"
            return ids
        ids += accepted
        daemon.wait()
    raise AssertionError("storage never filled")


def assert_within_bounds(daemon):
    """Twice the limit, and a few batches. The file keeps its size, so it also shows a past peak."""
    most_bytes = 2 * MAX_STORAGE + 1024**2
    used_bytes = daemon.status()["storage"]["used_bytes"]
    file_bytes = (daemon.data_dir / "eventd.db").stat().st_size
    assert max(used_bytes, file_bytes) <= most_bytes, (
        f"{used_bytes:,} bytes used, in a file of {file_bytes:,}; max_storage is {MAX_STORAGE:,}"
    )


def assert_accepts_again(daemon):
    assert eventually(lambda: offer(daemon, [event(source="after")]))
