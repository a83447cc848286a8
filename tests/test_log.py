import os

import structlog

from eventd import log


def test_lines_past_a_stalled_reader_are_dropped_and_then_counted():
    reading, writing = os.pipe()
    writer = log.LogWriter(writing)
    total = 3 * log.MAX_QUEUED_LINES
    with structlog.testing.capture_logs() as captured, os.fdopen(reading, "rb") as pipe:
        for _ in range(total):
            writer.msg("x" * 99)
        assert writer.dropped > log.MAX_QUEUED_LINES
        assert len(pipe.read(100 * (total - writer.dropped))) == 100 * (total - writer.dropped)
        writer.close(timeout_s=20)
    os.close(writing)
    assert [line["count"] for line in captured] == [writer.dropped]
