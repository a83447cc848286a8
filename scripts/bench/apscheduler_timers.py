"""APScheduler, behind the same interface as the other kinds of timer."""

import time
from datetime import UTC, datetime

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.base import BaseScheduler

from scripts.bench.timer_kinds import wall_ms


class ThreadlessScheduler(BaseScheduler):
    def wakeup(self):
        pass

    def shutdown(self, wait=True):
        super().shutdown(wait)


class ApschedulerTimers:
    """Its memory store, with jobs run in line: no thread's cost is counted against it."""

    def __init__(self, on_fire):
        self.on_fire = on_fire
        self.scheduler = ThreadlessScheduler(
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )
        self.scheduler.start()

    def set(self, key, due_ms):
        due = datetime.fromtimestamp(due_ms / 1000, UTC)
        self.scheduler.add_job(self.on_fire, "date", [key], id=str(key), run_date=due)

    def cancel(self, key):
        self.scheduler.remove_job(str(key))

    def fire_through(self, last_ms):
        time.sleep(max(last_ms + 1 - wall_ms(), 0) / 1000)
        self.scheduler._process_jobs()

    def close(self):
        self.scheduler.shutdown()
