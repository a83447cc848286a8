"""A state machine over the real store and actors. Numbers in messages are those of the invariants.

1. Nothing is acknowledged or sent before its commit.
2. A delivery is in exactly one state, and one transaction moves it.
3. Losing mailboxes and timers loses no event, and a repeat is the same event.
4. Waits form no cycle: all work comes to rest.
5. Numbers are never reused, and a batch meets one version of the rules.
6. Limits hold.
7. A body outlives its rows, and a schedule's event commits with its next due time.

Most steps leave their work under way, so that the next one lands in the middle of it.
"""

import itertools
import json
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from eventd.core.dead_letters import DeadLetterFilter
from eventd.core.errors import StorageFull
from eventd.core.model import Accepted, Route
from eventd.core.resources import Rule
from eventd.core.units import format_time
from eventd.service.dead_letters import Walk
from tests.durability.model.auditor import Auditor
from tests.durability.model.driver import Driver
from tests.durability.model.layout import (
    HISTORY_BYTES,
    NAMES,
    OWN_POLICY_ARN,
    TARGET_SETTINGS,
    Layout,
)
from tests.durability.model.world import BEHAVIOURS, World
from tests.support.daemon import event

# Small enough for a few events to reach every limit and page boundary, and no real time is spent.
SCALED_DOWN = {
    "eventd.actors.context.SUPERVISOR_NOTICES": 2,
    "eventd.actors.context.TICK_NOTICES": 2,
    "eventd.actors.matcher.BATCH_DELIVERIES": 16,
    "eventd.actors.delivery.actor.GRACE_S": 0.002,
    "eventd.actors.delivery.actor.RETIRE_AFTER_S": 0.01,
    "eventd.actors.delivery.chores.PAGE_DELIVERIES": 3,
    "eventd.actors.delivery.dispatch.PAGE_DELIVERIES": 3,
    "eventd.actors.delivery.result_buffer.MAX_UNSETTLED": 6,
    "eventd.daemon.engine.LOADED_BYTES": 24_000,
    "eventd.service.dead_letters.PAGE_LETTERS": 4,
    "eventd.store.sqlite.settle.CHUNK_ROWS": 3,
    "eventd.store.sqlite.sweep.CHUNK_BATCHES": 2,
    "eventd.store.sqlite.database.LAZY_DELAY_S": 0.002,
    "eventd.store.sqlite.database.FULL_RETRY_S": 0.001,
}
API_RULE = Rule(
    name="api",
    pattern='{"detail": {"to": ["api"]}}',
    routes=(Route(target=OWN_POLICY_ARN, arn=OWN_POLICY_ARN, rule="api", id="1", max_retries=1),),
)

names = st.sampled_from(NAMES)
any_name = st.sampled_from([*NAMES, "far"])
behaviours = st.sampled_from(BEHAVIOURS)
turns = st.sampled_from([0, 1, 2, 3, 5, 8, 13, 30])
details = st.fixed_dictionaries(
    {"to": st.sampled_from(["a b c", "a", "b c forward", "a api", "forward", ""]).map(str.split)}
    | {"key": st.integers(0, 2)}
)


class Machine(RuleBasedStateMachine):
    def __init__(self, totals, unreliable_seed):
        super().__init__()
        self._totals = totals
        self._directory = tempfile.TemporaryDirectory(prefix="eventd-model-")
        self._auditor = Auditor(Path(self._directory.name, "eventd.db"))
        self._world = World(self._auditor)
        self._numbers = itertools.count()
        self._acknowledged = set()
        self._unanswered = []
        self._paused = set()
        self._driver = Driver(Path(self._directory.name), self._world, unreliable_seed)

    @property
    def _services(self):
        return self._driver.services

    @property
    def _database(self):
        return self._driver.sqlite.database

    @initialize(
        chosen=st.fixed_dictionaries(dict.fromkeys(NAMES, TARGET_SETTINGS)),
        moods=st.fixed_dictionaries(dict.fromkeys(NAMES, behaviours)),
    )
    def start(self, chosen, moods):
        self._layout = Layout(chosen)
        self._world.behaviours.update(moods)
        self._start()

        resources = self._services.resources
        self._driver.run(resources.edit(lambda: resources.change([API_RULE])))
        # Hypothesis leaves out some rules in each run, and a run without events shows nothing.
        self.publish([{"to": [*NAMES, "forward"], "key": n % 3} for n in range(6)], False, 0)

    @rule(burst=st.lists(details, min_size=1, max_size=9), delayed=st.booleans(), then=turns)
    def publish(self, burst, delayed, then):
        numbers = [next(self._numbers) for _ in burst]
        events = [
            event(detail | {"n": number}, id=str(number), dedup_key=str(number))
            for detail, number in zip(burst, numbers, strict=True)
        ]
        if delayed:
            events[0]["deliver-at"] = format_time(self._services.clock.now_ms() + 10_000)
        self._submit(events)
        self._driver.turn(then)

    @rule(count=st.integers(2, 6), detail=details)
    def publish_one_at_a_time(self, count, detail):
        for _ in range(count):
            self.publish([detail], delayed=False, then=8)

    @rule(name=any_name, behaviour=behaviours)
    def fail_or_recover(self, name, behaviour):
        self._world.behaviours[name] = behaviour

    @rule(name=names, keys=TARGET_SETTINGS, then=turns)
    def reload(self, name, keys, then):
        self._reload(self._layout.targets | {name: keys})
        self._driver.turn(then)

    @rule(name=names, then=turns)
    def delete_target(self, name, then):
        self._reload({other: keys for other, keys in self._layout.targets.items() if other != name})
        self._driver.turn(then)

    @rule(name=st.sampled_from([*NAMES, "forward"]), then=turns)
    def pause_or_resume(self, name, then):
        if name in self._paused:
            self._resume(name)
        elif name in (*self._layout.targets, "forward"):
            self._paused.add(name)
            self._driver.run(self._services.targets.pause(name))
        self._driver.turn(then)

    @rule(name=st.none() | any_name, then=turns)
    def redrive(self, name, then):
        self._driver.begin(self._services.dead_letters.redrive(Walk(DeadLetterFilter(target=name))))
        self._driver.turn(then)

    @rule(name=any_name)
    def purge(self, name):
        self.rest()
        self._auditor.purgeable = set(self._auditor.dead(name))
        self._driver.begin(self._services.dead_letters.purge(Walk(DeadLetterFilter(target=name))))
        self.rest()
        assert not self._auditor.dead(name)
        self._auditor.purgeable = set()

    @rule(seconds=st.sampled_from([1, 5, 21, 70]))
    def advance_and_sweep(self, seconds):
        self.rest()
        self._driver.run(self._services.waiting.advance_clock(seconds * 1000), slow_may_answer=True)
        self.rest()

    @rule(after=st.integers(0, 3))
    def run_out_of_disk_once(self, after):
        """A later transaction fails with all its steps run, as it does when the log cannot grow."""
        counts, commits = self._database.counts, itertools.count()
        save = counts.save

        def save_or_fail(connection):
            save(connection)
            if next(commits) == after:
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error

        counts.save = save_or_fail

    @rule(then=turns)
    def crash(self, then):
        self._driver.crash()
        self._auditor.audit()
        self._auditor.close()
        self._totals["crashes"] += 1
        self._start()
        self._driver.turn(then)
        unanswered, self._unanswered = self._unanswered, []
        for events in unanswered:
            self._submit(events)

    @rule()
    def rest(self):
        """Once nothing is in flight or due, what is left must have a reason to wait."""
        auditor = self._auditor
        self._driver.settle()
        self._world.quiet_targets = set(self._paused)
        auditor.layouts = [self._layout]
        assert not self._unanswered, "4: a sender was never answered"
        assert self._database.counts.counters.history_bytes <= HISTORY_BYTES, "6: history"
        for name in (*NAMES, "forward", "far", "all", OWN_POLICY_ARN):
            self._check_resting_target(name)

    @invariant()
    def nothing_was_breached(self):
        if self._world.breaches:
            raise self._world.breaches[0]

    def teardown(self):
        try:
            if self._services is not None and sys.exception() is None:
                self._finish()
        finally:
            self._driver.close()
            self._auditor.close()
            self._directory.cleanup()
            self._totals.update(self._auditor.seen, runs=1, events=len(self._acknowledged))

    def _finish(self):
        """With every target well again, all that was acknowledged arrives and the disk empties."""
        self._world.behaviours.clear()
        self._reload({name: self._layout.targets.get(name, {}) for name in NAMES})
        for name in sorted(self._paused):
            self._resume(name)
        self.advance_and_sweep(45)
        self.redrive(None, 0)
        self.advance_and_sweep(45)
        self.nothing_was_breached()
        assert not self._auditor.places, f"3: never delivered: {self._auditor.places}"
        assert all(self._auditor.stored[number] for number in self._acknowledged), "3: lost"
        assert len(self._database.read("SELECT 1 FROM body")) <= 1, "6: unswept"  # A tick.

    def _check_resting_target(self, name):
        auditor, counts = self._auditor, self._driver.run(self._services.targets.counts(name))
        waiting, keys = auditor.waiting(name), self._layout.targets.get(name, {})
        assert (counts.backlog, counts.dead) == (len(waiting), len(auditor.dead(name))), "2: counts"
        if keys.get("when_full") == "drop-oldest":
            assert len(waiting) <= keys["max_backlog"], f"6: the backlog of {name}"
        if not waiting:
            return
        assert name in (*self._layout.targets, "forward", "far"), f"3: {name} keeps a backlog"
        if name not in self._paused:
            live = self._services.stats.targets[name, 0]
            assert live.next_try_ms is not None, (
                f"3: nothing will wake {name}",
                live,
                self._database.read("SELECT * FROM retry WHERE target = ?", (name,)),
            )
            if not live.is_down and self._services.catalog.settings_for(name).order_path is None:
                states = {auditor.places[delivery].state for delivery in waiting}
                assert states == {"retry"}, f"3: {name} rests with untried work"

    def _submit(self, events):
        def answered(replies):
            self._unanswered.remove(events)
            self._world.check(self._check_replies, events, replies)

        self._unanswered.append(events)
        lines = [json.dumps(each).encode() for each in events]
        self._driver.call(lambda: self._services.publisher.submit_lines(self, lines, answered))

    def _check_replies(self, events, replies):
        auditor = self._auditor
        auditor.audit()
        for sent, reply in zip(events, replies, strict=True):
            number = sent["detail"]["n"]
            if isinstance(reply, Accepted):
                assert auditor.stored[number] or number in auditor.delayed, "1: not on the disk"
                self._acknowledged.add(number)
            else:
                assert reply.error == "StorageFull", reply

    def _resume(self, name):
        self._paused.discard(name)
        self._world.quiet_targets.discard(name)
        self._driver.run(self._services.targets.resume(name, None))

    def _reload(self, targets):
        before, layout = self._layout, Layout(targets)
        self._auditor.layouts.append(layout)
        deleted_while_paused = self._paused.intersection(NAMES) - targets.keys()
        self._world.quiet_targets -= deleted_while_paused
        while self._layout is not layout:
            with suppress(StorageFull):
                self._driver.run(self._services.resources.apply_config(layout.config()))
                self._layout = layout
        if deleted_while_paused:  # That ends the pause.
            self._paused -= deleted_while_paused
            self.rest()
        if added := targets.keys() - before.targets.keys():
            self._paused |= added & self._paused_in_engine()

    def _paused_in_engine(self):
        stored = self._driver.run(self._driver.sqlite.targets())
        return {name for name, status in stored.items() if status.record.paused_ms is not None}

    def _start(self):
        self._auditor.layouts.append(self._layout)
        self._driver.start(self._layout.config())
        # A pause or a resume that was not yet committed, and so not yet answered, is forgotten.
        self._paused = self._paused_in_engine() & {*self._layout.targets, "forward"}
        assert self._world.quiet_targets <= self._paused, "a pause was forgotten"


def explore(examples, steps, seed_number, *, unreliable=False):
    """Raises at the first breach. Returns counts of what was gone through.

    An `unreliable` store delays calls, drops notices and revokes leases.
    """
    totals = Counter()
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # Commits land from a thread, so shrinking could not repeat them.
    )
    with ExitStack() as stack:
        for name, value in SCALED_DOWN.items():
            stack.enter_context(patch(name, value))
        seeds = itertools.count(seed_number, 1000) if unreliable else itertools.repeat(None)
        machine = seed(seed_number)(lambda: Machine(totals, next(seeds)))
        run_state_machine_as_test(machine, settings=chosen)
    return totals
