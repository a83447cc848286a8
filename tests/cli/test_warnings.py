"""Configurations that are legal but misleading, or wrong in a way that cannot be seen."""

import json
import os
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest
import tzdata

from tests.support.daemon import EVENTD, event, eventually

TARGET = '[targets.out]\ntype = "file"\npath = "out.jsonl"\n'
RULE = """[rules.r]\npattern = '{"source": ["test"]}'\ntargets = ["out"]\n"""


def test_a_repeated_key_is_named_by_check_explain_and_the_log(cli, start, use):
    repeated = RULE.replace('"source"', '"detail.a": [1], "detail": {"a": [2]}, "source"')
    daemon = use(start(TARGET + repeated + RULE.replace("rules.r", "rules.plain")))
    words = "detail.a is given more than once, and only the last counts"
    assert f"warning: rules.r.pattern: {words}" in cli("check", daemon.config_path).err
    line = json.dumps(event({"a": 2}))
    for flags in ([], ["--config", daemon.config_path]):
        assert words in cli("explain", *flags, stdin=line).out
        (answer,) = cli("explain", "--json", *flags, stdin=line).json
        assert [x["rule"] for x in answer["warnings"]] == ["r"]
        assert words not in cli("explain", "--rule", "plain", *flags, stdin=line).out
    eventually(lambda: words in daemon.log_path.read_text())


@pytest.mark.parametrize(
    ("path", "template", "fails"),
    [
        ("$.detail.alerts[*].name", '{"text": "<n>"}', True),
        ("$.detail.alerts[0].*", '["see <n>"]', True),
        ("$.detail", '{"text": "<n>"}', True),
        ("$.source", '{"text": "<n> <aws.events.event.json>"}', True),
        ("$.detail.alerts[*].name", '{"text": <n>}', False),
        ("$.detail.alerts[*].name", '"<n> fired"', False),
        ("$.detail.alerts[0].name", '{"text": "<n>"}', False),
    ],
)
def test_check_warns_of_a_template_that_cannot_be_filled(cli, path, template, fails):
    entry = f"{{ name = 'out', input_paths.n = '{path}', input_template = '{template}' }}"
    schedule = f"[schedules.s]\nexpression = 'rate(1 day)'\ntargets = [{entry}]"
    Path("c.toml").write_text(TARGET + RULE.replace('"out"', entry) + schedule)
    warnings = cli("check", "--json", "c.toml").json[0]["warnings"]
    places = ["rules.r.targets[0]", "schedules.s: targets[0]"] if fails else []
    assert [x.partition(": input_template: <")[0] for x in warnings] == places
    line = json.dumps(event({"alerts": [{"name": "disk"}]}))
    assert ("dead-lettered" in cli("explain", "--config", "c.toml", stdin=line).out) == fails


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\n", "\r", "line 1 ends in a bare CR"),
        ('"file"\n', '"file" # why\r', "line 2 ends in a bare CR"),
        ("type =", "type\xa0=", "line 2, column 5); the invisible character U+00A0 (no-break sp"),
        ("[rules", "\ufeff[rules", "U+FEFF"),
        ("path", "pa\u200bth", "U+200B (zero width space)"),
        ('["out"]', '["out",\u3000]', "U+3000"),
        ('"file"', "\u201cfile\u201d", "\u201c is a curly quote"),
        ('"file"', '"file\u2060"', 'or "queue"; it holds the invisible character U+2060'),
        ("pattern", '"pattern\xad"', "the key holds the invisible character U+00AD"),
        ("rules.r", 'rules."r\u200e"', "U+200E"),
        ('["out"]', '["out\xa0"]', "U+00A0"),
        (': ["test"]', ':\xa0["test"]', "U+00A0"),
        ('"source"', "\u201csource\u201d", "curly quote"),
        ('["out"]', """[{ name = "out", input = '[1,\u202f2]' }]""", "U+202F"),
    ],
)
def test_an_invisible_cause_is_named(cli, old, new, words):
    Path("c.toml").write_bytes((TARGET + RULE).replace(old, new).encode())
    error = cli("check", "c.toml", status=1).err
    assert words in error
    assert error.count("U+") <= 1


@pytest.mark.parametrize("fault", ["type = file", 'type = "fiel"'])
def test_an_invisible_character_elsewhere_is_not_blamed(cli, fault):
    text = "# a\xa0b\n" + TARGET.replace('type = "file"', fault).replace("out.j", "o\xa0.j")
    Path("c.toml").write_bytes(text.replace("\n", "\r\n").encode())
    error = cli("check", "c.toml", status=1).err
    assert "invisible" not in error
    assert "CR" not in error


def test_next_reads_what_aws_takes_and_warns_of_a_guess(cli):
    after = ["--after", "2031-01-03T17:45:00Z", "-n", "2"]
    commas = cli("schedule", "next", "cron(0/10, 7-17, ?, *, MON-FRI, *)", *after)
    assert commas[1:] == ("2031-01-03T17:50:00Z\n2031-01-06T07:00:00Z\n", "")
    hourly = cli("schedule", "next", "cron(15 ? * * * *)", *after)
    assert hourly.lines == ["2031-01-03T18:15:00Z", "2031-01-03T19:15:00Z"]
    assert "warning: ? in the hour field is read as every hour" in hourly.err


@pytest.mark.parametrize(
    ("file", "text", "zone", "hour", "version"),
    [
        ("tzdata.zi", "# version 2020a\n", "Tokyo", "00", tzdata.IANA_VERSION),
        ("tzdata.zi", "# version unknown\n", "Tokyo", "00", tzdata.IANA_VERSION),
        ("tzdata.zi", "# version 2999b\n", "Tokyo", "09", "2999b"),
        ("+VERSION", "2999b\n", "Tokyo", "09", "2999b"),
        ("+VERSION", "2999b\n", "Seoul", "00", "2999b"),
    ],
)
def test_the_newer_time_zone_rules_are_used(tmp_path, file, text, zone, hour, version):
    """On this host Tokyo keeps UTC, and Seoul has no file."""
    (tmp_path / "Asia").mkdir()
    shutil.copy(files("tzdata.zoneinfo") / "UTC", tmp_path / "Asia/Tokyo")
    (tmp_path / file).write_text(text)
    done = subprocess.run(
        [*EVENTD, "schedule", "next", "at(2091-01-15T09:00:00)", "--timezone", f"Asia/{zone}"],
        env=os.environ | {"PYTHONTZPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == f"2091-01-15T{hour}:00:00Z\n"
    assert f"time zone rules {version} from " in done.stderr
