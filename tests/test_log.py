import subprocess
import sys

import orjson
import pytest

from eventd.runtime import log
from tests.support.processes import spawned

TOTAL = 3 * log.MAX_QUEUED_LINES

# Logging is set up once for a whole process, so the flood has a process of its own.
FLOOD = f"""
import sys
from eventd.runtime import log

writer = log.configure("info")
for _ in range({TOTAL}):
    log.log.info("flood")
if sys.argv[1] == "stopping":
    writer.close(timeout_s=0)
print("flooded", file=sys.stderr, flush=True)
if sys.argv[1] == "running":
    sys.stdin.read()
writer.close(timeout_s=60)
"""


@pytest.mark.parametrize("state", ["running", "stopping"])
def test_lines_past_a_stalled_reader_are_dropped_and_then_counted(state):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with spawned([sys.executable, "-c", FLOOD, state], **pipes) as flood:
        assert flood.stderr.readline() == b"flooded\n"
        lines = map(orjson.loads, flood.stdout)
        written, notice = next(
            (number, line) for number, line in enumerate(lines) if line["event"] != "flood"
        )
        flood.stdin.close()
    assert notice["event"] == "log lines were dropped: the reader was too slow"
    assert notice["count"] == TOTAL - written > 0
