"""How often the wheel, and a scan once a minute, look at an entry in a day of daily schedules.

Both put a schedule back for tomorrow when it fires, and that write is counted on neither.
"""

import random
from collections import Counter
from datetime import UTC, datetime

from eventd.core.wheel import Wheel
from scripts.bench.harness import SEED, Sample, compare, expect

MINUTE_MS = 60_000
DAY_MS = 86_400_000
MIDNIGHT_MS = int(datetime(2027, 1, 5, tzinfo=UTC).timestamp()) * 1000
MINUTES_MS = range(MIDNIGHT_MS + MINUTE_MS, MIDNIGHT_MS + DAY_MS + 1, MINUTE_MS)


class CountingWheel(Wheel):
    """Counts every entry that `advance` takes out of a slot, whether to move or to expire it."""

    touched = 0

    def _take(self, number):
        slot = super()._take(number)
        self.touched += len(slot)
        return slot


def measure(run):
    chance = random.Random(SEED)
    for kind, grain_ms in ("on the minute", MINUTE_MS), ("at any ms", 1):
        deadlines_ms = [
            MIDNIGHT_MS + chance.randrange(grain_ms, DAY_MS, grain_ms)
            for _ in range(run.size(10_000, 100))
        ]
        scan = [_scan(deadlines_ms)]
        for manner, wake_times in ("when due", _when_due), ("each minute", lambda _: MINUTES_MS):
            title = f"Wheel, daily {kind}, woken {manner}"
            wheel = [_wheel(deadlines_ms, wake_times)]
            yield compare(title, "fires/touch", wheel, "scan", scan)


def _when_due(wheel):
    """As in the daemon."""
    while (now_ms := wheel.next_due_ms()) <= MINUTES_MS[-1]:
        yield now_ms


def _scan(deadlines_ms):
    table, fired, touched = list(deadlines_ms), Counter(), 0
    for now_ms in MINUTES_MS:
        for key, due_ms in enumerate(table):
            touched += 1
            if due_ms <= now_ms:
                fired[key] += 1
                table[key] += DAY_MS
    expect("what the scan fired", fired, Counter(range(len(table))))
    return Sample(len(table) / touched, notes={"touches each": touched / len(table)})


def _wheel(deadlines_ms, wake_times):
    wheel, fired, count = CountingWheel(MIDNIGHT_MS), Counter(), len(deadlines_ms)
    for key, due_ms in enumerate(deadlines_ms):
        wheel.set(key, due_ms)
    for now_ms in wake_times(wheel):
        for key in wheel.advance(now_ms):
            fired[key] += 1
            wheel.set(key, deadlines_ms[key] + DAY_MS)
    expect("what the wheel fired", fired, Counter(range(count)))
    return Sample(count / wheel.touched, notes={"touches each": wheel.touched / count})
