"""The load generator, the same for eventd and Redis: bytes made beforehand, on a bare socket."""

import math
import select
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice

from scripts.bench.harness import WrongResult

REQUESTS_PER_WRITE = 128
SILENCE_S = 120


@dataclass(frozen=True)
class Exchange:
    """`writes` and `reads` hold a count of requests or replies, and the time of day."""

    writes: list[tuple[int, float]]
    reads: list[tuple[int, float]]
    replies: bytes

    @property
    def started_s(self):
        return self.writes[0][1]

    @property
    def ended_s(self):
        return self.reads[-1][1]

    @property
    def sent_s(self):
        return _each(self.writes)

    @property
    def waits_s(self):
        return [read - sent for sent, read in zip(self.sent_s, _each(self.reads), strict=True)]


def _each(marks):
    return [time_s for count, time_s in marks for _ in range(count)]


def pump(connection, requests, count, *, in_flight=math.inf, rate=None, lines_per_reply=1):
    """Send `count` requests, going round `requests`, and read every reply.

    With `rate`, each leaves at its own time, whether or not those before have been answered.
    """
    connection.setblocking(False)
    source, unsent = cycle(requests), b""
    writes, reads, chunks = [], [], []
    sent = answered = lines = 0
    started_s = time.time()
    while answered < count:
        room = min(count - sent, in_flight - (sent - answered), REQUESTS_PER_WRITE)
        if room and not unsent:
            now_s = time.time()
            due = room if rate is None else min(room, int((now_s - started_s) * rate) + 1 - sent)
            if due > 0:
                unsent = memoryview(b"".join(islice(source, due)))
                writes.append((due, now_s))
                sent, room = sent + due, min(count - sent, in_flight - (sent - answered)) - due
        if unsent:
            with suppress(BlockingIOError):
                unsent = unsent[connection.send(unsent) :]

        wait_s = SILENCE_S
        if room and not unsent:
            wait_s = 0 if rate is None else max(0, started_s + sent / rate - time.time())
        readable, writable, _ = select.select(
            [connection], [connection] if unsent else [], [], wait_s
        )
        if readable:
            chunks.append(connection.recv(64 * 1024))
            if not chunks[-1]:
                raise WrongResult(f"the server hung up after {answered:,} of {count:,} replies")
            lines += chunks[-1].count(b"\n")
            reads.append((lines // lines_per_reply - answered, time.time()))
            answered = lines // lines_per_reply
        elif wait_s == SILENCE_S and not writable:
            raise WrongResult(f"no reply for {SILENCE_S} s after {answered:,} of {count:,}")
    return Exchange(writes, reads, b"".join(chunks))
