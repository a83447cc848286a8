"""An id names only its own event, even when another's starts with it."""

import pytest

from eventd.client.control import CommandFailed
from eventd.core.units import format_time
from tests.support.daemon import event

RULES = """
[rules.wanted]
pattern = '{"source": ["wanted"]}'
[rules.other]
pattern = '{"source": ["other"]}'
"""


def delay(daemon, event_id, source):
    daemon.put(event(source=source, id=event_id, deliver_at=format_time(daemon.now_ms() + 60_000)))


def test_explain_does_not_answer_for_a_delayed_event_with_a_longer_id(start_manual):
    daemon = start_manual(RULES)
    delay(daemon, "order 42", "other")
    with pytest.raises(CommandFailed, match="no event has the id 'order'"):
        daemon.control.call("explain", id="order")


def test_a_delayed_event_is_found_among_many_with_longer_ids(start_manual):
    daemon = start_manual(RULES)
    due = format_time(daemon.now_ms() + 60_000)
    # Some sort before any digit or letter, and some after.
    others = [f"order {mark}{n}" for mark in "!~" for n in range(1001)]
    daemon.put(*(event(source="other", id=other, deliver_at=due) for other in others))
    delay(daemon, "order", "wanted")
    missed = daemon.control.call("explain", id="order")["missed"]
    assert [each["rule"] for each in missed] == ["other"]
    assert daemon.trace("order")["event"]["source"] == "wanted"
