import pytest

from tests.endpoints.support import OPEN
from tests.support.daemon import event

pytestmark = pytest.mark.both_stores


def test_a_disabled_endpoint_keeps_the_newest_of_its_backlog(daemon, webhook, name):
    webhook.answer = 410
    daemon.add(name, webhook, max_backlog=10)
    ids = daemon.emit(name) + daemon.emit(name, 400)
    shown = daemon.endpoints.get(name)
    assert (shown["state"], shown["backlog"], shown["dropped"]) == ("disabled", 10, 391)
    assert daemon.fate(ids[0]) == ("dropped", "dropped as the oldest past max_backlog")

    webhook.answer = 200
    daemon.endpoints.resume(name)
    daemon.wait()
    assert sorted(each["id"] for each in webhook.delivered()) == sorted(ids[-10:])


def test_it_keeps_the_newest_of_its_dead_letters(daemon, webhook, name):
    webhook.answer = 404
    daemon.add(name, webhook, max_dead_letters=5, concurrency=1)
    ids = daemon.emit(name, 30)
    assert [each["id"] for each in daemon.dead_letters(target=name)] == ids[-5:]
    assert daemon.endpoints.get(name)["dropped"] == 25
    assert daemon.fate(ids[0])[1].endswith("(dropped as the oldest past max_dead_letters)")

    daemon.add(name, webhook, max_dead_letters=2)
    daemon.wait()
    assert [each["id"] for each in daemon.dead_letters(target=name)] == ids[-2:]


def test_dead_customers_with_large_events_get_nobody_refused(start, webhook):
    answers = {"gone": 410, "down": 503, "lost": 404, "well": 200}
    webhook.answer = lambda request: answers[request.path[1:5]]
    daemon = start('[daemon]\nmax_storage = "8MB"\n' + OPEN)
    names = [f"{kind}{n}" for kind in ("gone", "down", "lost") for n in range(3)] + ["well"]
    for name in names:
        daemon.add(name, webhook)
    rounds = []
    for _ in range(40):  # Two and a half times what the store holds.
        rounds.append(daemon.put(*[event({"text": "x" * 50_000}, name) for name in names]))
        daemon.wait()

    found = daemon.status()["targets"]
    assert (found["well"]["delivered"], found["well"]["dropped"]) == (40, 0)
    for name in names[:-1]:
        kept = found[name]["backlog"] + found[name]["dead"]
        assert (kept + found[name]["dropped"], kept > 0) == (40, True)
    assert {daemon.fate(each)[0] for each in rounds[-1][:-1]} <= {"pending", "retrying", "dead"}
    daemon.stop()  # Only then is the log sure to be whole.
    reasons = {line.get("reason") for line in daemon.log() if line.get("target") == "gone0"}
    assert "dropped as the oldest past the endpoint's share of max_storage" in reasons
