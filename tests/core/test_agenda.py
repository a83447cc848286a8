import random

import pytest

from eventd.core.agenda import Agenda


class Schedules:
    """Stored due times by id, and an agenda that is fed from them as the tick actor feeds it."""

    def __init__(self, due_ms, capacity):
        self.due_ms = dict(due_ms)
        self.agenda = Agenda(0, 0, capacity)

    def load(self):
        while asked := self.agenda.room_to_load:
            stored = sorted((ms, number) for number, ms in self.due_ms.items())
            self.agenda.load([due for due in stored if due > self.agenda.horizon][:asked], asked)

    def edit(self, number, due_ms):
        if due_ms is None:
            self.due_ms.pop(number, None)
        else:
            self.due_ms[number] = due_ms
        self.agenda.update([(number, due_ms)])

    def fire(self, now_ms):
        fired = []
        while True:
            self.load()
            self.agenda.advance(now_ms)
            if not (due := self.agenda.first_due(7)):
                return fired
            self.agenda.take(due)
            fired += due
            for number in due:
                self.edit(number, None)


def test_only_the_earliest_are_held_and_the_rest_cascade_in():
    schedules = Schedules({1: 10, 2: 20, 3: 30, 4: 40}, capacity=2)
    schedules.load()
    assert (schedules.agenda.schedules_held, schedules.agenda.horizon) == (2, (20, 2))
    assert schedules.fire(9) == []
    assert schedules.fire(10) == [1]
    assert (schedules.agenda.schedules_held, schedules.agenda.horizon) == (2, (30, 3))
    assert schedules.fire(40) == [2, 3, 4]


def test_a_day_ahead_costs_three_touches_if_time_jumps_and_four_if_it_runs():
    due_ms = 86_400_123
    jumping, running = Agenda(0, 0), Agenda(0, 0)
    for agenda in (jumping, running):
        agenda.load([(due_ms - 5_000, 1), (due_ms, 2)], asked=10)
    for agenda, next_ms in ((jumping, jumping.earliest_ms), (running, running.next_advance_ms)):
        while (now_ms := next_ms()) is not None:
            agenda.advance(now_ms)
        assert agenda.first_due(10) == [1, 2]
    # The jump to the first is also what takes it out of the slot that they share.
    assert (jumping.schedule_touches, running.schedule_touches) == (2 + 3, 4 + 4)


def test_more_than_fit_can_be_due_in_the_same_millisecond():
    schedules = Schedules(dict.fromkeys(range(1, 101), 5), capacity=10)
    assert sorted(schedules.fire(5)) == list(range(1, 101))


def test_a_flood_of_early_schedules_pulls_the_horizon_in():
    schedules = Schedules({}, capacity=10)
    schedules.load()
    for number in range(1, 1001):
        schedules.edit(number, 2000 - number)
        assert schedules.agenda.schedules_held <= 20
    assert schedules.fire(2000) == list(range(1000, 0, -1))


def test_an_edit_made_while_a_schedule_was_firing_stands():
    schedules = Schedules({1: 10}, capacity=10)
    schedules.load()
    schedules.agenda.advance(10)
    schedules.agenda.take([1])
    schedules.edit(1, 500)
    schedules.agenda.put_back([(1, 10)])
    assert (schedules.fire(499), schedules.fire(500)) == ([], [1])


@pytest.mark.parametrize("step_ms", [-3000, 3000])
def test_a_step_of_utc_moves_timers_and_schedules_with_it(step_ms):
    agenda = Agenda(0, 1_000_000)
    agenda.load([(1_005_000, 1)], asked=10)
    agenda.set_timer("retry", 1_005_000)
    agenda.shift(step_ms)
    assert agenda.earliest_ms() == 1_005_000
    assert (agenda.advance(4_999 - step_ms), agenda.first_due(1)) == ([], [])
    assert (agenda.advance(5_000 - step_ms), agenda.first_due(1)) == (["retry"], [1])


@pytest.mark.parametrize("seed", range(20))
def test_under_random_edits_exactly_the_due_schedules_fire(seed):
    chance, now_ms = random.Random(seed), 0
    schedules = Schedules({n: chance.randrange(10_000) for n in range(1, 100)}, capacity=10)
    for _ in range(200):
        for _ in range(chance.choice([1, 1, 30])):
            soon_ms = now_ms + chance.randrange(chance.choice([5, 300, 100_000]))
            schedules.edit(chance.randrange(1, 200), chance.choice([None, soon_ms, soon_ms]))
        if chance.random() < 0.05:
            schedules.agenda.forget_schedules()
        now_ms += chance.randrange(chance.choice([3, 500]))
        due = sorted(number for number, ms in schedules.due_ms.items() if ms <= now_ms)
        assert sorted(schedules.fire(now_ms)) == due
