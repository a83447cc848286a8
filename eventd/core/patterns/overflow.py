"""Takes over the entries of one match that their quick tests had no room for."""

from typing import Any

from eventd.core.patterns.effort import Work, room_of
from eventd.core.patterns.entries import Entry
from eventd.core.patterns.survey import Survey


class Overflow:
    def __init__(self, event: dict[str, Any], found: list[Entry]) -> None:
        self._survey = Survey(event)
        self._found = found
        self._known: set[Entry] = set()  # The start of `found`, which has no repeats.

    def test(self, entry: Entry) -> Work[bool]:
        """What `entry.test` would have done."""
        found, known = self._found, self._known
        yield room_of(found) + entry.compile_work()  # The most that the quick test can have spent.
        if entry is not entry.node.probe:
            return (yield from self._survey.any_holds(entry.clauses))
        found += yield from entry.node.look_up(self._survey)
        # The probe may have added some before it gave up. Repeats lie past the entry being tried.
        fresh = [each for each in dict.fromkeys(found[len(known) :]) if each not in known]
        found[len(known) :] = fresh
        known.update(fresh)
        yield len(fresh)
        return False
