import pytest
from msgspec.structs import replace

from eventd.core.delivery import (
    HEALTHY,
    AnnounceDown,
    AnnounceFailing,
    Arrived,
    BeganFailing,
    Failed,
    Inconclusive,
    MakeRetriesDue,
    NothingToProbe,
    Permit,
    Policy,
    Probe,
    ProbeStarted,
    Recovered,
    Succeeded,
    TargetState,
    TryNow,
    WentDown,
    decide,
    expire,
    permit,
    step,
)
from eventd.core.model import Delivery, Failure, Outcome, Retry, Route, Verdict

POLICY = Policy(
    concurrency=16,
    max_retries=185,
    max_age_ms=3_600_000,
    backoff_first_ms=1000,
    backoff_max_ms=900_000,
)
FEW_RETRIES = replace(POLICY, max_retries=3)
ERROR = Outcome(Verdict.RETRY, "503", "SERVER")


def failed(number=100, **flags):
    return Failed(position=(number, 0), error="503", **flags)


def failures(count, **flags):
    return [failed(100 + number, **flags) for number in range(count)]


def probed(probe, ending):
    return [ProbeStarted(probe), ending]


def after(messages, state=HEALTHY, policy=POLICY, now_ms=0, jitter=0.0):
    """The state that the messages lead to, and all the actions on the way."""
    actions = []
    for message in messages:
        state, more = step(state, message, policy, now_ms, jitter)
        actions += more
    return state, actions


def delivery(attempts=0, last_error="", **route):
    return Delivery(
        1, 0, b"{}", Route(target="t", **route), 0, 0, attempts=attempts, last_error=last_error
    )


BAD_EVENT = [failed(1), Succeeded(), failed(1, was_retry=True)]
LONE_EVENT = [failed()] + [failed(was_retry=True)] * 4
DOWN = failures(5)
IN_DOUBT = BAD_EVENT + failures(5)
NEWEST_PASSED = DOWN + probed(Probe.ARRIVAL, Succeeded(was_probe=True))
NOTHING_LEFT = DOWN + [message for probe in Probe for message in probed(probe, NothingToProbe())]


@pytest.mark.parametrize(
    ("before", "needed"),
    [
        pytest.param([], 5, id="healthy"),
        pytest.param([failed(1), Succeeded(was_retry=True)], 5, id="after a blip"),
        pytest.param([*failures(4), Succeeded()], 5, id="a success starts the count again"),
        pytest.param([*failures(2), Inconclusive("400")], 3, id="a final answer does not"),
        pytest.param(BAD_EVENT, 20, id="after a bad event"),
        pytest.param([failed(beside_success=True)], 20, id="after a failure beside a success"),
        pytest.param(NEWEST_PASSED, 128 + 20, id="sifting"),
        pytest.param([*NEWEST_PASSED, Succeeded()], 5, id="once an old event has passed"),
        pytest.param(DOWN + probed(Probe.OLDEST, Succeeded(True)), 5, id="the oldest passed"),
    ],
)
def test_how_many_failures_take_a_target_down(before, needed):
    state, actions = after(failures(needed - 1), after(before)[0])
    assert (state.is_down, actions) == (False, [])
    state, actions = after([failed(999)], state)
    assert (state.is_down, actions) == (True, [WentDown(), AnnounceDown()])


@pytest.mark.parametrize(("now_ms", "is_down"), [(1_799_999, False), (1_800_000, True)])
def test_a_bad_event_is_forgotten_after_half_an_hour(now_ms, is_down):
    assert after(DOWN, after(BAD_EVENT)[0], now_ms=now_ms)[0].is_down is is_down


@pytest.mark.parametrize(
    ("state", "messages", "is_down"),
    [
        pytest.param(HEALTHY, LONE_EVENT, False, id="a lone event is given a minute"),
        pytest.param(
            HEALTHY,
            LONE_EVENT + probed(Probe.OLDEST, failed(was_retry=True, was_probe=True)),
            True,
            id="and no more",
        ),
        pytest.param(TargetState(), LONE_EVENT, True, id="unless nothing has ever passed"),
        pytest.param(HEALTHY, failures(200, was_retry=True), False, id="others have passed"),
        pytest.param(TargetState(), failures(5, was_retry=True), True, id="after a start"),
    ],
)
def test_when_retries_take_a_target_down(state, messages, is_down):
    assert after(messages, state)[0].is_down is is_down


def test_a_target_that_is_never_probed_is_still_reported_down():
    assert after(LONE_EVENT, policy=FEW_RETRIES)[1] == [WentDown(), AnnounceDown()]


def test_doubt_ends_even_if_every_probe_carries_a_bad_event():
    probe = probed(Probe.OLDEST, failed(1, was_retry=True, was_probe=True))
    assert [after(IN_DOUBT + probe * count)[0].is_down for count in (14, 15)] == [False, True]


def test_an_outage_is_announced_once_and_never_for_eventds_own_events():
    state, actions = after(failures(9, is_own_event=True))
    assert actions == [WentDown()]
    assert after([Succeeded()], state)[1][0] == Recovered(0, announce=False)
    assert after(failures(3), state)[1] == [AnnounceDown()]


@pytest.mark.parametrize(
    ("before", "policy", "expected"),
    [
        (failures(4), POLICY, []),
        (IN_DOUBT, POLICY, [MakeRetriesDue()]),
        (DOWN, POLICY, [Recovered(7000, announce=True), MakeRetriesDue()]),
        (DOWN, FEW_RETRIES, [Recovered(7000, announce=True)]),
    ],
)
def test_what_a_success_sets_off(before, policy, expected):
    state, _ = after(before, policy=policy)
    state, actions = after([Succeeded()], state, policy, now_ms=7000)
    assert (actions, state.is_healthy, state.last_error) == (expected, True, None)


def test_concurrency_grows_from_one_after_an_outage_until_all_is_as_before():
    state, slots = after(DOWN)[0], []
    for _ in range(17):
        state, _ = after([Succeeded()], state)
        slots.append(permit(state, POLICY, 0).slots)
    assert slots == [*range(1, 17), 16]
    assert state is HEALTHY


def held(**rest):
    return Permit(16, 0, holds=True, expires=True, **rest)


ARRIVAL_FAILED = DOWN + probed(Probe.ARRIVAL, failed(was_probe=True))
SIFTING = [*NEWEST_PASSED, failed()]
PACED = failures(50, was_retry=True)
PERMITS = {
    "healthy": ([], 0, Permit(16, 8)),
    "just down": (DOWN, 999, held(changes_ms=1000)),
    "the first probe is the newest": (DOWN, 1000, held(probe=Probe.ARRIVAL)),
    "one probe at a time": ([*DOWN, ProbeStarted(Probe.ARRIVAL)], 10**6, held()),
    "then the oldest": (ARRIVAL_FAILED, 1000, held(probe=Probe.OLDEST)),
    "late failures do not delay it": (DOWN + failures(11), 0, held(changes_ms=1000)),
    "resumed": ([*DOWN, TryNow()], 0, held(probe=Probe.OLDEST)),
    "a probe got a final answer": (
        DOWN + probed(Probe.ARRIVAL, Inconclusive("400", was_probe=True)),
        1000,
        held(probe=Probe.ARRIVAL),
    ),
    "nothing waits": (NOTHING_LEFT, 10**6, held()),
    "then an event comes": ([*NOTHING_LEFT, Arrived()], 1000, held(probe=Probe.ARRIVAL)),
    "or an attempt fails": ([*NOTHING_LEFT, failed()], 0, held(changes_ms=60_000)),
    "or one is put off": ([*NOTHING_LEFT, Inconclusive()], 0, held(changes_ms=60_000)),
    "all wait out a Retry-After": (
        ARRIVAL_FAILED + probed(Probe.OLDEST, NothingToProbe(500_000)),
        1000,
        held(changes_ms=500_000),
    ),
    "in doubt": (IN_DOUBT, 0, Permit(16, 8, probe=Probe.ARRIVAL)),
    "in doubt with nothing new": (
        IN_DOUBT + probed(Probe.ARRIVAL, NothingToProbe()),
        0,
        Permit(16, 8, changes_ms=60_000),
    ),
    "recovered, oldest first": (NEWEST_PASSED, 0, Permit(1, 1)),
    "sifting": (SIFTING, 0, Permit(1, 1, probe=Probe.ARRIVAL)),
    "sifting goes on while the newest pass": (
        SIFTING + probed(Probe.ARRIVAL, Succeeded(was_probe=True)),
        0,
        Permit(2, 1, probe=Probe.ARRIVAL),
    ),
    "sifted": ([*SIFTING, *probed(Probe.ARRIVAL, NothingToProbe()), Arrived()], 0, Permit(1, 1)),
    "not yet paced": (PACED[1:], 0, Permit(16, 8)),
    "paced": (PACED, 999, Permit(16, 0, expires=True, changes_ms=1000)),
    "paced, and due": (PACED, 1000, Permit(16, 1, expires=True)),
}


@pytest.mark.parametrize(("messages", "now_ms", "expected"), PERMITS.values(), ids=PERMITS)
def test_what_each_state_permits(messages, now_ms, expected):
    assert permit(after(messages)[0], POLICY, now_ms) == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(replace(POLICY, is_paused=True), Permit(0, 0)), (FEW_RETRIES, Permit(16, 8))],
)
def test_a_pause_or_few_retries_overrides_the_breaker(policy, expected):
    assert permit(after(DOWN)[0], policy, 5000) == expected


@pytest.mark.parametrize(
    ("policy", "jitter", "ending", "expected_s"),
    [
        (POLICY, 0.0, failed(was_probe=True), [2, 4, 8, 16, 32, 60, 60]),
        (POLICY, 1.0, failed(was_probe=True), [1, 2, 4, 8, 16, 30, 30]),
        (replace(POLICY, backoff_max_ms=5000), 0.0, failed(was_probe=True), [2, 4, 5, 5]),
        (POLICY, 0.0, failed(1, was_probe=True, was_retry=True), [2, 4, 8, 10, 10]),
    ],
)
def test_timed_probes_take_turns_at_pauses_that_double_to_a_limit(
    policy, jitter, ending, expected_s
):
    state, _ = after(ARRIVAL_FAILED, policy=policy)
    now_ms, probes, pauses_s = 1000, [], []
    for _ in expected_s:
        probes.append(permit(state, policy, now_ms).probe)
        state, _ = after(probed(probes[-1], ending), state, policy, now_ms, jitter)
        next_ms = permit(state, policy, now_ms).changes_ms
        pauses_s.append((next_ms - now_ms) / 1000)
        now_ms = next_ms
    assert pauses_s == expected_s
    assert probes[:3] == [Probe.OLDEST, Probe.NEWEST, Probe.OLDEST]


def test_a_stream_of_arrivals_does_not_keep_the_oldest_from_being_probed():
    state, probes = after(DOWN)[0], []
    for now_ms in range(100_000, 400_000, 10_000):  # Each probe hangs until the next is due.
        probes.append(permit(state, POLICY, now_ms).probe)
        messages = [*probed(probes[-1], failed(was_probe=True)), Arrived()]
        state, _ = after(messages, state, now_ms=now_ms)
    assert {Probe.OLDEST, Probe.ARRIVAL} <= set(probes[10:])


def busy_for(wait_ms):
    return replace(ERROR, retry_after_ms=wait_ms)


@pytest.mark.parametrize(
    ("tried", "outcome", "was_probe", "attempts", "due_ms", "hold_ms"),
    [
        (delivery(), ERROR, False, 1, 1500, 0),
        (delivery(3), ERROR, False, 4, 5000, 0),
        (delivery(184), ERROR, False, 185, 451_000, 0),
        (delivery(), ERROR, True, 1, 1500, 0),
        (delivery(185), ERROR, True, 185, 451_000, 0),
        (delivery(), busy_for(30_000), False, 1, 31_000, 31_000),
        (delivery(3), busy_for(100), False, 4, 5000, 1100),
        (delivery(), busy_for(10**9), False, 1, 3_600_000, 3_600_000),
        (delivery(9, max_age_ms=60_000), ERROR, False, 10, 60_000, 0),
    ],
)
def test_when_a_failed_delivery_is_retried(tried, outcome, was_probe, attempts, due_ms, hold_ms):
    fate = decide(tried, outcome, POLICY, 1000, 0.5, was_probe=was_probe)
    assert fate == Retry(tried, attempts, "503", due_ms, hold_ms)


@pytest.mark.parametrize("tried", [delivery(185), delivery(0, max_retries=0)])
def test_a_delivery_with_no_retries_left_is_dead(tried):
    assert decide(tried, ERROR, POLICY, 0, 0.5) == Failure(
        tried, tried.attempts + 1, "SERVER", "503 (no retries left)", "MaximumRetryAttempts"
    )


def test_a_final_answer_is_dead_at_once():
    fate = decide(delivery(), Outcome(Verdict.REFUSED, "400", "BAD"), POLICY, 0, 0.5)
    assert fate == Failure(delivery(), 1, "BAD", "400")


def test_an_attempt_that_was_put_off_costs_nothing():
    tried = delivery(185, "503")
    fate = decide(tried, Outcome(Verdict.POSTPONED, "no descriptors"), POLICY, 77, 0.5)
    assert fate == Retry(tried, 185, "503", 77, was_attempted=False)


def test_time_spent_paused_puts_off_expiry():
    assert replace(POLICY, pauses=((10, 510),)).expires_ms(delivery()) == 3_600_500


@pytest.mark.parametrize(
    ("waiting", "messages", "reason"),
    [
        (delivery(), [], "1h"),
        (delivery(max_age_ms=60_000), [], "1m"),
        (delivery(), DOWN, "1h; last error: 503"),
        (delivery(2, "timeout"), [failed()], "1h; last error: timeout"),
        (
            delivery(2, "timeout"),
            DOWN,
            "1h; last error: timeout; probes while the target was down are not counted as attempts",
        ),
    ],
)
def test_an_expired_delivery_says_why_it_waited(waiting, messages, reason):
    reason = f"older than max_age of {reason}"
    assert expire(waiting, after(messages)[0], POLICY) == Failure(
        waiting, waiting.attempts, "TIMEOUT", reason, "MaximumEventAgeInSeconds"
    )


REFUSALS = [Inconclusive("404")] * 5
OWN_REFUSALS = [Inconclusive("404", is_own_event=True)] * 5


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (REFUSALS[:4], []),
        ([*REFUSALS[:4], Succeeded(), *REFUSALS[:4]], []),
        ([*REFUSALS[:4], Inconclusive()], []),
        (REFUSALS * 9, [BeganFailing(), AnnounceFailing()]),
        (OWN_REFUSALS * 2, [BeganFailing()]),
        ([*OWN_REFUSALS, REFUSALS[0]], [BeganFailing(), AnnounceFailing()]),
        ([*REFUSALS, Succeeded()], [BeganFailing(), AnnounceFailing(), Recovered(0, True)]),
    ],
)
def test_final_answers_in_a_row_are_announced_once(messages, expected):
    state, actions = after(messages)
    assert actions == expected
    assert permit(state, POLICY, 0) == Permit(16, 8)


def test_a_target_that_flaps_between_refusing_and_taking_is_announced_twice_an_hour():
    state, announced_min = HEALTHY, []
    for minute in range(61):
        state, actions = after([*REFUSALS, Succeeded()], state, now_ms=minute * 60_000)
        announced_min += [minute] * actions.count(AnnounceFailing())
    assert announced_min == [0, 30, 60]
