import socket
import ssl

import pytest
import trustme
import uvloop

from eventd.targets.factory import open_sink
from tests.support.moto_server import moto  # noqa: F401
from tests.targets.support import Server


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def serve():
    servers = []

    async def start(*answers, tls=None):
        servers.append(server := Server(answers))
        await server.start(tls)
        return server

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture
async def sink_for(tmp_path):
    sinks = []

    def make(target):
        sinks.append(open_sink("t", target, tmp_path))
        return sinks[-1]

    yield make
    for sink in sinks:
        await sink.close()


@pytest.fixture
def refusing_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent_url():
    """A port that takes connections and never reads them. They use no descriptor of ours."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def tls(tmp_path):
    """A server's context, and the ca_file that trusts it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, ca_file
