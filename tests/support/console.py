"""The console over plain HTTP, as a browser with no scripts would use it."""

import html
import json
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode

from eventd.api.console.links import url


class Shown(NamedTuple):
    status: int
    headers: dict
    html: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.html)).split())

    def values(self, pattern):
        return [html.unescape(found) for found in re.findall(pattern, self.html)]

    @property
    def next(self):
        return next(iter(self.values(r'rel="next" href="([^"]*)"')), None)

    @property
    def hidden(self):
        """The hidden fields of the last form."""
        form = self.html.rpartition("<form")[2]
        found = re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', form)
        return [(key, html.unescape(value)) for key, value in found]


class Visitor:
    def __init__(self, daemon):
        self.daemon = daemon
        self.cookie = ""

    def log_in(self, secret=None):
        """With a token's secret, or else by a link."""
        if secret is None:
            answer = self.get(self.daemon.control.call("console/link")["path"])
        else:
            answer = self.post(url("login"), {"token": secret})
        assert answer.status == 303, answer.text
        return self

    @property
    def csrf(self):
        return self.get(url("publish")).values(r'name="csrf" value="([^"]*)"')[0]

    def get(self, path, **headers):
        return self._ask("GET", path, None, headers)

    def post(self, path, fields, **headers):
        return self._ask("POST", path, urlencode(fields), headers)

    def press(self, action, **fields):
        return self.post(url(f"do/{action}"), fields | {"csrf": self.csrf})

    @contextmanager
    def watch(self, page):
        """Yields the answer's status, and an iterator of its messages."""
        with self._request("GET", f"{url('live')}?{page}", None, {}) as answer:
            yield answer.status, (json.loads(x[6:]) for x in answer if x.startswith(b"data: "))

    def _ask(self, method, path, body, headers):
        with self._request(method, path, body, headers) as answer:
            if cookie := answer.headers.get("Set-Cookie"):
                self.cookie = cookie.partition(";")[0]
            return Shown(answer.status, answer.headers, answer.read().decode())

    @contextmanager
    def _request(self, method, path, body, headers):
        with closing(HTTPConnection(self.daemon.ready["http"], timeout=100)) as connection:
            connection.request(method, path, body, {"Cookie": self.cookie} | headers)
            with connection.getresponse() as answer:
                yield answer
