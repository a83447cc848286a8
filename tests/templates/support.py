import json
import textwrap

import pytest

from eventd.config.values import ConfigError
from tests.queues.support import Queues, bodies
from tests.support.daemon import eventually

PLACE = "us-east-1:123456789012"
ROLE = "arn:aws:iam::123456789012:role/any"


def write(directory, files):
    for name, text in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(text, indent=1) if isinstance(text, dict) else text
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        if isinstance(text, str) and text.startswith("#!"):
            path.chmod(0o755)


def resource(kind, **properties):
    return {"Type": f"AWS::{kind}", "Properties": properties}


def function(**properties):
    defaults = {"Runtime": "python3.13", "Handler": "app.handler", "CodeUri": "src"}
    return resource("Serverless::Function", **defaults | properties)


def arn(name):
    return {"Fn::GetAtt": [name, "Arn"]}


def error_of(load, *arguments, **keywords):
    """The message, from the file's own name on."""
    with pytest.raises(ConfigError) as caught:
        load(*arguments, **keywords)
    path, _, rest = str(caught.value).partition(":")
    return f"{path.rpartition('/')[2]}:{rest}"


def skipped(config):
    listed = [each for stack in config.loaded for each in stack.resources]
    return {each.id: each.reason for each in listed if each.state == "skipped"}


class App(Queues):
    def __init__(self, config, *flags, **options):
        super().__init__(config, **options)
        self.flags += flags

    def bodies(self, queue):
        """It takes them."""
        self.wait()
        queue = self.named(queue)
        for message in (messages := queue.receive()):
            queue.delete(message)
        return bodies(messages)

    def printed(self, text):
        """Waits for a function to print it."""
        return eventually(lambda: [line for line in self.log() if text in json.dumps(line)])
