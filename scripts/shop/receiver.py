"""The shop's webhooks. The CRM is down, and billing refuses some orders."""

import json
import random
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """The daemon hangs up when it stops."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(random.lognormvariate(-4.5, 0.6))
        status, words = _answer(self.path, sent)
        self.send_response(status)
        self.send_header("Content-Length", str(len(words)))
        self.end_headers()
        self.wfile.write(words.encode())

    def log_message(self, *_):
        pass


def _answer(path, sent):
    if path == "/crm":
        return 503, "down for maintenance"
    if path == "/billing" and sent.get("currency") == "XTS":
        return 422, f"order {sent['order']} has an unknown currency"
    if path == "/billing" and sent.get("total") == 0:
        return 400, "nothing to bill"
    if path == "/billing" and random.random() < 0.02:
        return 500, "try again"
    return 200, "ok"
