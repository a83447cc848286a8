"""The delivery policy: what may be sent to a target now, and what follows each attempt.

`step` moves a target's state on, `permit` reads off what that state allows, and `decide` says what
becomes of one failed delivery. Time and chance are arguments; the delivery actor does the waiting.

The hard part is telling a bad target from bad events, since both answer 500. A failure is *the
event's fault* if another attempt succeeded beside it, or since the event first failed. Other
failures are *counted*, until the next success. For half an hour after an event's fault, *bad events
are about*.

    State     Input                                      Next      Action
    up        five counted failures                      down      announce
    up        the same, but some were retries, or bad    in doubt  go on sending, and probe too
              events are about
    in doubt  a fifth event or a timed probe fails;      down      announce
              with bad events about, twenty failures
    in doubt  a success                                  up        make retries due
    down      the probe timer                            down      send newest or oldest, by turns
    down      a new event                                down      send it, within ten seconds
    down      a success                                  up        announce, make retries due
    up        the newest passed, but then the oldest     sifting   send the newest first, and take
              fails                                                128 failures for events' faults
    sifting   an old event passes, or none is left       up

Final answers, such as 404, hold nothing back. But five in a row make the target *failing* until the
next success, which is announced at most once in half an hour.

A target is *disabled* by a status in `disable_on`, or by a failure that ends `disable_after` of
nothing else. A success, a resume, or a silence as long as `disable_after` starts that count again.

Say 100 bad events come, and then a good one. The fifth takes the target down. A second later a
probe carries the newest, which passes, so the target is up. The other 95 are sifted: each fails
once, uncounted. From then on the 100 are retried with backoff, and new events go straight out.
"""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from eventd.core.model import Delivery, Failure, Outcome, Position, Retry, Verdict
from eventd.core.retry import DEFAULT_MAX_RETRIES, Pauses, backoff_ms, expires_ms
from eventd.core.units import format_duration

FAILURES_TO_OPEN = 5
REFUSALS_TO_FAIL = 5
FAILING_ALERT_PAUSE_MS = 30 * 60_000  # A target that refuses half its events would page all day.
MAX_PATIENCE = 20  # With a tenth of events bad, twenty in a row never happens by chance.
SIFTING_PATIENCE = 128  # The most that one stray success lets through to a target that is down.
PATIENCE_LASTS_MS = 30 * 60_000  # Longer than the default wait between a bad event's retries.
LONGEST_PROBE_PAUSE_MS = 60_000
LONGEST_ARRIVAL_PAUSE_MS = 10_000
OUTAGE_PER_PAUSE = 10  # With `eases_off`, a probe waits up to a tenth of the outage so far.
FAILURES_TO_PACE = 50  # Retries that do not count must still not hammer a target that is down.
LONGEST_RETRY_PACE_MS = 1_000
_FULL_WINDOW = 1024  # The highest `concurrency`.
_NEVER_MS = 2**62


class Policy(Struct, frozen=True, kw_only=True):
    """What the operator has asked for. While paused, nothing is sent and nothing ages."""

    concurrency: int
    max_retries: int
    max_age_ms: int
    backoff_first_ms: int
    backoff_max_ms: int
    has_jitter: bool = True
    eases_off: bool = False
    disable_on: tuple[int, ...] = ()
    disable_after_ms: int | None = None
    is_paused: bool = False
    pauses: Pauses = ()

    @property
    def holds_when_down(self) -> bool:
        """A target that asks for fewer retries than the default gets exactly its attempts."""
        return self.max_retries >= DEFAULT_MAX_RETRIES

    def expires_ms(self, delivery: Delivery) -> int:
        max_age_ms = delivery.route.max_age_ms or self.max_age_ms
        return expires_ms(delivery.age_start_ms, max_age_ms, self.pauses)


class Probe(Enum):
    ARRIVAL = "the newest untried event, because one has arrived"
    NEWEST = "the newest untried event, by the timer"
    OLDEST = "the oldest untried event, or else the retry that is next in turn"


class _Backlog(Enum):
    TRUSTED = "nothing speaks against the untried events"
    UNPROVEN = "only an event that jumped them has passed"
    SIFTING = "and then the oldest of them failed"


class TargetState(Struct, frozen=True, kw_only=True):
    last_error: str | None = None
    error_since_ms: int | None = None  # Every failure since then has had that very error.
    failing_since_ms: int | None = None
    is_down: bool = False
    is_announced: bool = False
    has_succeeded: bool = False
    window: int = _FULL_WINDOW  # Attempts at once. After an outage it starts again from one.
    patience_ends_ms: int = 0  # Until then, bad events are known to be about.
    next_failing_alert_ms: int = 0
    backlog: _Backlog = _Backlog.TRUSTED
    probe: Probe | None = None  # The one under way.

    # A success resets the rest.
    refusals: int = 0  # Final answers, counted up to REFUSALS_TO_FAIL.
    is_failing_announced: bool = False
    first_failure_ms: int | None = None  # Of those that count towards `disable_after`.
    last_failure_ms: int | None = None
    failures: int = 0
    counted: int = 0
    counted_events: int = 0  # The same without retries.
    oldest_counted: Position | None = None  # A retry from before it has seen others succeed.
    next_retry_ms: int = 0  # Applies past FAILURES_TO_PACE.

    # Two timers, so that a stream of bad arrivals cannot keep the oldest from being tried.
    has_arrivals: bool = True  # There may be untried events newer than the last probe.
    arrival_probes: int = 0
    next_arrival_probe_ms: int = 0
    timed_probes: int = 0
    next_timed_probe: Probe = Probe.OLDEST
    next_timed_probe_ms: int = 0

    @property
    def needs_probes(self) -> bool:
        """Whether it is down or in doubt."""
        return self.is_down or self.counted >= FAILURES_TO_OPEN

    @property
    def is_healthy(self) -> bool:
        return self.has_succeeded and not self.failures


class Succeeded(Struct, frozen=True):
    was_probe: bool = False
    was_retry: bool = False


class Failed(Struct, frozen=True, kw_only=True):
    """An attempt that delivered nothing, and may be made again."""

    position: Position
    error: str
    was_retry: bool = False
    was_probe: bool = False
    beside_success: bool = False  # Another attempt succeeded while this one was in flight.
    is_own_event: bool = False  # What happens to eventd's own events is never announced.


class Inconclusive(Struct, frozen=True):
    """A final answer, or an attempt never made: neither says whether the target is down."""

    error: str | None = None
    was_probe: bool = False
    is_own_event: bool = False


class Rejected(Struct, frozen=True):
    """An answer whose status is in `disable_on`."""

    error: str
    was_probe: bool = False


class Arrived(Struct, frozen=True):
    pass


class ProbeStarted(Struct, frozen=True):
    probe: Probe


class NothingToProbe(Struct, frozen=True):
    next_ms: int | None = None  # When a Retry-After ends.


class TryNow(Struct, frozen=True):
    """The target was resumed or edited, or its letters were redriven."""


Input = (
    Succeeded | Failed | Inconclusive | Rejected | Arrived | ProbeStarted | NothingToProbe | TryNow
)


class WentDown(Struct, frozen=True):
    pass


class AnnounceDown(Struct, frozen=True):
    pass


class BeganFailing(Struct, frozen=True):
    pass


class AnnounceFailing(Struct, frozen=True):
    pass


class Recovered(Struct, frozen=True):
    down_ms: int
    announce: bool


class MakeRetriesDue(Struct, frozen=True):
    pass


class Disable(Struct, frozen=True):
    reason: str


Action = (
    WentDown | AnnounceDown | BeganFailing | AnnounceFailing | Recovered | MakeRetriesDue | Disable
)
_Step = tuple[TargetState, list[Action]]


class Permit(NamedTuple):
    slots: int  # Attempts that may be in flight.
    retry_slots: int  # How many of them may be retries, which must leave room for new events.
    holds: bool = False  # Only deliveries with a retry policy of their own may go.
    expires: bool = False  # Waiting deliveries may not get their turn, so watch their age.
    probe: Probe | None = None  # To start now.
    changes_ms: int | None = None  # When time alone will change this.


def step(state: TargetState, message: Input, policy: Policy, now_ms: int, jitter: float) -> _Step:
    """`jitter`, from 0 to 1, keeps targets on one host from probing together."""
    match message:
        case Succeeded():
            return _after_success(state, message, policy, now_ms)
        case Failed():
            failed = _after_failure(state, message, policy, now_ms, jitter)
            return _towards_disabling(failed, policy, now_ms)
        case Rejected(error, was_probe):
            state, _ = step(state, Inconclusive(was_probe=was_probe), policy, now_ms, jitter)
            return _with_error(state, error, now_ms), [Disable(error)]
        case Inconclusive(error, was_probe):
            if was_probe:  # No timer has moved, so the next goes at once.
                arrivals = state.has_arrivals or state.probe is not Probe.OLDEST
                state = replace(state, probe=None, has_arrivals=arrivals)
            state = _with_timer_running(state, policy, now_ms)
            if error:
                refused = _after_refusal(_with_error(state, error, now_ms), message, now_ms)
                return _towards_disabling(refused, policy, now_ms)
        case Arrived() if not state.has_arrivals:
            state = replace(state, has_arrivals=True)
        case ProbeStarted(probe):
            arrivals = state.has_arrivals and probe is Probe.OLDEST
            state = replace(state, probe=probe, has_arrivals=arrivals)
        case NothingToProbe(next_ms):
            state = _after_empty_probe(state, next_ms, now_ms)
        case TryNow():
            state = replace(state, next_timed_probe_ms=0, next_retry_ms=0)
    return state, []


def permit(state: TargetState, policy: Policy, now_ms: int) -> Permit:
    if policy.is_paused:
        return Permit(0, 0)
    slots = min(policy.concurrency, state.window)
    if not policy.holds_when_down:
        return Permit(slots, (slots + 1) // 2)
    probe, changes_ms = _next_probe(state, now_ms)
    is_paced = state.failures >= FAILURES_TO_PACE
    if state.is_down:
        retry_slots = 0
    elif not is_paced:
        retry_slots = (slots + 1) // 2
    elif state.next_retry_ms <= now_ms:
        retry_slots = 1
    else:
        retry_slots, changes_ms = 0, min(changes_ms, state.next_retry_ms)
    wake_ms = None if changes_ms == _NEVER_MS else changes_ms
    return Permit(slots, retry_slots, state.is_down, state.is_down or is_paced, probe, wake_ms)


def decide(
    delivery: Delivery,
    outcome: Outcome,
    policy: Policy,
    now_ms: int,
    jitter: float,
    *,
    was_probe: bool = False,
) -> Retry | Failure:
    """What becomes of a delivery that did not arrive."""
    if outcome.verdict is Verdict.POSTPONED:
        return Retry(delivery, delivery.attempts, delivery.last_error, now_ms, was_attempted=False)
    attempts = delivery.attempts + 1
    if outcome.status in policy.disable_on:  # It waits with the rest, whatever its retries.
        return Retry(delivery, attempts, outcome.error, now_ms)
    if outcome.verdict is Verdict.REFUSED:
        return Failure(delivery, attempts, outcome.code, outcome.error)
    if was_probe and delivery.attempts:
        attempts -= 1  # A day of probing must not use up one event's attempts.
    own_retries = delivery.route.max_retries
    if attempts > (policy.max_retries if own_retries is None else own_retries):
        reason = f"{outcome.error} (no retries left)"
        return Failure(delivery, attempts, outcome.code, reason, "MaximumRetryAttempts")
    jitter = jitter if policy.has_jitter else 1.0
    wait_ms = backoff_ms(attempts, policy.backoff_first_ms, policy.backoff_max_ms, jitter)
    # A retry that would come due after it expires is woken at its expiry, to be dead-lettered.
    last_ms = policy.expires_ms(delivery)
    hold_ms = min(now_ms + outcome.retry_after_ms, last_ms) if outcome.retry_after_ms else 0
    due_ms = max(min(now_ms + wait_ms, last_ms), hold_ms)
    return Retry(delivery, attempts, outcome.error, due_ms, hold_ms)


def expire(delivery: Delivery, state: TargetState, policy: Policy) -> Failure:
    limit = format_duration(delivery.route.max_age_ms or policy.max_age_ms)
    reason = f"older than max_age of {limit}"
    if error := delivery.last_error or state.last_error:
        reason += f"; last error: {error}"
    if delivery.attempts and state.is_down:
        reason += "; probes while the target was down are not counted as attempts"
    return Failure(delivery, delivery.attempts, "TIMEOUT", reason, "MaximumEventAgeInSeconds")


def _next_probe(state: TargetState, now_ms: int) -> tuple[Probe | None, int]:
    """The probe to start now, or else the time of the next."""
    if state.probe is not None or not (state.needs_probes or state.backlog is _Backlog.SIFTING):
        return None, _NEVER_MS
    timed_ms = state.next_timed_probe_ms if state.needs_probes else _NEVER_MS
    arrival_ms = state.next_arrival_probe_ms if state.has_arrivals else _NEVER_MS
    if arrival_ms <= now_ms and arrival_ms <= timed_ms:
        return Probe.ARRIVAL, _NEVER_MS
    if timed_ms <= now_ms:
        return state.next_timed_probe, _NEVER_MS
    return None, min(arrival_ms, timed_ms)


def _after_success(state: TargetState, success: Succeeded, policy: Policy, now_ms: int) -> _Step:
    if state is HEALTHY:
        return state, []
    actions: list[Action] = []
    if state.is_down or state.is_failing_announced:
        down_ms = max(0, now_ms - (state.failing_since_ms or 0))
        actions.append(Recovered(down_ms, state.is_announced or state.is_failing_announced))
    if state.needs_probes and policy.holds_when_down:
        actions.append(MakeRetriesDue())
    window = 1 if state.is_down and policy.holds_when_down else state.window + 1
    backlog = state.backlog
    if success.was_probe and state.probe is not Probe.OLDEST:
        if state.needs_probes:
            backlog = _Backlog.UNPROVEN
    elif not success.was_retry:
        backlog = _Backlog.TRUSTED
    alert_ms = state.next_failing_alert_ms
    following = TargetState(
        has_succeeded=True,
        window=_FULL_WINDOW if window >= policy.concurrency else window,
        patience_ends_ms=state.patience_ends_ms if now_ms < state.patience_ends_ms else 0,
        next_failing_alert_ms=alert_ms if now_ms < alert_ms else 0,
        backlog=backlog,
        probe=None if success.was_probe else state.probe,
    )
    return HEALTHY if following == HEALTHY else following, actions


def _after_failure(
    state: TargetState, failed: Failed, policy: Policy, now_ms: int, jitter: float
) -> _Step:
    probe = state.probe if failed.was_probe else None
    pace_ms = min(policy.backoff_first_ms, LONGEST_RETRY_PACE_MS)
    state = replace(
        _with_error(state, failed.error, now_ms),
        failing_since_ms=now_ms if state.failing_since_ms is None else state.failing_since_ms,
        failures=state.failures + 1,
        next_retry_ms=now_ms + pace_ms if failed.was_retry else state.next_retry_ms,
        probe=None if failed.was_probe else state.probe,
    )
    actions: list[Action] = []
    if state.is_down:
        if probe is not None:  # Attempts that were in flight when it went down tell nothing new.
            was_bad = _has_seen_success(state, failed)
            state = _with_longer_pause(state, probe, policy, now_ms, jitter, was_bad=was_bad)
    else:
        needed_probes, state = state.needs_probes, _counting(state, failed, now_ms)
        if _is_outage(state, probe, policy, now_ms):
            actions.append(WentDown())
            state = replace(state, is_down=True, has_arrivals=True)
            for kind in (Probe.ARRIVAL, Probe.NEWEST):
                state = _with_longer_pause(state, kind, policy, now_ms, jitter, was_bad=False)
        elif not needed_probes or probe is Probe.OLDEST:
            # Probes in doubt are slow, since they count, and a new event may soon settle it.
            pause_ms = min(policy.backoff_max_ms, LONGEST_PROBE_PAUSE_MS)
            state = replace(state, next_timed_probe_ms=now_ms + pause_ms)
    if state.needs_probes:
        state = _with_timer_running(state, policy, now_ms)
    if state.is_down and not state.is_announced and not failed.is_own_event:
        return replace(state, is_announced=True), [*actions, AnnounceDown()]
    return state, actions


def _after_refusal(state: TargetState, refusal: Inconclusive, now_ms: int) -> _Step:
    if state.refusals < REFUSALS_TO_FAIL - 1:
        return replace(state, refusals=state.refusals + 1), []
    actions: list[Action] = []
    if state.refusals < REFUSALS_TO_FAIL:
        actions.append(BeganFailing())
        since_ms = state.failing_since_ms or state.error_since_ms
        state = replace(state, refusals=REFUSALS_TO_FAIL, failing_since_ms=since_ms)
    if state.is_failing_announced or refusal.is_own_event or now_ms < state.next_failing_alert_ms:
        return state, actions
    alert_ms = now_ms + FAILING_ALERT_PAUSE_MS
    state = replace(state, is_failing_announced=True, next_failing_alert_ms=alert_ms)
    return state, [*actions, AnnounceFailing()]


def _towards_disabling(failed: _Step, policy: Policy, now_ms: int) -> _Step:
    state, actions = failed
    if (limit_ms := policy.disable_after_ms) is None or policy.is_paused:
        return failed
    first_ms, silence_ms = state.first_failure_ms, now_ms - (state.last_failure_ms or 0)
    resumed_ms = policy.pauses[-1][1] if policy.pauses else 0
    was_silent = silence_ms > max(limit_ms, 2 * policy.backoff_max_ms)  # No backoff is a silence.
    if first_ms is None or first_ms < resumed_ms or was_silent:
        first_ms = now_ms
    state = replace(state, first_failure_ms=first_ms, last_failure_ms=now_ms)
    if now_ms < (ends_ms := first_ms + limit_ms):
        return replace(state, next_timed_probe_ms=min(state.next_timed_probe_ms, ends_ms)), actions
    reason = f"nothing but failures for {format_duration(limit_ms)}; last error: {state.last_error}"
    return state, [*actions, Disable(reason)]


def _with_error(state: TargetState, error: str, now_ms: int) -> TargetState:
    if error == state.last_error and state.error_since_ms is not None:
        return state
    return replace(state, last_error=error, error_since_ms=now_ms)


def _is_outage(state: TargetState, probe: Probe | None, policy: Policy, now_ms: int) -> bool:
    if now_ms < state.patience_ends_ms:
        return state.counted >= MAX_PATIENCE
    if state.has_succeeded and policy.holds_when_down:
        # One bad event fails five times in seconds, so give a good one a minute to turn up.
        return state.counted_events >= FAILURES_TO_OPEN or probe is Probe.OLDEST
    return state.counted >= FAILURES_TO_OPEN


def _has_seen_success(state: TargetState, failed: Failed) -> bool:
    """Whether another event has got through since this one first failed."""
    is_older = state.oldest_counted is None or failed.position < state.oldest_counted
    return failed.was_retry and state.has_succeeded and is_older


def _counting(state: TargetState, failed: Failed, now_ms: int) -> TargetState:
    is_sifted = (
        state.backlog is not _Backlog.TRUSTED
        and not (failed.was_probe or failed.was_retry)
        and state.failures <= SIFTING_PATIENCE
    )
    if is_sifted:
        state = replace(state, backlog=_Backlog.SIFTING)
    if is_sifted or failed.beside_success or _has_seen_success(state, failed):
        state = replace(state, patience_ends_ms=now_ms + PATIENCE_LASTS_MS)
        # Doubt must end, even if every probe happens to carry a bad event.
        return replace(state, counted=state.counted + (failed.was_probe and state.needs_probes))
    if failed.was_retry and state.needs_probes and not failed.was_probe:
        return state  # The quick first retries of two or three bad events would make twenty.
    oldest = min(failed.position, state.oldest_counted or failed.position)
    events = state.counted_events + (not failed.was_retry)
    return replace(state, counted=state.counted + 1, counted_events=events, oldest_counted=oldest)


def _with_longer_pause(
    state: TargetState, probe: Probe, policy: Policy, now_ms: int, jitter: float, *, was_bad: bool
) -> TargetState:
    """A probe that carried a bad event showed little, so the next comes sooner."""
    is_hurried = was_bad or probe is Probe.ARRIVAL
    probes = 1 + (state.arrival_probes if probe is Probe.ARRIVAL else state.timed_probes)
    longest_ms = _longest_pause_ms(state, policy, now_ms)
    if is_hurried:
        longest_ms = min(longest_ms, LONGEST_ARRIVAL_PAUSE_MS)
    at_ms = now_ms + backoff_ms(probes, policy.backoff_first_ms, longest_ms, 1 - jitter / 2)
    if probe is Probe.ARRIVAL:
        return replace(state, arrival_probes=probes, next_arrival_probe_ms=at_ms)
    following = Probe.OLDEST if probe is Probe.NEWEST else Probe.NEWEST
    return replace(
        state, timed_probes=probes, next_timed_probe=following, next_timed_probe_ms=at_ms
    )


def _longest_pause_ms(state: TargetState, policy: Policy, now_ms: int) -> int:
    outage_ms = now_ms - (state.failing_since_ms or now_ms) if policy.eases_off else 0
    return min(policy.backoff_max_ms, max(LONGEST_PROBE_PAUSE_MS, outage_ms // OUTAGE_PER_PAUSE))


def _with_timer_running(state: TargetState, policy: Policy, now_ms: int) -> TargetState:
    """An empty probe stops the timer, but the attempt that just ended may have left a retry."""
    latest_ms = now_ms + _longest_pause_ms(state, policy, now_ms)
    if state.next_timed_probe_ms <= latest_ms:
        return state
    return replace(state, next_timed_probe_ms=latest_ms)


def _after_empty_probe(state: TargetState, next_ms: int | None, now_ms: int) -> TargetState:
    probe, state = state.probe, replace(state, probe=None, backlog=_Backlog.TRUSTED)
    if probe is Probe.NEWEST:
        return replace(state, next_timed_probe=Probe.OLDEST)
    if probe is Probe.OLDEST:
        return replace(state, next_timed_probe_ms=max(next_ms or _NEVER_MS, now_ms + 1))
    return state


HEALTHY = TargetState(has_succeeded=True)
"""The usual state. `step` gives this very object, so that a success in it costs nothing."""
