"""Input that is read ahead arrives whole, in order, and without waiting for more."""

import threading

import pytest

from eventd.cli.output import Failure
from eventd.cli.read_ahead import MAX_JOINED_BYTES, read_ahead
from eventd.cli.records import Record


def records(*numbers, text=b"{}"):
    return [Record("file", number, text) for number in numbers]


def numbers(batches):
    return ([record.line for record in batch] for batch in batches if batch)


def test_batches_are_joined_within_both_limits():
    large = records(5, text=bytes(MAX_JOINED_BYTES))
    batches = [records(1), records(2, 3), records(4), large, records(6)]
    assert list(numbers(read_ahead(iter(batches), 3))) == [[1, 2, 3], [4, 5], [6]]


def test_nothing_is_held_back_while_input_is_awaited():
    typed = threading.Event()

    def batches():
        yield records(1)
        yield []
        typed.wait()
        yield records(2)

    found = numbers(read_ahead(batches(), 10))
    assert next(found) == [1]
    typed.set()
    assert list(found) == [[2]]


def test_an_error_comes_after_the_records_before_it():
    def batches():
        yield records(1)
        raise Failure("unreadable")

    found = numbers(read_ahead(batches(), 10))
    assert next(found) == [1]
    with pytest.raises(Failure, match="unreadable"):
        next(found)
