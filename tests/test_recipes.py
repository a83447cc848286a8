"""The Compose file and the CI recipe, as far as they go with no container engine or CI service."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from eventd import Client
from tests.support.daemon import Daemon, event

CONFIG = Path(__file__).parents[1] / "config"
TOKEN = "a-secret-for-the-recipes"


def test_compose_gives_each_node_what_its_configuration_needs():
    services = yaml.safe_load((CONFIG / "docker/compose.yaml").read_text())["services"]
    settings = tomllib.loads((CONFIG / "docker/eventd.toml").read_text())
    listeners = {key: settings["daemon"][key].split(":")[1] for key in ("http", "metrics")}
    secrets = {
        settings["daemon"]["store"]["env"],
        settings["api"]["tokens"]["admin"]["secret"]["env"],
    }
    nodes = [service for service in services.values() if "build" in service]
    assert len({port for node in nodes for port in node["ports"]}) == 3
    for node in nodes:
        assert (CONFIG / "docker" / node["build"]["context"] / node["build"]["dockerfile"]).exists()
        assert secrets <= set(node["environment"])
        host, _, inside = node["ports"][0].split(":")
        assert (host, inside) == ("127.0.0.1", listeners["http"])
        assert f":{listeners['metrics']}/healthz" in node["healthcheck"]["test"][-1]


def test_two_nodes_on_the_compose_configuration_share_a_queue(database):
    config = (CONFIG / "docker/eventd.toml").read_text()
    config = config.replace("0.0.0.0:4010", "127.0.0.1:0").replace("0.0.0.0:4011", "127.0.0.1:0")
    options = {"env": {"EVENTD_STORE": database, "EVENTD_TOKEN": TOKEN}, "store": "sqlite"}
    with (
        Daemon(config, **options) as first,
        Daemon(config, **options) as second,
        Client(url=first.http_url, token=TOKEN) as sender,
        Client(url=second.http_url, token=TOKEN) as consumer,
    ):
        event_id = sender.put(event(source="shop"))
        assert [each.json()["id"] for each in consumer.receive("work", wait=20)] == [event_id]


def test_the_ci_recipe_passes_on_the_example_configuration(clone):
    steps = yaml.safe_load((CONFIG / "ci/github-actions.yml").read_text())["jobs"]["test"]["steps"]
    scripts = [step["run"] for step in steps if "eventd.toml" in step.get("run", "")]
    assert len(scripts) == 2
    (app := clone / "app").mkdir()
    shutil.copy(CONFIG / "eventd.toml", app)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "RUNNER_TEMP": str(clone)}
    for script in scripts:
        done = subprocess.run(
            ["bash", "-ec", script], cwd=app, env=environment, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
    assert b'"accepted"' in done.stdout
