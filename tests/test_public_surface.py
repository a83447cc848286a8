"""The released Python names, commands, flags and configuration keys. Losing one breaks users."""

import inspect
import re
from importlib.metadata import entry_points

import pytest
import trustme
import typer

import eventd
import eventd.testing
from eventd.cli import app
from eventd.config.load import load_config

PUBLISHER = "(self, socket_path=None, *, timeout=60, url=None, token=None)"
SCHEDULE = (
    "(self, name, *, at=None, expression=None, event=None, targets=None, group='default',"
    " **settings)"
)
CANCEL = "(self, name, *, group='default')"
SEARCH = (
    "(self, *, since=None, until=None, pattern=None, text=None, bus=None, target=None, state=None,"
    " limit=None)"
)
QUEUE_CALLS = {
    "send": "(self, queue, body, *, group=None, dedup_id=None, delay=None, attributes=None)",
    "send_many": "(self, queue, bodies, *, group=None)",
    "receive": "(self, queue, limit=1, wait=None, visibility=None)",
    "ack": "(self, messages)",
    "nack": "(self, messages, *, delay=0)",
    "extend": "(self, messages, seconds)",
}
METHODS = {
    eventd.Client: {
        "__init__": PUBLISHER,
        "put": "(self, event)",
        "put_many": "(self, events)",
        "schedule": SCHEDULE,
        "cancel": CANCEL,
        "search": SEARCH,
        "trace": "(self, event_id)",
        **QUEUE_CALLS,
        "close": "(self)",
        "__enter__": "(self)",
        "__exit__": "(self, *_)",
    },
    eventd.AsyncClient: {
        "__init__": PUBLISHER,
        "put": "async (self, event)",
        "put_many": "async (self, events)",
        "schedule": f"async {SCHEDULE}",
        "cancel": f"async {CANCEL}",
        "search": SEARCH,
        "trace": "async (self, event_id)",
        **{name: f"async {called}" for name, called in QUEUE_CALLS.items()},
        "aclose": "async (self)",
        "__aenter__": "async (self)",
        "__aexit__": "async (self, *_)",
    },
    eventd.Message: {
        "json": "(self)",
        "ack": "(self)",
        "nack": "(self, delay=0)",
        "extend": "(self, seconds)",
    },
    eventd.RuleSet: {
        "__init__": "(self)",
        "add": "(self, name, pattern)",
        "remove": "(self, name)",
        "match": "(self, event)",
        "__len__": "(self)",
        "__contains__": "(self, name)",
    },
    eventd.testing.PrivateDaemon: {
        "put": "(self, event)",
        "delivered": "(self, target)",
        "dead_letters": "(self)",
        "advance": "(self, duration)",
        "wait": "(self)",
        "now": "(self)",
    },
}
ATTRIBUTES = {
    eventd.Client: {"endpoints"},
    eventd.AsyncClient: {"endpoints"},
    eventd.Message: {"id", "queue", "body", "group", "attributes", "receives", "receipt"},
}

EVENT = "--source= --detail-type= --detail= --bus="
LETTERS = "[ARG] --id= --target= --since= --until= --pattern="
FOUND = "--since= --until= --pattern= --text= --state= --limit="
SCHEDULES = "--group= --prefix= --due-before="
TEMPLATE = "--template= --parameter=..."
CALL = "--json --socket= --url="
# Arguments come in order. An option that takes a value ends in "=", or in "=..." if it repeats.
COMMANDS = {
    "eventd": "--socket= --url= --version --install-completion --show-completion",
    "eventd run": f"--config= --data-dir= --socket= --http= --clock= --store= --watch {TEMPLATE}",
    "eventd check": f"[ARG] --skip-secrets --json {TEMPLATE}",
    "eventd reload": CALL,
    "eventd init": "[ARG] --force",
    "eventd put": f"[ARG...] {EVENT} --at= --in= --dedup-key= --quiet -q {CALL}",
    "eventd schedule next": "ARG --timezone= --after= -n= --json",
    "eventd schedule add": (
        f"ARG ARG --event= {EVENT} --target=... --group= --timezone= --start= --end= --window="
        f" --missed= --max-late= --disabled --delete-after-completion {CALL}"
    ),
    "eventd schedule import": f"[ARG...] {CALL}",
    "eventd schedule list": f"{SCHEDULES} --count {CALL}",
    "eventd schedule show": f"ARG --group= {CALL}",
    "eventd schedule run": f"ARG --group= {CALL}",
    "eventd schedule delete": f"[ARG] {SCHEDULES} --dry-run --yes -y {CALL}",
    "eventd replay": (
        f"--since= --until= --target= --pattern= --bus= --rate= --name= --detach {CALL}"
    ),
    "eventd replay list": CALL,
    "eventd replay follow": f"ARG {CALL}",
    "eventd replay cancel": f"ARG {CALL}",
    "eventd status": f"[ARG] --problems --all --watch -w {CALL}",
    "eventd search": f"{FOUND} --bus= --target= {CALL}",
    "eventd deliveries": f"{FOUND} {CALL}",
    "eventd resend": f"ARG {CALL}",
    "eventd target test": f"ARG {CALL}",
    "eventd tail": f"--pattern= --bus= --target= --routes {CALL}",
    "eventd trace": f"ARG {CALL}",
    "eventd explain": f"[ARG...] --config= --id= --bus= --rule= --matched {CALL}",
    "eventd graph": f"--config= --format= {TEMPLATE} {CALL}",
    "eventd console": f"--print {CALL}",
    "eventd dlq list": f"{LETTERS} {CALL}",
    "eventd dlq show": f"{LETTERS} {CALL}",
    "eventd dlq redrive": f"{LETTERS} --rate= --dry-run {CALL}",
    "eventd dlq purge": f"{LETTERS} --dry-run --yes -y {CALL}",
    "eventd target pause": f"ARG {CALL}",
    "eventd target resume": f"ARG --rate= {CALL}",
    "eventd endpoint put": (f"ARG ARG --bus= --header=... --set=... --secret-file= {CALL}"),
    "eventd endpoint list": f"--prefix= --state= {CALL}",
    "eventd endpoint show": f"ARG {CALL}",
    "eventd endpoint rotate": f"ARG --overlap= --secret-file= {CALL}",
    "eventd endpoint delete": f"ARG --yes -y {CALL}",
    "eventd queue list": CALL,
    "eventd queue send": f"ARG [ARG...] --file=... --group= --dedup-id= --delay= {CALL}",
    "eventd queue receive": f"ARG --limit= --wait= --visibility= --ack {CALL}",
    "eventd queue peek": f"ARG --limit= {CALL}",
    "eventd queue redrive": f"ARG --to= --rate= {CALL}",
    "eventd queue purge": f"ARG --yes -y {CALL}",
    "eventd backup": "ARG --json --socket=",
    "eventd migrate": "--data-dir= --to= --config= --json",
    "eventd wait": f"--timeout= --drained --target= {CALL}",
    "eventd clock advance": f"ARG {CALL}",
}

EVERY_KEY = """
[daemon]
data_dir = "data"
store = { env = "EVENTD_STORE" }
socket = "events.sock"
socket_mode = "0660"
socket_group = "eventd"
http = "127.0.0.1:4010"
metrics = "127.0.0.1:4011"
max_connections = 100
max_event_size = "1MiB"
dedup_window = "5m"
history = "1d"
history_size = "1GiB"
max_storage = "10GiB"
account = "123456789012"
region = "eu-west-1"
allow_aws_sources = true
aws_quotas = true
log_level = "debug"

[api]
keys.SHOP = { secret = "a secret that is long enough", publish_only = true }
tokens.shop = { secret = { env = "TOKEN" }, can = ["publish", "consume", "read", "manage"] }
behind_proxy = true
tls_cert = "cert.pem"
tls_key = "key.pem"
allowed_hosts = ["events.example"]
allow_networks = ["192.0.2.0/24"]
deny_networks = ["198.51.100.0/24"]

[buses.orders]

[queues."work.fifo"]
visibility = "30s"
delay = "1s"
wait = "20s"
retention = "4d"
max_message_size = "256KiB"
max_receives = 5
dead_letter_queue = "dead.fifo"
content_dedup = true
dedup_scope = "group"

[targets.export]
type = "http"
url = { env = "EXPORT_URL" }
method = "PUT"
headers.Authorization = { file = "token", prefix = "Bearer " }
ca_file = "cert.pem"
signing_secret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz"
batch_size = 10
batch_bytes = "1MiB"
timeout = "5s"
concurrency = 2
max_retries = 3
max_age = "1h"
backoff_first = "1s"
backoff_max = "1m"
rate = 0.5
order_by = "$.detail.order"
shards = 2
max_backlog = 1000
when_full = "drop-oldest"
arn = "arn:aws:lambda:*:*:function:export"

[targets]
page = { type = "exec", command = ["true"], directory = ".", env = { KEY = "value" } }
audit = { type = "file", path = "audit.jsonl", ordered = true }
forward = { type = "bus", bus = "orders" }
work = { type = "queue", queue = "work.fifo" }

[targets.bill]
type = "function"
handler = "app.handler"
directory = "."
runtime = "python"
interpreter = "python3"
memory_mb = 256
env = { KEY = "value" }

[[targets.bill.triggers]]
queue = "plain"
batch_size = 100
window = "5s"
report_failures = true
filters = ['{"body": {"kind": ["sale"]}}']
concurrency = 2
enabled = true

[stacks.shop]
template = "template.yaml"
parameters = { Currency = "GBP" }
env = { KEY = "value" }
interpreter = "python3"

[rules.orders]
pattern = { source = ["shop"] }
bus = "default"
enabled = false
description = "Every order"
targets = [
  "forward",
  { name = "export", input = "{}" },
  { name = "page", input_path = "$.detail" },
  { name = "audit", input_paths = { id = "$.id" }, input_template = "<id>" },
]

[schedules.nightly]
expression = "cron(0 3 * * ? *)"
timezone = "Europe/Paris"
missed = "once"
max_late = "1h"
start = 2030-01-01T00:00:00Z
end = "2031-01-01T00:00:00Z"
window = "5m"
enabled = false
event = { source = "cron", detail-type = "Nightly", detail = {} }
bus = "orders"

[schedules.direct]
expression = "rate(1 hour)"
group = "reports"
delete_after_completion = true
targets = ["audit"]

[aws]
endpoint_url = "http://127.0.0.1:4566"
region = "eu-west-1"
"""
AWS_LOGINS = {
    "profile": 'profile = "shop"',
    "keys": 'access_key_id = "a"\nsecret_access_key = "b"\nsession_token = "c"',
}


def signature(function):
    """How it is called, without the annotations, which may widen."""
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return f"async {plain}" if inspect.iscoroutinefunction(function) else str(plain)


def test_the_exported_names_are_the_documented_ones(pytestconfig):
    assert set(eventd.__all__) == {
        *("Client", "AsyncClient", "EventRefused", "DaemonUnavailable", "ApiError"),
        *("Message", "RuleSet", "PatternError"),
    }
    assert set(eventd.testing.__all__) == {"PrivateDaemon", "start_eventd"}
    table = (pytestconfig.rootpath / "docs/python.md").read_text().partition("\n## ")[0]
    documented = re.findall(r"`(?:\w+\.)*(\w+)`", table)
    assert sorted(documented) == sorted(eventd.__all__ + eventd.testing.__all__)


@pytest.mark.parametrize("kind", METHODS, ids=lambda kind: kind.__name__)
def test_a_class_keeps_its_methods_and_gains_none_unnoticed(kind):
    assert {name: signature(getattr(kind, name)) for name in METHODS[kind]} == METHODS[kind]
    public = {name for name in dir(kind) if not name.startswith("_")}
    assert public - set(METHODS[kind]) == ATTRIBUTES.get(kind, set())


def test_errors_keep_their_bases_and_attributes():
    assert issubclass(eventd.PatternError, ValueError)
    assert issubclass(eventd.DaemonUnavailable, ConnectionError)
    assert eventd.DaemonUnavailable("stopped").results == []
    refused = eventd.EventRefused(code="InvalidEvent", message="why")
    assert (refused.code, refused.message, refused.results) == ("InvalidEvent", "why", [])


def test_the_fixture_keeps_its_arguments_and_its_plugin_name(start_eventd):
    assert (
        signature(start_eventd) == "(config='', real=(), aws=False, template=None, parameters=None)"
    )
    assert entry_points(group="pytest11")["eventd"].value == "eventd.testing"
    daemon = start_eventd()
    assert isinstance(daemon, eventd.testing.PrivateDaemon)
    assert daemon.socket_path.is_socket()


def usage(words):
    """A command's arguments and its options, spelled as in COMMANDS."""
    command = typer.main.get_command(app)
    for word in words.split()[1:]:
        command = command.get_command(typer.Context(command), word)
        assert command is not None, f"{words} is gone"
    arguments, options = [], set()
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            argument = "ARG" if parameter.nargs == 1 else "ARG..."
            arguments.append(argument if parameter.required else f"[{argument}]")
        elif not parameter.required:  # A call that left it out must still work.
            value = "" if parameter.is_flag else "=..." if parameter.multiple else "="
            options |= {name + value for name in parameter.opts}
    return arguments, options


@pytest.mark.parametrize("words", COMMANDS)
def test_a_command_keeps_its_arguments_and_options(words):
    arguments, options = usage(words)
    released = COMMANDS[words].split()
    assert arguments == [word for word in released if "ARG" in word]
    assert options >= {word for word in released if "ARG" not in word}


@pytest.mark.parametrize("login", AWS_LOGINS)
def test_a_file_with_every_released_key_loads(login, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "cert.pem")
    file = tmp_path / "eventd.toml"
    file.write_text(EVERY_KEY + AWS_LOGINS[login])
    config = load_config(file, read_secrets=False)
    assert set(config.targets) == {"export", "page", "audit", "forward", "work", "bill"}
