"""As much of the control socket's first protocol as it takes to compare with a revision on it."""

import http.client
import socket
from contextlib import closing

import orjson

from eventd.core.units import parse_duration_ms
from scripts.bench.harness import expect


class FirstControl:
    def __init__(self, path):
        self._path = path

    def stream(self, operation, **arguments):
        if "duration" in arguments:
            arguments["duration_ms"] = parse_duration_ms(arguments.pop("duration"))
        if "documents" in arguments:
            arguments["lines"] = arguments.pop("documents")
        with closing(http.client.HTTPConnection("eventd")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self._path))
            connection.request("POST", f"/v1/{operation}", orjson.dumps(arguments))
            *lines, ending = map(orjson.loads, connection.getresponse())
        expect(operation, ending, {"done": True})
        return lines

    def call(self, operation, **arguments):
        lines = self.stream(operation, **arguments)
        if operation == "schedule/import":
            return {"saved": sum(line.get("saved", 0) for line in lines)}
        return lines[0]

    def close(self):
        pass
