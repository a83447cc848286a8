"""A daemon with tokens, and plain HTTP to it."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlencode

RIGHTS = {
    "admin": ["publish", "consume", "read", "manage"],
    "shop": ["publish"],
    "reader": ["read"],
    "operator": ["manage"],
    "worker": ["consume"],
}
SECRETS = {name: f"{name[::-1]}-5f0c1d9e7a3b4c62" for name in RIGHTS}
TOKENS = "".join(
    f'[api.tokens.{name}]\nsecret = "{SECRETS[name]}"\ncan = {json.dumps(can)}\n'
    for name, can in RIGHTS.items()
)
HTTP = ("--http", "127.0.0.1:0")
FILE = {"type": "file", "path": "out.jsonl"}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.body)


def connect(daemon):
    return http.client.HTTPConnection(
        "127.0.0.1", int(daemon.ready["http"].rpartition(":")[2]), timeout=60
    )


def ask(daemon, route, body=None, *, token="admin", headers=None, **query):
    """`route` is as in "GET /api/status". A body that is not bytes is sent as JSON."""
    method, path = route.split(" ")
    sent = {"Authorization": f"Bearer {SECRETS.get(token, token)}"} if token else {}
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    with closing(connect(daemon)) as connection:
        target = f"{path}?{urlencode(query)}" if query else path
        connection.request(method, target, body, sent | (headers or {}))
        response = connection.getresponse()
        return Answer(response.status, response.read(), response.headers)


def pages(daemon, path, **query):
    cursor = {}
    while True:
        answer = ask(daemon, f"GET {path}", **query, **cursor)
        assert answer.status == 200, answer.body
        yield answer.json["items"]
        if answer.json["next"] is None:
            return
        cursor = {"cursor": answer.json["next"]}


def listed(daemon, path, **query):
    return [item for page in pages(daemon, path, **query) for item in page]
