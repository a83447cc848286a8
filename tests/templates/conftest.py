from contextlib import ExitStack

import pytest

from eventd.cli.offline import read_whole
from tests.support.commands import cli
from tests.templates.support import App, write

__all__ = ["cli"]


@pytest.fixture
def load(tmp_path):
    """`load(text, Name="value")` gives the configuration that a template comes to."""

    def read(text, config=None, file="template.yaml", **parameters):
        write(tmp_path, {file: text, "eventd.toml": config or ""})
        given = [f"{key}={value}" for key, value in parameters.items()]
        return read_whole(tmp_path / "eventd.toml", tmp_path / file, given, read_secrets=True)

    return read


@pytest.fixture
def start_app(tmp_path, store):
    """Writes the files, one of them template.yaml, and runs that on the manual clock."""
    with ExitStack() as stack:

        def start(files, *flags, config=""):
            write(tmp_path, files)
            template = str(tmp_path / "template.yaml")
            return stack.enter_context(App(config, "--template", template, *flags, store=store))

        yield start
