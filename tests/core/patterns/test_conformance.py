"""Answers recorded from AWS and event-ruler."""

import orjson
import pytest

from eventd.core.patterns import PatternError, RuleSet, first_miss, matches, parse_pattern
from tests.support.shared import cases

FILES = {
    "patterns-aws.jsonl": {},
    "patterns-ruler.jsonl": {},
    "reports.jsonl": {"kind": "pattern"},
}
DEPARTURES = {"wildcard-complex-exc"}  # eventd has no limit on wildcard complexity.


def answers(source, event):
    try:
        pattern = parse_pattern(source)
    except PatternError:
        return {"invalid"}
    rules = RuleSet()
    rules.add("rule", source)
    return {
        matches(pattern, event),
        rules.match(event) == ["rule"],
        first_miss(pattern, event) is None,
    }


@pytest.mark.parametrize("file_name", FILES)
def test_every_matcher_gives_the_recorded_answer(file_name):
    wrong = []
    for case in cases(file_name, **FILES[file_name]):
        event = orjson.loads(case["event_text"]) if "event_text" in case else case["event"]
        if "pattern_text" in case:
            sources = [case["pattern_text"]]
        else:
            sources = [case["pattern"], orjson.dumps(case["pattern"])]
        for source in sources:
            got = answers(source, event)
            if got not in ([{True}, {False}] if case["name"] in DEPARTURES else [{case["result"]}]):
                wrong.append((case["name"], got))
    assert wrong == []
