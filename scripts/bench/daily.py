"""Daily schedules in a daemon on the manual clock, fired a whole day at a time."""

import time
from contextlib import contextmanager

from scripts.bench.daemon import everything_to
from scripts.bench.harness import Sample, expect
from scripts.bench.importing import import_schedules, line, timing
from scripts.bench.traffic import file_targets

DAY_S = 86_400


@contextmanager
def holding(new_daemon, offsets_s):
    """A daemon with one schedule due so many seconds into each of its days."""
    with new_daemon(everything_to(file_targets(1)), "--clock", "manual") as daemon:
        daemon.advance(f"{60_000 - daemon.now_ms() % 60_000}ms")
        start_s = daemon.now_ms() // 1000
        lines = (
            # Cron and rate by turns, but only a rate can name a second.
            line("daily", number, **timing(1 if offset_s % 60 else number % 2, start_s + offset_s))
            for number, offset_s in enumerate(offsets_s)
        )
        import_schedules(daemon, lines, len(offsets_s))
        daemon.wait()
        yield daemon


def fire_for_a_day(daemon, count):
    """Firings a second. Each schedule must fire exactly once."""
    started_s = time.perf_counter()
    with daemon.cpu_meter() as cpu:
        daemon.advance(f"{DAY_S}s")  # Returns once the deliveries are synced.
    elapsed_s = time.perf_counter() - started_s
    expect("firings", daemon.new_lines(), count)
    fired = sorted(event["detail"]["number"] for event in daemon.written("0.out"))
    expect("the schedules fired", fired, list(range(count)))
    daemon.remove_files()
    return Sample(count / elapsed_s, notes=cpu.each("a firing", count))
