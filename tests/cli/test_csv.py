"""CSV as spreadsheets save it."""

import csv
import io
import json
from pathlib import Path

import pytest

from eventd.cli import records
from tests.support.daemon import Daemon, event, routed_to

FILE = {"type": "file"}
HEADER = [
    "name",
    "expression",
    "timezone",
    "enabled",
    "targets",
    "source",
    "detail-type",
    "detail",
    "max_late",
]
ROWS = [
    ["öffnen", "cron(0,30 8 * * ? *)", "Europe/Oslo", "TRUE", "a, b", "", "", "", "1h"],
    ["007", "rate(1 day)", "", "FALSE", "", "shop", 'A "T"; B', '{"n": 1.10,\n"s": "x,y"}', ""],
]
WANTED = [
    {"name": "007", "expression": "rate(1 day)", "timezone": "UTC", "state": "disabled"}
    | {"event": {"source": "shop", "detail-type": 'A "T"; B', "detail": {"n": 1.1, "s": "x,y"}}},
    {"name": "öffnen", "expression": "cron(0,30 8 * * ? *)", "timezone": "Europe/Oslo"}
    | {"state": "enabled", "targets": ["a", "b"], "max_late": "1h"},
]


def saved(*rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows or [HEADER, *ROWS])
    return text.getvalue()


FORMS = {
    "commas": saved(lineterminator="\n"),
    "BOM, semicolons and CRLF": "\ufeff" + saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "CR, and none at the end": saved(lineterminator="\r").rstrip(),
    "all quoted": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "sep line": "\ufeffsep=^\r\n" + saved(delimiter="^"),
    "titles and blank rows": saved(["Shifts, 2031", ""], [], HEADER, [""] * 9, *ROWS, [" ", ""]),
    "headings": saved([f" {x.title().replace('_', ' ')}\xa0" for x in HEADER], *ROWS),
    "empty columns": saved(*(["", *row, "", ""] for row in [HEADER, *ROWS])),
    "notes": saved([*HEADER, "# Who", "Comments"], *([*row, "me", "soon"] for row in ROWS)),
    "accents apart": saved().replace("ö", "o\u0308"),
    "German": saved(delimiter=";").replace("TRUE", "WAHR").replace("FALSE", "FALSCH"),
    "two files joined": "".join("\ufeff" + saved(HEADER, row) for row in ROWS),
    "joined, in another order": saved(HEADER, ROWS[0], HEADER[::-1], ROWS[1][::-1]),
    "a title in brackets": saved(["[Draft] Shifts"], HEADER, *ROWS),
}


@pytest.fixture(scope="module")
def shared():
    config = routed_to(a=FILE | {"path": "a"}, b=FILE | {"path": "b"})
    with Daemon(config, "--clock", "manual") as running:
        yield running


@pytest.fixture
def daemon(cli, shared, use):
    yield use(shared)
    list(shared.control.stream("schedule/delete-matching"))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read_bytes", [records.READ_BYTES, 1])
def test_every_form_gives_the_same_schedules(cli, daemon, monkeypatch, form, read_bytes):
    monkeypatch.setattr(records, "READ_BYTES", read_bytes)
    assert cli("schedule", "import", stdin=FORMS[form])[1:] == ("Saved 2 schedules.\n", "")
    listed = cli("schedule", "list", "--json")
    assert listed.json == [x | wanted for x, wanted in zip(listed.json, WANTED, strict=True)]
    assert '"n": 1.10' in listed.out


BAD_ROWS = {
    b"x,0 9 * * 1,a": "write cron(0 9 ? * MON *)",
    b"x,cron(0,30 8 * * ? *),a,,,,,b": "cell 9, 'b', has no heading",
    b'x,"rate(1 day),a': "a quoted cell does not end",
    b"x,rate(1 day),a,maybe": "enabled: write TRUE or FALSE, not 'maybe'",
    b"x,rate(1 day),a,,01/02/2031": "start: '01/02/2031' is not an RFC 3339 time",
    b"x,rate(1 day),a,,2031-01-02 09:00": "has no time zone",
    b'x,rate(1 day),a,,,"{},""bus"":1"': "is not valid JSON",
    b"x,rate(1 day),a,,,{},shop": "not both",
    b",rate(1 day),a": "name: is required",
    b"caf\xe9,rate(1 day),a": "CSV UTF-8",
}


@pytest.mark.parametrize("bad", BAD_ROWS)
def test_a_bad_row_is_named_and_costs_no_other(cli, daemon, bad):
    rows = [b"name,expression,targets,enabled,start,event,source", b"one,rate(1 day),a", b"", bad]
    rows += [b"two,rate(1 day),a", b'three,"rate(1 day)",a', bad, b"four,rate(1 day),a"]
    Path("s.csv").write_bytes(b"\r\n".join(rows))
    result = cli("schedule", "import", "s.csv", status=1)
    errors = result.err.splitlines()
    assert [x.partition(":")[0] for x in errors] == ["s.csv, row 4", "s.csv, row 7"]
    assert all(BAD_ROWS[bad] in x for x in errors)
    assert result.out == "Saved 4 schedules; 2 refused.\n"


def test_a_row_has_the_number_that_a_spreadsheet_shows(cli, daemon):
    text = "sep=,\n" + saved(HEADER, *ROWS, ["x", "daily"]).replace("1.10,\n", "1.10,\n\n")
    result = cli("schedule", "import", "--json", stdin=text, status=1)
    assert result.err.startswith("standard input, row 4 (line 7): expression: ")
    assert (result.json[0]["row"], result.json[0]["line"]) == (4, 7)


def test_an_open_quote_in_a_long_file_costs_one_row(cli, daemon):
    rows = [f"s{number};at(2090-01-01T00:00:00);a" for number in range(12_000)]
    text = "\n".join(["name;expression;target", 'x;"rate(1 day);a', *rows])
    result = cli("schedule", "import", stdin=text, status=1)
    assert result.out == "Saved 12,000 schedules; 1 refused.\n"


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("name,expression,Timezon", "unknown column 'Timezon'; write timezone, or put #"),
        ("name,expression,Target,targets", "two columns for targets"),
        ("name,cron,targets", "looks like CSV; it needs a header with the columns name and exp"),
    ],
)
def test_a_bad_header_is_one_error(cli, daemon, header, words):
    result = cli("schedule", "import", stdin=header + "\nx,rate(1 day),a" * 80, status=1)
    (error,) = result.err.splitlines()
    assert words in error


def test_json_after_a_bad_first_line_is_still_json(cli, daemon):
    line = json.dumps({"name": "a", "expression": "rate(1 day)", "targets": ["a"]})
    result = cli("schedule", "import", stdin=f"{line[9:]}\n{line}", status=1)
    assert "line 1: not valid JSON" in result.err
    assert result.out == "Saved 1 schedule; 1 refused.\n"


@pytest.mark.parametrize("command", ["put", "explain"])
@pytest.mark.parametrize("form", ["commas", "tabs", "sep line", "titles and blank rows"])
def test_events_in_csv_are_refused_once(cli, daemon, command, form):
    (error,) = cli(command, stdin=FORMS[form], status=1).err.splitlines()
    assert "line 1: " in error
    assert "this looks like CSV; give JSON" in error


def test_a_banner_with_a_comma_costs_no_event(cli, daemon):
    text = f"Starting, please wait\n{json.dumps(event(id='e'))}\n"
    assert cli("put", stdin=text, status=1).lines == ["e"]
