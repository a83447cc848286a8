"""The shop of `scripts/demo`, from its link to its clean end."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from eventd.api.console.links import url
from tests.support.console import Visitor
from tests.support.daemon import eventually
from tests.support.processes import spawned


def test_the_demo_prints_a_link_to_a_shop_in_trouble(pytestconfig):
    with (
        tempfile.TemporaryDirectory() as directory,  # tmp_path can be too long for a socket's name.
        spawned(
            [sys.executable, "-m", "scripts.shop"],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"TMPDIR": directory},
            stdout=subprocess.PIPE,
        ) as demo,
    ):
        try:
            link = urlsplit(demo.stdout.readline().decode().strip())
            assert link.hostname == "127.0.0.1"
            visitor = Visitor(SimpleNamespace(ready={"http": link.netloc}))
            assert visitor.get(f"{link.path}?{link.query}").status == 303
            eventually(lambda: "crm: 503: down for maintenance" in visitor.get(url()).text)
        finally:
            demo.terminate()
            status = demo.wait(60)
        assert (status, list(Path(directory).iterdir())) == (0, [])
