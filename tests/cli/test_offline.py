"""Commands that need no daemon, and the example configuration."""

import json
import re
from pathlib import Path

import pytest

from eventd.cli import init
from tests.support.daemon import event

EXAMPLES = Path(__file__).parents[2] / "config"
CONFIG = """
[buses.orders]
[targets.audit]
type = "file"
path = "audit.jsonl"
[targets.forward]
type = "bus"
bus = "orders"
[targets.spare]
type = "http"
url = { env = "A_SECRET_THAT_IS_NOT_SET" }
[rules.big]
pattern = '{"detail": {"total": [{"numeric": [">", 100]}]}}'
targets = [{ name = "audit", input_path = "$.detail" }, "forward"]
[rules."größe"]
pattern.detail.name = ["日本"]
[schedules.nightly]
expression = "cron(0 3 * * ? *)"
start = 2031-01-05T09:05:00Z
targets = ["audit"]
"""


@pytest.fixture
def config(cli):
    Path("eventd.toml").write_text(CONFIG)
    return "eventd.toml"


def test_check_warns_of_loose_ends_and_names_a_missing_secret(cli, config):
    result = cli("check", "--skip-secrets", config)
    assert result.out == "eventd.toml is valid: 2 rules, 3 targets, 1 schedule\n"
    assert result.err == "warning: rules.größe has no target\nwarning: targets.spare has no rule\n"
    assert "targets.spare.url: the environment variable" in cli("check", config, status=1).err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("\n", "  \n\n\t"),
        CONFIG.replace("2031-01-05T09:05:00Z", '"2031-01-05 18:05:00+09:00"'),
    ],
    ids=["BOM and CRLF", "spacing", "another spelling of a time"],
)
def test_a_configuration_reads_the_same_however_it_was_saved(cli, config, text):
    Path("saved.toml").write_bytes(text.encode())
    assert cli("graph", "--config", "saved.toml") == cli("graph", "--config", config)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CONFIG.encode("utf-16"), "save the file as UTF-8"),
        (
            CONFIG.replace("00Z", "00").encode(),
            "schedules.nightly.start: '2031-01-05T09:05:00' has",
        ),
        (b"[rules.a\n", "line 1"),
    ],
    ids=["UTF-16", "no zone", "syntax"],
)
def test_a_configuration_that_cannot_be_read_has_its_cause_named(cli, data, words):
    Path("saved.toml").write_bytes(data)
    assert words in cli("check", "--skip-secrets", "saved.toml", status=1).err


def test_explain_gives_payloads_and_the_field_that_missed(cli, config):
    events = [event({"total": 250, "name": "日本"}), event({"total": "42"}), event(bus="gone")]
    text = "\n".join(json.dumps(each, ensure_ascii=False) for each in events)
    result = cli("explain", "--config", config, "--json", stdin=text, status=1)
    hit, miss = result.json
    assert [(x["rule"], x["target"]) for x in hit["matched"]] == [
        ("big", "audit"),
        ("big", "forward"),
        ("größe", None),
    ]
    assert hit["matched"][0]["payload"] == '{"total":250,"name":"日本"}'
    assert [x["path"] for x in miss["missed"]] == ["detail.total", "detail.name"]
    assert result.err == "standard input, line 3: there is no bus 'gone'\n"
    words = cli("explain", "--config", config, "--rule", "big", stdin=json.dumps(events[1])).lines
    assert [line.strip() for line in words[1:]] == [
        "missed  big",
        'detail.total is the string "42"; the rule wants a number',
        "No rule matches.",
    ]


@pytest.mark.parametrize(
    ("language", "node", "edge"),
    [
        ("dot", r'(\w+) \[label="([^"\\]+)', r"(\w+) -> (\w+);"),
        ("mermaid", r'(\w+)\W+"([^"<]+)', r"(\w+) --> (\w+)"),
    ],
)
def test_graph_draws_every_route(cli, config, language, node, edge):
    text = cli("graph", "--config", config, "--format", language).out
    names = dict(re.findall(f"(?m)^  {node}", text))
    assert {f"{names[start]}>{names[end]}" for start, end in re.findall(edge, text)} == {
        *("default>big", "default>größe", "big>audit", "big>forward"),
        *("forward>orders", "nightly>audit"),
    }
    assert "spare" in names.values()


@pytest.mark.parametrize(
    ("expression", "times"),
    [
        ("cron(5 18 L * ? *)", ["2027-01-31T09:05:00Z", "2027-02-28T09:05:00Z"]),
        ("rate(90 minutes)", ["2027-01-01T01:30:00Z", "2027-01-01T03:00:00Z"]),
        ("at(2027-06-01T09:00:00)", ["2027-06-01T00:00:00Z"]),
        ("at(2020-06-01T09:00:00)", []),
        ("cron(0 0 30 2 ? *)", []),
    ],
)
def test_schedule_next(cli, expression, times):
    flags = ["--timezone", "Asia/Tokyo", "--after", "2027-01-01T00:00:00Z", "-n", 2]
    result = cli("schedule", "next", expression, *flags)
    assert (result.lines, "never fires" in result.err) == (times, not times)


def test_a_unix_cron_gets_its_aws_spelling(cli):
    assert "write cron(0 9 ? * MON *)" in cli("schedule", "next", "0 9 * * 1", status=1).err


def test_the_example_rule_matches_the_example_event(cli):
    files = [EXAMPLES / "eventd.toml", EXAMPLES / "ec2-terminated.json"]
    (answer,) = cli("explain", "--json", "--config", *files).json
    assert [(x["rule"], x["target"]) for x in answer["matched"]] == [("terminated", "audit")]


def test_the_commented_examples_work_once_uncommented(cli):
    preamble, mark, examples = (EXAMPLES / "eventd.toml").read_text().partition("\n## ")
    text = preamble.replace("../.run/", "") + mark + re.sub(r"(?m)^#( |$)", "", examples)
    Path("all.toml").write_text(text)
    (answer,) = cli("check", "--json", "all.toml").json
    assert answer == {"rules": 4, "targets": 3, "schedules": 1, "sources": 1, "warnings": []}


def test_init_overwrites_nothing_unasked(cli):
    Path("eventd.toml").write_text("# mine")
    assert "Kept eventd.toml" in cli("init").out
    assert "--force" in cli("init", status=1).err
    assert (Path("eventd.toml").read_text(), Path("eventd.socket").exists()) == ("# mine", True)
    cli("init", "--force")
    assert 'path = "audit.jsonl"' in Path("eventd.toml").read_text()
    assert cli("check", "eventd.toml").err == ""


def test_init_for_the_system_writes_where_the_sandbox_allows(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(init, "SYSTEM_ROOT", tmp_path)
    monkeypatch.setattr("sys.prefix", "/home/someone/venv")
    result = cli("init", "eventd")
    assert 'path = "/var/log/eventd/audit.jsonl"' in Path("eventd/eventd.toml").read_text()
    assert "LogsDirectory=eventd" in Path("eventd/eventd.service").read_text()
    assert f"systemctl enable --now {tmp_path}/eventd/eventd.service" in result.out
    assert "sandbox hides /home/someone/venv" in result.err
