"""Nodes of one cluster, and what tests of several ask of them."""

import http.client
import json
from contextlib import ExitStack, closing

from prometheus_client.parser import text_string_to_metric_families

from tests.aws.support import Aws
from tests.support.stores import fresh_store


class Nodes(ExitStack):
    """Starts nodes on one database, which is a fresh one unless `url` is given."""

    def __init__(self, url=None):
        super().__init__()
        self.url = url or self.enter_context(fresh_store())

    def make(self, config="", *flags, url=None):
        """A node that has yet to start. A `config` of None is no file."""
        node = Aws(config or "", "--store", url or self.url, *flags)
        self.callback(node.close)
        if config is None:
            node.config_path = None
        return node

    def start(self, *configs):
        """One for each, oldest first. Each has heard of all the others."""
        nodes = [self.make(config).start() for config in configs]
        for node in nodes:
            node.status()
        return nodes


def rule_for(source, *targets):
    """Configuration that sends one source's events to the targets."""
    pattern = json.dumps({"source": [source]})
    return f"[rules.{source}]\npattern = '{pattern}'\ntargets = {list(targets)}\n"


def target(name, **keys):
    return f"[targets.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


def written(nodes, name="out.jsonl"):
    """A file target's lines on all the nodes, once all have been delivered."""
    nodes[0].wait()
    return [line for node in nodes for line in node.written(name)]


def get(node, path):
    """The status and text of a page on the control socket."""
    with closing(http.client.HTTPConnection("eventd")) as connection:
        connection.sock = node.connect(node.control.address.control_socket)
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def metrics(node):
    """Each sample's value, by its name and its labels' values."""
    status, text = get(node, "/metrics")
    assert status == 200, text
    return {
        " ".join([sample.name.removeprefix("eventd_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
