"""`status` with more targets in trouble than a screen holds."""

from eventd.core.troubles import troubles
from tests.support.daemon import event, eventually, routed_to


def test_problems_are_grouped_and_the_rest_counted(start, cli, use, webhook):
    webhook.answer = 503
    targets = {f"t{n}": webhook.target() for n in range(45)}
    daemon = use(start(routed_to(**targets), "--clock", "manual"))
    daemon.control.call("target/pause", name="t44")
    daemon.put(event())
    eventually(lambda: all(x["state"] != "ok" for x in daemon.status()["targets"].values()))
    lines = cli("status", "--problems").lines
    error = daemon.target("t0")["last_error"]
    assert f"t0, t1, t2 and 41 more: failing ({error}), 44 waiting" in lines
    assert "t44: paused, 1 waiting" in lines
    assert lines[-1] == "… and 5 more. Give a name or a glob, or --all, or --json."
    assert sum(line.startswith("t") for line in lines) == 2 + 40
    for whole in (cli("status", "--problems", "--all"), cli("status")):
        assert sum(line.startswith("t") for line in whole.lines) == 2 * 45
    assert len(cli("status", "--problems", "--json").json[0]["targets"]) == 45


def test_rare_causes_share_one_line():
    facts = {"state": "down", "backlog": 2, "dead": 1, "catch_up_rate": None}
    targets = {f"t{n}": facts | {"last_error": f"E{min(n, 14)}"} for n in range(21)}
    found = troubles({"storage": {"state": "ok"}, "targets": targets}, str, is_brief=True)
    lines = [f"{each.subject}: {each.words}" for each in found]
    assert len(lines) == 11
    assert lines[0] == "t14, t15, t16 and 4 more: down (E14), 14 waiting, 7 dead letters"
    assert lines[-1] == "t9, t10, t11 and 2 more: 5 other causes, 10 waiting, 5 dead letters"
