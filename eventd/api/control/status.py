"""How the daemon and its targets are doing."""

from typing import Any

from eventd.actors.delivery.actor import TargetActor
from eventd.api.control.operation import Arguments, Lines, time_or_none
from eventd.config.targets import MissingTarget
from eventd.daemon.engine import Engine
from eventd.runtime.clock import ManualClock
from eventd.store.sqlite.queue import TargetState, states_of_targets
from eventd.store.sqlite.tally import TargetTally


async def status(engine: Engine, _: Arguments) -> Lines:
    await engine.database.flush()
    yield snapshot(engine)


def snapshot(engine: Engine) -> dict[str, Any]:
    database, catalog = engine.database, engine.catalog
    database.measure_space()
    counters, space, tallies = database.tally.counters, database.space, database.tally.targets
    names = list(catalog.config.targets)
    names += sorted(
        name
        for name, tally in tallies.items()
        if name not in catalog.config.targets
        and (
            tally.backlog or tally.dead or (name.startswith("arn:") and name in engine.fleet.actors)
        )
    )
    stored = states_of_targets(database)
    return {
        "time": time_or_none(engine.clock.now_ms()),
        "clock": "manual" if isinstance(engine.clock, ManualClock) else "real",
        "accepted": counters.accepted,
        "unmatched": counters.unmatched,
        "refused": engine.stats.refused.total(),
        "rules": len(catalog.rules),
        "targets": {
            name: _target(engine, name, tallies.get(name), stored.get(name, TargetState()))
            for name in names
        },
        "schedules": {
            "fired": counters.fired,
            "skipped": counters.skipped,
            "next_due": time_or_none(engine.stored_schedules.next_due_ms()),
        },
        "storage": {
            "state": "full" if space.is_full else "nearly-full" if space.is_tight else "ok",
            "used_bytes": space.used_bytes,
            "max_bytes": int(space.max_bytes),
            "history_bytes": counters.history_bytes,
            "history_since": time_or_none(engine.batches.history_start_ms()),
            "disk_free_bytes": space.disk_free_bytes,
        },
        "mailboxes": {
            "ingest": engine.ingest.mailbox_depth,
            "matcher": engine.matcher.mailbox_depth,
            "dlq": engine.dlq.mailbox_depth,
        },
    }


def _target(
    engine: Engine, name: str, tally: TargetTally | None, stored: TargetState
) -> dict[str, Any]:
    """A target with nothing to do since the start has no actor; the disk then has its state."""
    tally, actor = tally or TargetTally(), engine.fleet.actors.get(name)
    state = stored if actor is None else actor.health.state
    settings = engine.catalog.settings_for(name)
    last_error = state.last_error if actor is None else actor.health.last_error
    failing_ms = state.down_since_ms if actor is None else actor.health.breaker.failing_since_ms
    if isinstance(settings, MissingTarget):
        word, last_error = "missing", settings.reason
    elif state.paused_ms is not None:
        word = "paused"
    elif state.down_since_ms is not None:
        word = "down"
    else:
        word = "ok" if failing_ms is None else "failing"
    return {
        "state": word,
        "delivered": tally.delivered,
        "backlog": tally.backlog,
        "dead": tally.dead,
        "last_error": last_error,
        "retried": tally.retried,
        "dead_lettered": tally.dead_lettered,
        "dropped": tally.dropped,
        "breaker": "closed" if state.down_since_ms is None else "open",
        "failing_since": time_or_none(failing_ms),
        "paused_since": time_or_none(state.paused_ms),
        "catch_up_rate": state.catch_up_rate,
        **_work_in_hand(actor if tally.backlog else None, engine.clock.now_ms()),
    }


def _work_in_hand(actor: TargetActor | None, now_ms: int) -> dict[str, Any]:
    if actor is None:
        return {"next_try": None, "oldest_age_s": None, "in_flight": 0, "mailbox": 0}
    born_ms, next_ms = actor.queue.oldest_born_ms(), actor.shift.next_try_ms
    return {
        "next_try": time_or_none(None if next_ms is None else max(next_ms, now_ms)),
        "oldest_age_s": None if born_ms is None else max(0, now_ms - born_ms) / 1000,
        "in_flight": actor.shift.in_flight,
        "mailbox": len(actor.mailbox),
    }
