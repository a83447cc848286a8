"""Does ten times the size cost ten times as much? The daemon's CPU for each unit, at both sizes.

A ratio of 1 is linear and 10 is quadratic. Each large size is near its limit, and both sizes are
repeated so as to do the same number of units. Even the small sizes dwarf an event's fixed cost,
which would otherwise flatter the large ones.
"""

import fcntl
import json
import os
import termios
from functools import partial

from scripts.bench.daemon import Daemon, rule, toml
from scripts.bench.harness import Sample, compare, expect
from scripts.bench.traffic import file_targets

PIECE_BYTES = 100
ANY = {"source": ["linear"]}


def _config(pattern, **transform):
    route = {"name": "file-0"} | transform
    return toml(targets=file_targets(1), rules={"only": rule(pattern, route)})


def _line(detail_text):
    return b'{"source":"linear","detail-type":"Size","detail":%b}\n' % detail_text.encode()


def _routed(daemon, pattern, detail_text, times, **transform):
    """CPU seconds to accept, match and deliver an event so many times."""
    daemon.reload(_config(pattern, **transform))
    before_s = daemon.cpu_s()
    daemon.publish([_line(detail_text)], times)
    daemon.wait()
    used_s = daemon.cpu_s() - before_s
    expect("deliveries", daemon.new_lines(), times)
    return used_s


def _event_size(daemon, size, times):
    detail = {f"field-{n:06}": f"value number {n:06}" for n in range(size)}
    return _routed(
        daemon, {"detail": {"field-000000": [{"exists": True}]}}, json.dumps(detail), times
    )


def _nesting(daemon, size, times):
    """The matcher must look through every array on the way to a leaf."""
    tower = "[" * size + '{"leaf":1}' + "]" * size
    detail = '{"towers":[' + ",".join([tower.replace("1", "0")] * 49 + [tower]) + "]}"
    return _routed(daemon, {"detail": {"towers": {"leaf": [1]}}}, detail, times)


def _wildcard(daemon, size, times):
    """Text that nearly matches everywhere is what makes a backtracking matcher slow."""
    pattern = {"detail": {"text": [{"wildcard": "*aab*aac*aad*z"}]}}
    text = "".join("a" * (size // 3 + 2) + letter for letter in "bcd")
    return _routed(daemon, pattern, json.dumps({"text": text + "z"}), times)


def _array_of_objects(daemon, size, times):
    """Every element satisfies one of the two fields, and only the last satisfies both."""
    parts = [{"kind": "ab"[n % 2], "ok": n % 2 == 1} for n in range(size)]
    detail = json.dumps({"parts": [*parts, {"kind": "a", "ok": True}]})
    return _routed(daemon, {"detail": {"parts": {"kind": ["a"], "ok": [True]}}}, detail, times)


def _pattern_size(daemon, size, times):
    """Loading a rule in place of another as large, and matching its first event."""
    used_s = 0.0
    for turn in range(times + 1):
        values = [f"{turn}-{n}" if n % 2 else {"prefix": f"{turn}/{n}/"} for n in range(size)]
        config = _config({"detail": {"key": values}})
        before_s = daemon.cpu_s()
        daemon.reload(config)
        daemon.publish([_line(json.dumps({"key": f"{turn}/0/"}))])
        daemon.wait()
        used_s += (daemon.cpu_s() - before_s) * (turn > 0)
    expect("deliveries", daemon.new_lines(), times + 1)
    return used_s


def _template_output(daemon, size, times):
    template = '"' + "<text> and " * size + '"'
    transform = {"input_paths": {"text": "$.detail.text"}, "input_template": template}
    return _routed(daemon, ANY, json.dumps({"text": "x" * 100}), times, **transform)


def _line_in_pieces(daemon, size, times):
    daemon.reload(_config(ANY))
    line = _line(json.dumps({"text": "x" * (size * PIECE_BYTES)}))
    with daemon.connect() as connection, connection.makefile("rb") as replies:
        before_s = daemon.cpu_s()
        for _ in range(times):
            for start in range(0, len(line), PIECE_BYTES):
                connection.sendall(line[start : start + PIECE_BYTES])
                while any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))):
                    os.sched_yield()  # Until it is read, or the kernel would join the pieces.
            expect("the reply's keys", list(json.loads(replies.readline())), ["id"])
    daemon.wait()
    used_s = daemon.cpu_s() - before_s
    expect("deliveries", daemon.new_lines(), times)
    return used_s


# The job, what its size counts, the large size, and how often that is done.
CASES = {
    "event size": (_event_size, "field", 24_000, 10),
    "nesting": (_nesting, "level", 900, 10),
    "text under a wildcard": (_wildcard, "character", 900_000, 10),
    "array of objects": (_array_of_objects, "object", 30_000, 5),
    "pattern size": (_pattern_size, "value", 20_000, 1),
    "template output": (_template_output, "placeholder", 5_000, 20),
    "line, in small pieces": (_line_in_pieces, "piece", 10_000, 1),
}


def measure(run):
    with Daemon(_config(ANY)) as daemon:
        for name, (job, unit, large, times) in CASES.items():
            large, times = run.size((large, times), (large // 30, 1))
            ours, theirs = run.interleave(
                partial(_cost, job, daemon, large, times),
                partial(_cost, job, daemon, large // 10, times * 10),
            )
            yield compare(f"Ten times the {name}", f"ns/{unit}", ours, "usual size", theirs)


def _cost(job, daemon, size, times):
    return Sample(job(daemon, size, times) * 1e9 / (size * times))
