"""`put`, and events as people save them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from eventd.cli import records
from eventd.core.units import parse_time_ms
from tests.support.daemon import EVENTD, Daemon, event, routed_to
from tests.support.processes import spawned

EVENTS = [event({"name": 'Zoë 日本 🙂 } ] "', "items": [{"n": n}]}, id=f"e{n}") for n in (1, 2)]
ENTRIES = [
    {"Source": "test", "DetailType": "Test", "Detail": json.dumps(e["detail"])} for e in EVENTS
]
ONE, TWO = (json.dumps(each, ensure_ascii=False) for each in EVENTS)
SAVED = {
    "lines": f"{ONE}\n{TWO}\n",
    "no last newline": f"{ONE}\n{TWO}",
    "BOM and CRLF": f"\ufeff{ONE}\r\n{TWO}\r\n",
    "CR": f"{ONE}\r{TWO}\r",
    "two files joined": f"\ufeff{ONE}\n\ufeff{TWO}\n",
    "blank lines and indents": f"\n  \n\t{ONE}  \n\n {TWO}\n\n",
    "escapes": "\n".join(map(json.dumps, EVENTS)),
    "array": json.dumps(EVENTS),
    "array of lines": f"[\n{ONE},\n{TWO}\n]",
    "pretty array": "\ufeff" + json.dumps(EVENTS, indent="\t").replace("\n", "\r\n"),
    "pretty events": "\n".join(json.dumps(each, indent=2) for each in EVENTS),
    "no indent": "\n".join(json.dumps(each, indent=0) for each in EVENTS),
    "wrapped by hand": f"{ONE}\n{TWO}".replace(', "detail"', ',\n"detail"'),
    "entries": json.dumps({"Entries": ENTRIES}),
    "pretty entries": json.dumps({"Entries": ENTRIES}, indent=4),
    "array of entries": json.dumps(ENTRIES, indent=1),
}


@pytest.fixture(scope="module")
def shared():
    config = "[buses.other]\n" + routed_to(out={"type": "file", "path": "out.jsonl"})
    with Daemon(config, "--clock", "manual") as running:
        yield running


@pytest.fixture
def daemon(shared, use):
    return use(shared)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("read_bytes", [records.READ_BYTES, 1])
def test_every_form_gives_the_same_events(cli, daemon, monkeypatch, form, read_bytes):
    monkeypatch.setattr(records, "READ_BYTES", read_bytes)
    ids = cli("put", stdin=SAVED[form]).lines
    daemon.wait()
    assert [(x["id"], x["detail"]) for x in daemon.written()[-2:]] == [
        (ids[n], EVENTS[n]["detail"]) for n in (0, 1)
    ]


@pytest.mark.parametrize("form", ["BOM and CRLF", "pretty array", "pretty entries"])
@pytest.mark.parametrize("live", [True, False])
def test_explain_reads_the_same_forms(cli, daemon, form, live):
    flags = [] if live else ["--config", daemon.config_path]
    answers = cli("explain", "--json", *flags, stdin=SAVED[form]).json
    payloads = [json.loads(answer["matched"][0]["payload"]) for answer in answers]
    assert [x["detail"] for x in payloads] == [x["detail"] for x in EVENTS]


@pytest.mark.parametrize("command", [["put"], ["explain"], ["schedule", "import"]])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_another_encoding_is_named_as_the_cause(cli, daemon, command, encoding):
    Path("in.jsonl").write_bytes(json.dumps(event({"a": "é"}), ensure_ascii=False).encode(encoding))
    error = cli(*command, "in.jsonl", status=1).err
    assert "in.jsonl" in error
    assert "UTF-8" in error


@pytest.mark.parametrize("layout", ["%s", "[%s]", '{"Entries": [\n%s\n]}'])
def test_numbers_keep_their_spelling(cli, daemon, layout):
    detail = '{"a":1.10,"b":123456789012345678901234567890,"c":1E+3,"d":-0}'
    text = layout % f'{{"source":"test","detail-type":"T","detail":{detail}}}'
    ids = cli("put", "--bus", "default", stdin=text).lines
    ids += cli("put", "--source", "test", "--detail-type", "T", "--detail", detail).lines
    for event_id in ids:
        assert f'"detail":{detail}' in cli("trace", "--json", event_id).out
        assert '"a": 1.10' in cli("trace", event_id).out


@pytest.mark.parametrize(
    "bad",
    [
        *("not json", "{", "[", "[1,", "]", "42", '{"source": "a", "detail', '{"source": "a",'),
        *('{"detail":', '{"resources": [', '{"source": "a"}', '{"a": NaN}', ONE + ",", ONE + ONE),
        "[" * 5000 + "]" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named_and_costs_no_other(cli, daemon, bad):
    Path("in.jsonl").write_text(f"{ONE}\n\n{bad}\n{TWO}\n{bad}\n{ONE}\n")
    result = cli("put", "--json", "in.jsonl", status=1)
    assert [x.get("id") or x["line"] for x in result.json] == ["e1", 3, "e2", 5, "e1"]
    assert result.err.startswith("in.jsonl, line 3: ")
    assert result.err.endswith("3 events accepted, 2 refused\n")


def test_a_cut_off_first_line_costs_no_other(cli, daemon):
    assert cli("put", stdin=f'{{"source": "a", "detail":\n{ONE}', status=1).lines == ["e1"]


def test_a_refusal_in_an_array_has_its_line_and_a_broken_array_publishes_nothing(cli, daemon):
    result = cli("put", stdin=f'[\n  {ONE},\n  {ONE},\n  {{"source": "a"}}\n]', status=1)
    assert "standard input, line 4: InvalidEvent: detail-type is missing" in result.err
    result = cli("put", stdin=f'[\n  {ONE},\n  {{"n": NaN}}\n]', status=1)
    assert result.out == ""
    assert "line 3: MalformedJson" in result.err
    assert "near 'NaN}'; all of lines 1 to 4 is left out" in result.err


@pytest.mark.parametrize("text", ['{"a": "' + "x" * 200, "[\n" + "1,\n" * 100])
def test_a_value_past_the_limit_stops_the_file_after_earlier_answers(
    cli, daemon, monkeypatch, text
):
    monkeypatch.setattr(records, "MAX_VALUE_BYTES", 150)
    monkeypatch.setattr(records, "READ_BYTES", 10)
    result = cli("put", stdin=f"{ONE}\n{text}", status=1)
    assert (result.lines, "larger than the limit" in result.err) == (["e1"], True)


def test_a_missing_file_is_found_before_anything_is_published(cli, daemon):
    Path("good.json").write_text(ONE)
    result = cli("put", "good.json", "gone.json", status=1)
    assert result[1:] == ("", "eventd: gone.json: No such file or directory\n")


def test_flags_are_text_and_cannot_add_keys(cli, daemon):
    source = 'a", "bus": "other'
    (event_id,) = cli("put", "--source", source, "--detail-type", "T").lines
    traced = daemon.trace(event_id)
    assert (traced["event"]["source"], traced["bus"]) == (source, "default")
    cli("put", "--source", "a", "--detail-type", "T", "--detail", '{}, "bus": "other"', status=2)
    assert "UTF-8" in cli("put", "--source", "\udcff", "--detail-type", "T", status=1).err


def test_the_bus_flag_beats_the_events_own(cli, daemon):
    text = json.dumps([ENTRIES[0] | {"EventBusName": "default"}, event(bus="default")])
    ids = cli("put", "--bus", "other", stdin=text).lines
    assert [daemon.trace(each)["bus"] for each in ids] == ["other", "other"]


def test_a_dedup_key_makes_a_rerun_harmless_and_drops_no_event_of_the_first(cli, daemon):
    good = json.dumps(event())
    first = cli("put", "--dedup-key", "k", "--json", stdin=f"{good}\noops\n{good}", status=1).json
    again = cli("put", "--dedup-key", "k", "--json", stdin=f"{good}\n{good}\n{good}").json
    assert ["duplicate" in x for x in first + again] == [False] * 3 + [True, False, True]
    assert (again[0]["id"], again[2]["id"]) == (first[0]["id"], first[2]["id"])


def test_a_delay_counts_from_the_daemons_clock(cli, daemon):
    cli("clock", "advance", "30d")
    (event_id,) = cli("put", "--in", "10m", "--source", "test", "--detail-type", "T").lines
    assert parse_time_ms(daemon.trace(event_id)["deliver_at"]) == daemon.now_ms() + 600_000
    assert "Held until" in cli("trace", event_id).out
    cli("clock", "advance", "10m")
    assert daemon.written()[-1]["id"] == event_id


@pytest.mark.parametrize(
    "time", ["2091-01-05T09:05:00Z", "2091-01-05 18:05+09:00", "2091-01-05t09:05:00.000z"]
)
def test_spellings_of_one_time_agree(cli, daemon, time):
    (event_id,) = cli("put", "--at", time, stdin=json.dumps(event())).lines
    assert daemon.trace(event_id)["deliver_at"] == "2091-01-05T09:05:00.000Z"


@pytest.mark.parametrize(
    ("time", "words"), [("2091-01-05T09:05", "no time zone"), ("01/05/2091", "write it as 2027")]
)
def test_an_ambiguous_time_is_refused(cli, daemon, time, words):
    assert words in cli("put", "--at", time, stdin=ONE, status=2).err


def test_many_events_are_answered_in_order(cli, use, start):
    use(start())
    ids = [str(number) for number in range(30_000)]
    assert cli("put", stdin="\n".join(json.dumps(event(id=x)) for x in ids)).lines == ids


def test_an_open_pipe_is_answered_as_it_goes_and_outlives_a_restart(start):
    daemon = start()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    command = [*EVENTD, "put", "--socket", daemon.socket]
    with spawned(command, text=True, bufsize=1, env=environment, **pipes) as put:
        for number in "12":
            print(json.dumps(event(id=number), indent=2), file=put.stdin)
            assert put.stdout.readline() == f"{number}\n"
            daemon.crash_and_restart() if number == "1" else daemon.stop()
        _, error = put.communicate(ONE)
    assert (put.returncode, "not running" in error) == (1, True)
    assert error.endswith("2 events accepted before standard input, line 13\n")
