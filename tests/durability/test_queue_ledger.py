"""The finer points of the queues' ledger, which no sabotaged daemon is sure to reach."""

import time

import pytest

from tests.durability.harness.queue_ledger import QueueLedger

QUEUE = "q.fifo"
DETAILS = [{"n": n, "queues": [QUEUE], "key": "group"} for n in (1, 2)]


def receive(ledger, *numbers):
    ledger.received(QUEUE, time.monotonic(), [(n, f"id {n}") for n in numbers])


@pytest.fixture
def ledger():
    """With two messages of one group, sent in one call."""
    ledger = QueueLedger(hidden_s=0)
    ledger.sending(DETAILS)
    for detail in DETAILS:
        ledger.acknowledged(detail)
    return ledger


@pytest.mark.parametrize(
    ("answers", "overtakes"),
    [([[1, 2]], False), ([[1], [1, 2]], False), ([[2, 1]], True), ([[1], [2]], True)],
)
def test_a_message_comes_only_behind_those_that_are_still_ahead_of_it(ledger, answers, overtakes):
    for numbers in answers:
        receive(ledger, *numbers)
    expected = {"out of group order": [(QUEUE, 2)]} if overtakes else {}
    assert ledger.breaches(is_drained=False) == expected


def test_a_delete_with_no_answer_may_or_may_not_have_happened(ledger):
    receive(ledger, 1)
    ledger.deleting(QUEUE, [1])
    receive(ledger, 2)
    assert ledger.breaches(is_drained=False) == {}
    receive(ledger, 1)  # So it had not.
    assert ledger.breaches(is_drained=False) == {"out of group order": [(QUEUE, 2)]}


def test_a_message_that_was_received_but_never_deleted_has_to_come_back(ledger):
    receive(ledger, 1, 2)
    ledger.deleting(QUEUE, [1])
    assert ledger.breaches() == {"messages lost": [(QUEUE, 2)]}
