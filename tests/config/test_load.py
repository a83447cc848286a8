import pytest

from eventd.config.load import load_config
from eventd.config.values import ConfigError

GOOD = """
[daemon]
history = "1h30m"
max_storage = "2GiB"

[buses.orders]

[targets.export]
type = "http"
url = "http://127.0.0.1:9000/export"
timeout = "50ms"
headers.Authorization = { file = "token", prefix = "Bearer " }

[targets."監査"]
type = "file"
path = "audit.jsonl"

[targets.page]
type = "exec"
command = ["./page.sh", "--urgent"]

[rules.terminated]
pattern = '''
{"source": ["aws.ec2"],
 "detail": {"state": ["terminated"]}}'''
targets = ["監査", { name = "export", input_path = "$.detail" }]

[rules.idle]
bus = "orders"
pattern = { detail = { total = [{ numeric = [">", 100] }] } }

[schedules.nightly]
expression = "cron(0 3 * * ? *)"
timezone = "Asia/Tokyo"
start = 2027-01-01T00:00:00Z
bus = "orders"
event = { source = "billing", detail-type = "Close Day", detail = {} }
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")

    def load_text(text, encoding="utf-8", **options):
        (tmp_path / "eventd.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "eventd.toml", **options)

    return load_text


def test_a_file_is_read_with_its_units_paths_and_secrets(load, tmp_path):
    config = load(GOOD)
    export = config.targets["export"]
    assert (config.daemon.history_ms, config.daemon.max_storage_bytes) == (5_400_000, 2**31)
    assert (export.timeout_ms, export.max_retries, export.max_age_ms) == (50, 185, 86_400_000)
    assert export.headers["Authorization"].value == "Bearer s3cret"
    assert "s3cret" not in repr(config)
    assert config.targets["監査"].path == tmp_path / "audit.jsonl"
    assert config.targets["page"].directory == tmp_path
    assert config.schedules["nightly"].start_ms == 1_798_761_600_000


def test_warnings_name_what_is_unused_or_cannot_work(load, tmp_path):
    unused = ["rules.idle has no target", "targets.page has no rule"]
    assert load(GOOD.replace("audit.jsonl", "logs/audit.jsonl")).warnings(0) == [
        *unused,
        f"targets.監査: there is no directory {tmp_path}/logs",
        f"targets.page: {tmp_path}/page.sh is missing or not executable",
    ]
    (tmp_path / "page.sh").touch(0o700)
    assert load(GOOD).warnings(0) == unused


def test_oversized_files_are_refused_unread(load, tmp_path):
    with (tmp_path / "token").open("wb") as file:
        file.truncate(100 * 1024**3)  # Sparse.
    with pytest.raises(ConfigError, match="longer than the limit of 65,536 characters"):
        load(GOOD)
    with pytest.raises(ConfigError, match="larger than the limit of 256MiB"):
        load_config(tmp_path / "token")


def test_a_bom_and_crlf_change_nothing(load):
    assert load(GOOD.replace("\n", "\r\n\r\n", 5).replace("]\n", "]\r\n"), "utf-8-sig") == load(
        GOOD
    )


def test_secrets_can_be_left_unread(load, tmp_path):
    (tmp_path / "token").unlink()
    assert set(load(GOOD, read_secrets=False).rules) == {"terminated", "idle"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[daemon]", "[deamon]", "deamon: unknown key; did you mean 'daemon'?"),
        ('"1h30m"', "90", "daemon.history: '90' is not a duration"),
        ('"2GiB"', '"2 gigs"', "daemon.max_storage: '2 gigs' is not a size"),
        ("[buses.orders]", "[buses.orders]\nsize = 1", "buses.orders.size: unknown key"),
        ("[buses.orders]", '[buses."a/b"]', "buses: 'a/b' is not a name"),
        ('"http"', '"https"', 'targets.export.type: must be "http"'),
        ('timeout = "50ms"', "timout = 1", "targets.export.timout: unknown key; did you mean"),
        ('timeout = "50ms"', 'concurrency = "4"', "export.concurrency: expected a whole number"),
        ('timeout = "50ms"', "concurrency = 0", "export.concurrency: expected a whole number >= 1"),
        ('timeout = "50ms"', 'order_by = "id"', "targets.export: order_by:"),
        ('timeout = "50ms"', "rate = nan", "targets.export.rate:"),
        ('file = "token"', 'env = "NO_SUCH"', "targets.export.headers: the environment variable"),
        ('path = "audit.jsonl"', "", "targets.監査.path: is required"),
        ('["aws.ec2"]', '"aws.ec2"', "rules.terminated.pattern: source: values go in a list"),
        ('name = "export"', 'name = "exprt"', "targets[1]: there is no target 'exprt'; did you"),
        ('"$.detail"', '"detail"', "rules.terminated.targets[1]:"),
        ("[buses.orders]", "", "rules.idle.bus: there is no bus 'orders'; add [buses.orders]"),
        ("0 3 * * ? *", "0 25 * * ? *", "schedules.nightly.expression: hour"),
        (
            "00:00:00Z",
            "00:00:00",
            "schedules.nightly.start: '2027-01-01T00:00:00' has no time zone",
        ),
        ('source = "billing", ', "", "schedules.nightly.event: source is missing"),
        ("[buses.orders]", "[buses.orders", "line 6"),
        ('["監査", ', "[" + '"page", ' * 1000, "more than the limit of 1,000 targets"),
        ('[">", 100]', "[" * 3000 + "]" * 3000, "nested too deeply"),
        (
            "[targets.page]",
            '[targets.copy]\ntype = "file"\npath = "./audit.jsonl"\n[targets.page]',
            "targets.copy.path: targets.監査 writes the same file",
        ),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_an_error_names_the_file_and_the_key(load, old, new, message):
    assert old in GOOD
    with pytest.raises(ConfigError) as caught:
        load(GOOD.replace(old, new))
    assert "eventd.toml: " in str(caught.value)
    assert message in str(caught.value)


def test_another_encoding_is_named_as_the_cause(load):
    with pytest.raises(ConfigError, match="save the file as UTF-8"):
        load(GOOD, "utf-16")


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ('"detail": []', "detail must be a JSON object"),
        ('"detail": {}, "detail": 1', "detail must be a JSON object"),
        ('"detail": {"n": 1e999}', "detail is not valid JSON"),
        ('"detail": {}, "time": "noon"', "time: "),
        ('"detail": {}, "bus": "gone"', "there is no bus 'gone'"),
        ('"detail": {}, "dedup-key": "k"', "takes no dedup-key"),
        ('"detail": {}, "deliver-at": "2090-01-01T00:00:00Z"', "or deliver-at"),
    ],
)
def test_a_schedules_event_is_checked_in_full(load, rest, problem):
    event = f'{{"source": "a", "detail-type": "b", {rest}}}'
    with pytest.raises(ConfigError, match=f"schedules.s.event: .*{problem}"):
        load(f"[schedules.s]\nexpression = 'rate(1 day)'\nevent = '{event}'")


def test_a_pattern_written_as_tables_may_be_as_deep_as_any_other(load):
    config = load("[rules.r]\npattern = " + "{ a = " * 100 + "[1]" + " }" * 100)
    assert config.rules["r"].pattern == '{"a":' * 100 + "[1]" + "}" * 100
