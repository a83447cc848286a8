"""Read a command's input in a thread, while the daemon works on what came before."""

import threading
from collections.abc import Iterator
from queue import Queue

from eventd.cli.records import Record

MAX_JOINED_BYTES = 2 * 1024**2


def read_ahead(batches: Iterator[list[Record]], size: int) -> Iterator[list[Record]]:
    """The same records in order, and then any error. Small batches are joined, up to `size`."""
    ready: Queue[list[Record] | Exception | None] = Queue(maxsize=1)

    def read() -> None:
        try:
            for records in _joined(batches, size):
                ready.put(records)
        except Exception as error:
            ready.put(error)
        else:
            ready.put(None)

    threading.Thread(target=read, daemon=True).start()  # Waiting for input must not delay an exit.
    while (item := ready.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item


def _joined(batches: Iterator[list[Record]], size: int) -> Iterator[list[Record]]:
    """An empty batch comes before a wait for input, so nothing is held back past one."""
    held: list[Record] = []
    held_bytes = 0
    try:
        for records in batches:
            if not records or len(held) + len(records) > size or held_bytes > MAX_JOINED_BYTES:
                yield held
                held, held_bytes = [], 0
            held += records
            held_bytes += sum([len(record.text) for record in records])
    except Exception:
        yield held
        raise
    yield held
