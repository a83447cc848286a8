"""Follows config/docker/Dockerfile in a directory that debootstrap fills, and routes an event."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from string import Template

ROOT = Path(__file__).resolve().parents[1]
CONFIG = """
[targets.audit]
type = "file"
path = "/var/lib/eventd/audit.jsonl"

[rules.all]
pattern = '{"source": ["shop"]}'
targets = ["audit"]
"""


class Image:
    def __init__(self, top):
        self.top = top
        self.environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        self.user, self.directory = "root", "/"
        self.entry_point, self.arguments = [], []

    def follow(self, instruction, text):
        match instruction:
            case "FROM":
                suite = text.removeprefix("debian:").removesuffix("-slim")
                subprocess.run(["debootstrap", "--variant=minbase", suite, self.top], check=True)
                if authorities := os.environ.get("PIP_CERT"):  # For a private package index.
                    shutil.copy(authorities, self.top / "etc/pip-ca.pem")
                    self.environment["PIP_CERT"] = "/etc/pip-ca.pem"
            case "RUN":
                subprocess.run(self.command("sh", "-c", text), check=True)
            case "COPY":
                *sources, place = text.split()
                (destination := self.top / place.lstrip("/")).mkdir(parents=True, exist_ok=True)
                for source in (ROOT / name for name in sources):
                    if source.is_dir():
                        shutil.copytree(source, destination, symlinks=True, dirs_exist_ok=True)
                    else:
                        shutil.copy(source, destination)
            case "ENV":
                pairs = shlex.split(Template(text).substitute(self.environment))
                self.environment |= dict(pair.split("=", 1) for pair in pairs)
            case "USER":
                self.user = text
            case "WORKDIR":
                self.directory = text
            case "ENTRYPOINT":
                self.entry_point = json.loads(text)
            case "CMD":
                self.arguments = json.loads(text)
            case _:
                assert instruction == "VOLUME", f"{instruction} is not understood"

    def command(self, *words):
        """As in a container, the program is process 1 and has a /proc of its own."""
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        apart = ["unshare", "--pid", "--kill-child", f"--mount-proc={self.top}/proc"]
        inside = ["chroot", f"--userspec={self.user}:{self.user}", self.top]
        return [*apart, *inside, "env", "-i", "-C", self.directory, *settings, *words]


def route_an_event(image):
    def eventd(*words):
        return subprocess.check_output(image.command("eventd", *words), text=True)

    (image.top / "etc/eventd").mkdir()
    (image.top / "etc/eventd/eventd.toml").write_text(CONFIG)
    command = image.command(*image.entry_point, *image.arguments)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as container:
        try:
            assert any('"ready"' in line for line in container.stdout), "the daemon did not start"
            event_id = eventd("put", "--source", "shop", "--detail-type", "Sale").strip()
            eventd("wait", "--timeout", "30s")
            assert event_id in (image.top / "var/lib/eventd/audit.jsonl").read_text()
            first = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text()
            os.kill(int(first), signal.SIGTERM)
            assert container.wait(30) == 0, "the daemon did not stop cleanly"
        finally:
            container.kill()


def main():
    text = (ROOT / "config/docker/Dockerfile").read_text().replace("\\\n", "")
    with tempfile.TemporaryDirectory(prefix="eventd-image-") as directory:
        image = Image(Path(directory, "top"))
        for line in text.splitlines():
            if line and not line.startswith("#"):
                image.follow(*line.split(" ", 1))
        subprocess.run(image.command("python", "-c", "import asyncpg, zstandard"), check=True)
        route_an_event(image)
    print("ok: the image's daemon routed an event, and stopped cleanly")


if __name__ == "__main__":
    main()
