"""How often the daemon's wheel, and a scan once a minute, touch a daily schedule in a day.

The daemon counts each entry that it puts into the wheel or takes out of a slot. The scan is
simulated. Neither is charged for storing the next due time. The daemon's CPU includes delivery to
a file, and the manual clock's own commit at each distinct due time.
"""

import random
from collections import Counter

from scripts.bench.daemon import Daemon
from scripts.bench.daily import DAY_S, fire_for_a_day, holding
from scripts.bench.harness import SEED, Row, Sample, WrongResult, expect

SIZES = (2_000, 30_000)  # The wheel holds the earliest 10,000.
GRAINS_S = {"on the minute": 60, "at any second": 1}


def measure(run):
    chance = random.Random(SEED)
    for full_size in SIZES:
        count = run.size(full_size, full_size // 200)
        for manner, grain_s in GRAINS_S.items():
            offsets_s = [chance.randrange(grain_s, DAY_S, grain_s) for _ in range(count)]
            (wheel, cpu), scan = _wheel(offsets_s), _scan(offsets_s)
            title = f"{count:,} daily, {manner}"
            yield Row(
                f"{title}: times fewer touches",
                "touches a firing",
                wheel,
                baseline_name="scan",
                baseline=scan,
                ratios=(scan.value / wheel.value,),
            )
            yield Row(f"{title}: daemon CPU", "µs a firing", cpu)


def _wheel(offsets_s):
    """Touches and CPU for each firing. The import is left out, as it does not recur each day."""
    count = len(offsets_s)
    with holding(Daemon, offsets_s) as daemon:
        before = daemon.status()["schedules"]["wheel"]
        (cpu_us,) = fire_for_a_day(daemon, count).notes.values()
        touches = daemon.status()["schedules"]["wheel"]["touches"] - before["touches"]
    if touches <= 0:
        raise WrongResult("the schedules fired without a touch in the wheel")
    notes = {"held at first": before["held"], "touches in the import": before["touches"]}
    cpu = Sample(cpu_us, notes={"distinct due times": len(set(offsets_s))})
    return Sample(touches / count, notes=notes), cpu


def _scan(offsets_s):
    table, fired, touches = list(offsets_s), Counter(), 0
    for now_s in range(60, DAY_S + 1, 60):
        for key, due_s in enumerate(table):
            touches += 1
            if due_s <= now_s:
                fired[key] += 1
                table[key] += DAY_S
    expect("what the scan fired", fired, Counter(range(len(table))))
    return Sample(touches / len(table))
