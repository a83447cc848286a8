import heapq

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventd.core.wheel import SLOT_BITS, Wheel

EPOCH_MS = 1_798_761_600_123
DAY_MS = 86_400_000


def run_down(wheel):
    """Sleep from one wake-up to the next, as the daemon does."""
    wakes = []
    while (now_ms := wheel.next_due_ms()) is not None:
        wakes.append((now_ms, wheel.advance(now_ms)))
    return wakes


@pytest.mark.parametrize("level", range(1, 6))
@pytest.mark.parametrize("lead_ms", [2, 3, 1 << SLOT_BITS])
def test_timers_either_side_of_a_level_edge_expire_on_their_millisecond(level, lead_ms):
    edge_ms = 1 << SLOT_BITS * level
    wheel = Wheel(edge_ms - lead_ms)
    deadlines = [edge_ms - 1, edge_ms, edge_ms + 1, 2 * edge_ms - 1, 2 * edge_ms]
    for due_ms in reversed(deadlines):
        wheel.set(due_ms, due_ms)
    for due_ms in deadlines:
        assert wheel.advance(due_ms - 1) == []
        assert wheel.advance(due_ms) == [due_ms]
    assert wheel.next_due_ms() is None


def test_a_deadline_centuries_ahead_takes_a_handful_of_wake_ups():
    due_ms = EPOCH_MS + 500 * 365 * DAY_MS + 7
    wheel = Wheel(EPOCH_MS)
    wheel.set("far", due_ms)
    wakes = run_down(wheel)
    assert wakes[-1] == (due_ms, ["far"])
    assert len(wakes) <= 5


def test_one_long_jump_gives_due_order_and_ties_in_the_order_set():
    wheel = Wheel(EPOCH_MS)
    for key, delay_ms in [("d", DAY_MS + 1), ("c", DAY_MS), ("b", DAY_MS), ("a", 5)]:
        wheel.set(key, EPOCH_MS + delay_ms)
    assert wheel.advance(EPOCH_MS + 2 * DAY_MS) == ["a", "c", "b", "d"]


def test_a_past_time_is_due_at_the_next_advance():
    wheel = Wheel(EPOCH_MS)
    wheel.set("now", EPOCH_MS)
    wheel.set("long ago", -5)
    assert run_down(wheel) == [(EPOCH_MS, ["long ago", "now"])]


def test_setting_a_key_again_replaces_its_timer():
    wheel = Wheel(0)
    wheel.set("retry", 10)
    wheel.set("retry", 5_000)
    assert (len(wheel), wheel.advance(4_999), wheel.advance(5_000)) == (1, [], ["retry"])


def test_a_cancelled_timer_leaves_no_wake_up_behind():
    wheel = Wheel(0)
    wheel.set("retry", DAY_MS)
    wheel.advance(DAY_MS - 1)
    assert "retry" in wheel
    wheel.cancel("retry")
    wheel.cancel("retry")
    assert "retry" not in wheel
    assert wheel.next_due_ms() is None


def test_time_cannot_go_backwards():
    with pytest.raises(AssertionError, match="from 10 to 9"):
        Wheel(10).advance(9)


SPANS_MS = st.builds(
    lambda bits, times, nudge: (times << bits) + nudge,
    st.sampled_from([0, 2, 4, 9, 10, 20, 30, 40]),
    st.integers(0, 3),
    st.integers(-3, 3),
)
STEPS = st.tuples(
    st.sampled_from(["set", "set", "set", "cancel", "advance", "wake"]), st.integers(0, 9), SPANS_MS
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from([0, 1023, EPOCH_MS]),
    st.sampled_from([2, SLOT_BITS]),
    st.lists(STEPS, min_size=15, max_size=60),
)
def test_the_wheel_agrees_with_a_heap(now_ms, slot_bits, steps):
    wheel, heap = Wheel(now_ms, slot_bits=slot_bits), []
    for order, (action, key, span_ms) in enumerate([*steps, ("advance", 0, 1 << 50)]):
        if action in ("set", "cancel"):
            heap = sorted(timer for timer in heap if timer[2] != key)
        if action == "set":
            wheel.set(key, now_ms + span_ms)
            heapq.heappush(heap, (now_ms + span_ms, order, key))
        elif action == "cancel":
            wheel.cancel(key)
        else:
            now_ms = wheel.next_due_ms() if action == "wake" and heap else now_ms + abs(span_ms)
            expected = []
            while heap and heap[0][0] <= now_ms:
                expected.append(heapq.heappop(heap)[2])
            assert wheel.advance(now_ms) == expected
            assert wheel.next_due_ms() != now_ms
        assert len(wheel) == len(heap)
        if heap:
            assert now_ms <= wheel.next_due_ms() <= max(now_ms, heap[0][0])
        else:
            assert wheel.next_due_ms() is None
