"""The examples in the README and the manual work as written, and their links lead somewhere.

A block marked `console` needs root, systemd or another machine, and is not run.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from eventd.config.load import read_config
from eventd.config.values import Converter
from eventd.core.patterns import parse_pattern
from tests.support.daemon import NO_REAL_AWS, Daemon, eventually
from tests.support.processes import spawned

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
INDEX, TUTORIAL = ROOT / "docs/README.md", ROOT / "docs/tutorial.md"
TOKEN = "a-secret-for-the-examples"
RUNBOOK_ROUTE = f"""
[api.tokens.admin]
secret = "{TOKEN}"
can = ["publish", "read", "manage"]

[targets.export]
type = "http"
url = "%s"

[queues.work]
max_receives = 5
dead_letter_queue = "work-dead"

[targets.to-work]
type = "queue"
queue = "work"

[rules.sales]
pattern = '{{"source": ["shop"]}}'
targets = ["to-work"]

[rules.big-orders]
pattern = '{{"source": ["shop"], "detail": {{"total": [{{"numeric": [">", 100]}}]}}}}'
targets = ["export"]
"""


def blocks(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```$", page.read_text(), re.M | re.S)
    return [re.sub(f"^{indent}", "", text, flags=re.M) for indent, text in found]


def pages_with(*languages):
    pages = [page for page in MANUAL if any(blocks(page, language) for language in languages)]
    pages = [page for page in pages if page != TUTORIAL]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(command, directory, environment):
    done = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def shell(text, directory, environment):
    return run(["bash", "-euo", "pipefail", "-c", text], directory, environment)


def test_the_readme_delivers_its_event(clone):
    start, publish, test = blocks(README, "sh")
    assert os.access(ROOT / test.strip(), os.X_OK)
    ours = ("EVENTD_", "XDG_", "VENV", "RUNTIME_DIRECTORY")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment["HOME"] = str(clone)
    log = clone / "log"
    with (
        log.open("w") as output,
        spawned([start.strip()], cwd=clone, env=environment, stdout=output) as daemon,
    ):
        try:
            eventually(lambda: '"ready"' in log.read_text() or daemon.poll() is not None)
            event_id, line = shell(publish, clone, environment).splitlines()
            eventually(lambda: '"delivered"' in log.read_text())
        finally:
            daemon.terminate()
    assert json.loads(line)["id"] == event_id
    assert json.loads(line)["detail"]["state"] == "terminated"


def test_the_tutorial_bills_both_orders_and_ships_each_once():
    (config,), (code,) = blocks(TUTORIAL, "toml"), blocks(TUTORIAL, "python")
    with Daemon(re.sub(r":401\d", ":0", config)) as daemon:
        (daemon.directory / "app.py").write_text(code)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"EVENTD_SOCKET": str(daemon.socket), "PATH": path}
        script = "".join(blocks(TUTORIAL, "sh")).replace("127.0.0.1:4012", daemon.ready["webhooks"])
        printed = shell(script, daemon.directory, environment)
        assert "KeyError: 'currency'" in printed
        assert "catches up by itself" not in printed  # Its one failure is a dead letter.
        for line in ("billed order 1 for 120 EUR", "billed order 2 for 80 EUR"):
            eventually(lambda line=line: line in daemon.log_path.read_text())
        assert daemon.status()["queues"]["to-ship"]["visible"] == 2


@pages_with("sh", "python")
def test_commands_and_programs_run(page, webhook):
    if "curl " in "".join(blocks(page, "sh")) and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    example = (ROOT / "config/eventd.toml").read_text().replace("../.run/", "")
    with Daemon(example + RUNBOOK_ROUTE % webhook.url, "--http", "127.0.0.1:0") as daemon:
        shutil.copytree(ROOT / "config", daemon.directory / "config")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
        environment |= NO_REAL_AWS | {
            "EVENTD_SOCKET": str(daemon.socket),
            "EVENTD_TOKEN": TOKEN,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(daemon.directory),
            "AWS_ENDPOINT_URL": daemon.http_url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "https_proxy": webhook.url,  # An example that would call AWS fails on loopback.
        }

        def local(text):
            return text.replace("127.0.0.1:4010", daemon.ready["http"])

        shell(local("".join(blocks(page, "sh"))), daemon.directory, environment)
        for number, program in enumerate(blocks(page, "python")):
            path = daemon.directory / f"test_example_{number}.py"
            path.write_text(local(program))
            runner = ["-m", "pytest", "-q"] if "def test_" in program else []
            run([sys.executable, *runner, path], daemon.directory, environment)


@pages_with("toml")
def test_configurations_are_valid(page, tmp_path):
    for text in blocks(page, "toml"):
        document = tomllib.loads(text)
        # An excerpt may leave out what it refers to.
        targets = document.setdefault("targets", {})
        for rule in document.get("rules", {}).values():
            for entry in rule.get("targets", ()):
                name = entry if isinstance(entry, str) else entry["name"]
                targets.setdefault(name, {"type": "file", "path": name})
        for target in targets.values():
            if "bus" in target:
                document.setdefault("buses", {}).setdefault(target["bus"], {})
        read_config(document, Converter(tmp_path, read_secrets=False))


def test_patterns_are_valid():
    patterns = blocks(ROOT / "docs/patterns.md", "json")
    assert patterns
    for text in patterns:
        parse_pattern(text)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    listed = INDEX.read_text()
    assert [page.name for page in MANUAL if f"({page.name})" not in listed] == [INDEX.name]
