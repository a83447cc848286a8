"""`schedule` against a running daemon."""

import json
from pathlib import Path

import pytest

from eventd.cli import schedule_save
from tests.support.daemon import Daemon, event, routed_to

CONFIG = routed_to(out={"type": "file", "path": "out.jsonl"}) + (
    '[schedules.own]\nexpression = "at(2099-01-01T00:00:00)"\ntargets = ["out"]\n'
)


@pytest.fixture(scope="module")
def shared():
    with Daemon(CONFIG, "--clock", "manual") as running:
        yield running


@pytest.fixture
def daemon(cli, shared, use):
    yield use(shared)
    list(shared.control.stream("schedule/delete-matching"))


def line(name, expression="at(2090-01-01T00:00:00)", **keys):
    table = {"name": name, "expression": expression, "event": event()} | keys
    return json.dumps(table, ensure_ascii=False)


def test_a_schedule_is_added_shown_run_fired_and_deleted(cli, daemon):
    flags = ["--source", "test", "--detail-type", "T", "--detail", '{"price": 1.10}']
    added = cli("schedule", "add", "close", "cron(0 3 * * ? *)", "--timezone", "Asia/Tokyo", *flags)
    assert added.out.endswith("T18:00:00Z.\n")
    assert '"price": 1.10' in cli("schedule", "show", "close").out
    (event_id,) = cli("schedule", "run", "close").lines
    cli("clock", "advance", "2d")
    by_hand, *fired = daemon.written()
    assert (by_hand["id"], [x["time"][11:] for x in fired]) == (event_id, ["18:00:00Z"] * 2)
    assert cli("schedule", "delete", "close").out == "Deleted 1 schedule.\n"
    assert "no schedule 'close'" in cli("schedule", "show", "close", status=1).err


def test_every_flag_of_add_reaches_the_schedule(cli, daemon):
    flags = "--target out --group g --start 2090-01-01T00:00Z --end 2091-01-01T00:00Z --window 5m"
    flags += " --missed skip --max-late 1h --disabled --delete-after-completion --json"
    (saved,) = cli("schedule", "add", "a", "rate(1 day)", *flags.split()).json
    wanted = {"targets": ["out"], "group": "g", "window": "5m", "missed": "skip", "max_late": "1h"}
    wanted |= {"start": "2090-01-01T00:00:00.000Z", "end": "2091-01-01T00:00:00.000Z"}
    assert saved == saved | wanted | {"state": "disabled", "delete_after_completion": True}
    refused = cli("schedule", "add", "a", "rate(1 day)", "--target", "uot", status=1)
    assert "there is no target 'uot'" in refused.err


def test_import_names_bad_lines_and_saves_the_rest(cli, daemon, monkeypatch):
    monkeypatch.setattr(schedule_save, "REQUEST_BYTES", 20_000)
    lines = [line(f"s{number}") for number in range(1, 1001)]
    lines[2], lines[499] = '{"name": "cut', line("bad", "0 9 * * 1")
    lines[998:] = [line("never", "cron(0 0 30 2 ? *)"), "[1,"]
    Path("s.jsonl").write_text("\n".join(lines))
    result = cli("schedule", "import", "s.jsonl", status=1)
    assert [note.split(": ")[:2] for note in result.err.splitlines()] == [
        ["s.jsonl, line 3", "not valid JSON"],
        ["s.jsonl, line 500", "expression"],
        ["s.jsonl, line 999", "warning"],
        ["s.jsonl, line 1000", "not valid JSON"],
    ]
    assert result.out == "Saved 997 schedules; 3 refused.\n"
    assert cli("schedule", "list", "--prefix", "s", "--count").out == "996\n"
    assert len(cli("schedule", "list").lines) == 1 + 997 + 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n" + line("名前", "rate(1 day)", start="2090-01-05T09:05:00Z") + "\r\n\r\n",
        json.dumps(
            json.loads(line("名前", "rate(1 day)", start="2090-01-05 18:05+09:00")), indent=2
        ),
        "[" + line("名前", "rate(1 day)", start="20900105T090500Z") + "]",
    ],
    ids=["BOM and CRLF", "pretty", "array"],
)
def test_import_reads_files_as_people_save_them(cli, daemon, text):
    assert cli("schedule", "import", "--json", stdin=text).json == [{"saved": 1, "refused": 0}]
    assert cli("schedule", "show", "名前", "--json").json[0]["next"] == "2090-01-05T09:05:00Z"


def test_an_ambiguous_date_is_refused_with_the_fix(cli, daemon):
    error = cli("schedule", "import", stdin=line("a", start="01/05/2090"), status=1).err
    assert "line 1: start: '01/05/2090' is not an RFC 3339 time; write it as" in error


def test_listing_and_deleting_by_group_prefix_and_due_time(cli, daemon):
    soon = "cron(30 * * * ? *)"
    lines = [line("a1", soon, group="g"), line("a2", group="g"), line("b", group="g"), line("a3")]
    cli("schedule", "import", stdin="\n".join(lines))

    def names(*filters):
        return [x["name"] for x in cli("schedule", "list", "--json", *filters).json]

    assert names("--group", "g") == ["a1", "a2", "b"]
    assert names("--prefix", "a") == ["a3", "a1", "a2"]
    assert names("--due-before", "2h") == ["a1"]
    assert (
        cli("schedule", "delete", "--group", "g", "--dry-run").out == "Would delete 3 schedules.\n"
    )
    assert (
        cli("schedule", "delete", "--group", "g", "--prefix", "a").out == "Deleted 2 schedules.\n"
    )
    assert "Kept 1 schedule" in cli("schedule", "delete", "--group", "default").err
    assert "configuration file" in cli("schedule", "delete", "own", status=1).err
    assert names() == ["own", "b"]
