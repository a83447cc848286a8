"""The tests' real daemon, with a way to load it and gauges on its process."""

import ctypes
import json
import re
import time
from pathlib import Path

import orjson

from eventd.client.control import ControlClient
from scripts.bench.harness import expect
from scripts.bench.load import pump
from tests.support import daemon as support

EVERYTHING = json.loads(support.EVERYTHING)
WITH_API = ("--http", "127.0.0.1:0")


def toml(**sections):
    """Configuration text: `daemon` is a table, and the other sections are tables by name."""
    tables = {"daemon": sections.pop("daemon", {})}
    for section, named in sections.items():
        tables |= {f"{section}.{name}": table for name, table in named.items()}
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


def _value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_value(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value)


def rule(pattern, *targets):
    return {"pattern": json.dumps(pattern), "targets": list(targets)}


def everything_to(targets):
    return toml(targets=targets, rules={"all": rule(EVERYTHING, *targets)})


def memory_mb(pid="self", gauge="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{gauge}:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def event_ids(exchange):
    return [orjson.loads(line)["id"] for line in exchange.replies.splitlines()]


class CpuMeter:
    """The CPU that a daemon uses during a `with` block."""

    def __init__(self, daemon):
        self._daemon = daemon

    def __enter__(self):
        self._before_s = self._daemon.cpu_s()
        return self

    def __exit__(self, *_):
        self._used_s = self._daemon.cpu_s() - self._before_s

    def each(self, unit, count):
        """As a sample's notes."""
        return {f"daemon CPU µs {unit}": self._used_s * 1e6 / count}


class Daemon(support.Daemon):
    eventd = support.EVENTD  # The command, from the same code as the daemon.

    def __init__(self, config="", *flags, **options):
        super().__init__(config, *flags, **options)
        self.control = ControlClient(self.socket, timeout_s=1800)
        self._counted_bytes = {}
        self._earlier_peak_mb = 0

    def start(self, timeout_s=600):
        started_s = time.perf_counter()
        super().start(timeout_s)
        self.start_s = time.perf_counter() - started_s
        return self

    @property
    def http_port(self):
        return int(self.ready["http"].rpartition(":")[2])

    def stop(self):
        self._earlier_peak_mb = self.peak_memory_mb()
        return super().stop()

    def publish(self, lines, count=None, **pace):
        """Send events on a new connection. Each must be acknowledged."""
        count = count or len(lines)
        with self.connect() as connection:
            exchange = pump(connection, lines, count, **pace)
        expect("the first refusal", re.findall(rb'{"error".*', exchange.replies)[:1], [])
        expect("acks", exchange.replies.count(b'{"id":'), count)
        return exchange

    def new_lines(self):
        """How many lines the file targets have written since the last call."""
        count = 0
        for path in self.directory.glob("*.out"):
            with path.open("rb") as file:
                file.seek(self._counted_bytes.get(path, 0))
                while chunk := file.read(1024**2):
                    count += chunk.count(b"\n")
                self._counted_bytes[path] = file.tell()
        return count

    def remove_files(self):
        """As log rotation would. Call it only when no delivery is in flight."""
        for path in self._counted_bytes:
            path.unlink()
        self._counted_bytes.clear()

    def cpu_s(self):
        """Over all threads. The figures in /proc move only in steps of 10 ms."""
        clock = ctypes.c_int()
        error = ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock))
        expect("the error from the daemon's CPU clock", error, 0)
        return time.clock_gettime(clock.value)

    def cpu_meter(self):
        return CpuMeter(self)

    def memory_mb(self):
        return memory_mb(self.process.pid)

    def peak_memory_mb(self):
        """Over every start."""
        return max(self._earlier_peak_mb, memory_mb(self.process.pid, "VmHWM"))

    def descriptors(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))


def idle_cpu_ms(daemons, seconds):
    """Milliseconds of CPU a second for each daemon, over the same quiet spell."""
    before_s = [daemon.cpu_s() for daemon in daemons]
    time.sleep(seconds)
    return [
        (d.cpu_s() - was_s) * 1000 / seconds for d, was_s in zip(daemons, before_s, strict=True)
    ]
