"""Many schedules: importing them, starting with them, holding them, and firing them.

The N that are held are due from 7 to 23 hours ahead, so none fires in a run. On top of them come
a few thousand that fire on the real clock, and then up to a million due in one second.

A million of the N are imported, at most. Past that, each stands for several: its row is copied
under new names while the daemon is stopped, which takes minutes where importing takes an hour.
"""

import itertools
import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import orjson

from eventd.core.units import format_time
from scripts.bench import daily
from scripts.bench.daemon import Daemon, idle_cpu_ms, rule, toml
from scripts.bench.harness import SEED, Row, Sample, Turn, Unavailable, compare, expect, latency
from scripts.bench.importing import HOUR_S, held, import_schedules, line, timing
from scripts.bench.receiver import Receiver
from scripts.bench.traffic import encode, file_targets

LARGEST_IMPORT = LARGEST_BURST = 1_000_000
BYTES_EACH = 280  # A little more than a schedule takes on disk.
SPREAD_RATE = 200
PROBE_RATE = 200
LATENESS = f"Due to HTTP arrival, {SPREAD_RATE} fires/s, median"
_PROBE = [encode({"source": "probe", "detail-type": "Probe", "detail": {}})]


def measure(run):
    count, now_s = run.schedules, time.time()
    many = f"{count:,} schedules"
    with Receiver() as receiver:
        config = _config(receiver)
        with Daemon(config) as full, Daemon(config) as empty:
            yield from _fill(full, count, now_s)

            ours, theirs = run.interleave(lambda: _restart(full), lambda: _restart(empty))
            yield compare(f"Start with {many}", "s", ours, "empty", theirs)

            ours, theirs = run.interleave(lambda: _look(full), lambda: _look(empty))
            yield compare(f"Status and overview with {many}", "ms", ours, "empty", theirs)

            time.sleep(run.size(1, 0))
            used, spared = map(Sample, idle_cpu_ms([full, empty], run.size(10, 0.1)))
            yield Row(f"CPU at rest, {many}", "ms/s", used, baseline_name="empty", baseline=spared)
            notes = {"MB at rest": full.memory_mb(), "MB when empty": empty.memory_mb()}

            late = _lateness(full, receiver, run.size(2_000, 20))
            yield Row(LATENESS, "ms", late)

            yield from _burst(full, min(count, LARGEST_BURST), now_s + 6 * HOUR_S, run.size(8, 1))
            peak = Sample(full.peak_memory_mb(), notes=notes)
            yield Row(f"Peak memory in all that, {many}", "MB", peak)


def turns(run, new_daemon):
    size, numbers = run.size(2_500, 100), itertools.count()
    chance, now_s = random.Random(SEED), time.time()
    with Receiver() as receiver, new_daemon(_config(receiver)) as daemon:

        def import_more():
            lines = [held(n, chance.random(), now_s) for n in itertools.islice(numbers, size)]
            with daemon.cpu_meter() as cpu:
                rate = import_schedules(daemon, iter(lines), size)
            return Sample(rate, notes=cpu.each("a schedule", size))

        yield Turn("Import schedules", "schedules/s", import_more)
        yield Turn(LATENESS, "ms", partial(_lateness, daemon, receiver, run.size(50, 10)))
        yield Turn("Start with those schedules", "s", partial(_restart, daemon))

    # These recur, so one import serves every turn. There are more than the wheel holds.
    count = run.size(15_000, 100)
    with daily.holding(new_daemon, [HOUR_S] * count) as daemon:
        take = partial(daily.fire_for_a_day, daemon, count)
        yield Turn(f"{count:,} due in one second, each fired once", "fires/s", take)


def _config(receiver):
    return toml(
        daemon={"max_storage": "1000GB"},
        targets=file_targets(1) | {"hook": receiver.target("hook")},
        rules={
            "burst": rule({"source": ["burst"]}, "file-0"),
            "spread": rule({"source": ["spread"]}, "hook"),
        },
    )


def _fill(daemon, count, now_s):
    if shutil.disk_usage(daemon.directory).free < count * BYTES_EACH:
        raise Unavailable(f"it needs {count * BYTES_EACH / 1e9:.1f} GB free under TMPDIR")
    step = -(-count // LARGEST_IMPORT)
    names = range(0, count, step)
    lines = (held(number, name / count, now_s, step) for number, name in enumerate(names))
    rate = import_schedules(daemon, lines, len(names))
    yield Row(f"Import {len(names):,} schedules, in order of time", "a second", Sample(rate))
    if step > 1:
        expect("the exit status", daemon.stop(), 0)
        _copy_rows(daemon.data_dir / "eventd.db", step - 1, count)
        daemon.start()
    used_bytes = daemon.status()["storage"]["used_bytes"]
    disk = Sample(used_bytes / 1e6, notes={"bytes each": used_bytes / count})
    yield Row(f"Disk, {count:,} schedules", "MB", disk)


def _copy_rows(path, copies, count):
    """Names have eight digits, so one can replace another inside the stored MessagePack."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        # As a table of its own, or SQLite would gather all the new rows before it wrote one.
        database.execute("CREATE TEMP TABLE imported AS SELECT * FROM schedule")
        added = database.execute(
            "INSERT OR FAIL INTO schedule SELECT NULL, group_name, printf('%08d', name + value), "
            "from_file, occurrence_ms, due_ms, "
            "CAST(replace(document, name, printf('%08d', name + value)) AS BLOB), version "
            "FROM imported CROSS JOIN json_each(?) WHERE name + value < ?",
            (str(list(range(1, copies + 1))), count),
        ).rowcount
        imported = database.execute("SELECT count(*) FROM imported").fetchone()[0]
        expect("schedules held", imported + added, count)
        database.execute("PRAGMA journal_mode = WAL")


def _restart(daemon):
    """From the new process's start to its first ack."""
    expect("the exit status", daemon.stop(), 0)
    started_s = time.perf_counter()
    daemon.start().publish(_PROBE)
    return Sample(time.perf_counter() - started_s, notes={"s of daemon CPU": daemon.cpu_s()})


def _look(daemon):
    started_s = time.perf_counter()
    for operation in "status", "overview":
        daemon.control.call(operation)
    return Sample((time.perf_counter() - started_s) * 1000)


def _import_spread(daemon, receiver, count, lead_ms):
    """Schedules that fire evenly from a moment ahead. Returns their due times."""
    first_ms = int(time.time() * 1000) + lead_ms
    due_ms = [first_ms + number * 1000 // SPREAD_RATE for number in range(count)]
    lines = (
        line("spread", number, expression="rate(1 day)", start=format_time(ms, milliseconds=True))
        for number, ms in enumerate(due_ms)
    )
    import_schedules(daemon, lines, count)
    if time.time() * 1000 < first_ms:
        return due_ms
    # The import overran their start, so some would be late or wait for tomorrow.
    list(daemon.control.stream("schedule/delete-matching", group="spread"))
    daemon.wait()
    receiver.take()
    return _import_spread(daemon, receiver, count, lead_ms * 2)


def _lateness(daemon, receiver, count):
    due_ms = _import_spread(daemon, receiver, count, lead_ms=100 + count // 2)
    with daemon.cpu_meter() as cpu:
        time.sleep(max(0, due_ms[-1] / 1000 + 0.1 - time.time()))
        daemon.wait()
    arrivals = [(each.event["detail"]["number"], each.time_s) for each in receiver.take()]
    expect("the schedules fired", sorted(number for number, _ in arrivals), list(range(count)))
    late_s = [time_s - due_ms[number] / 1000 for number, time_s in arrivals]
    expect("fires that came early", [each for each in late_s if each < -0.001], [])
    return latency(late_s, cpu.each("a firing", count))


def _burst(daemon, count, due_s, quiet_probes):
    """The manual clock steps to their second, which saves guessing how long the import takes."""
    due_s -= due_s % 60
    lines = (line("burst", n, **timing(n, due_s)) for n in range(count))
    rate = Sample(import_schedules(daemon, lines, count))
    yield Row(f"Import {count:,} more, all due together", "a second", rate)
    daemon.stop()
    daemon.flags = ("--clock", "manual")
    daemon.start()
    daemon.control.call("clock/advance", duration=f"{int(due_s * 1000) - 1 - daemon.now_ms()}ms")
    expect("fires before their time", daemon.new_lines(), 0)

    def probe():
        return daemon.publish(_PROBE, PROBE_RATE // 4, rate=PROBE_RATE).waits_s

    def fire():
        started_s = time.perf_counter()
        daemon.advance("1ms")  # Returns once the deliveries are synced.
        return time.perf_counter() - started_s

    quiet_s, busy_s = [wait_s for _ in range(quiet_probes) for wait_s in probe()], []
    with ThreadPoolExecutor(1) as pool:
        firing = pool.submit(fire)
        while not (busy_s and firing.done()):
            busy_s += probe()
    with (daemon.directory / "0.out").open("rb") as file:
        fired = sorted(orjson.loads(line)["detail"]["number"] for line in file)
    expect("the schedules fired", fired, list(range(count)))

    notes = {"s in all": firing.result()}
    rate = Sample(count / firing.result(), notes=notes)
    yield Row(f"{count:,} due in one second, each fired once", "fires/s", rate)
    busy = latency(busy_s)
    busy.notes["ms at worst"] = max(busy_s) * 1000
    yield compare("Ack meanwhile, median", "ms", [busy], "just before", [latency(quiet_s)])
