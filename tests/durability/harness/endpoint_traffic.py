"""An endpoint that is made once, and given a new secret in each of the daemon's lives."""

from eventd import Client
from eventd.config import endpoints
from eventd.service.endpoints import EndpointService
from tests.endpoints.support import is_signed

TARGET = "customer"
SHARE = 0.1
OLD_SECRET = "requests signed with a replaced secret"
CONFIGURATION = '[api]\nendpoint_networks = ["127.0.0.1/32"]\n'


class EndpointTraffic:
    def __init__(self, webhook, *, is_used):
        self.verified = 0
        self._is_used = is_used
        self._url = f"{webhook.url}/{TARGET}"
        self._secrets = []
        self._badly_signed = []

    def renew(self, daemon):
        if not self._is_used:
            return
        with Client(daemon.socket) as client:
            if self._secrets:
                answer = client.endpoints.rotate(TARGET, "0s")
            else:
                quick = {"backoff_first": "10ms", "backoff_max": "50ms"}
                answer = client.endpoints.put(
                    TARGET, self._url, {"detail": {"to": [TARGET]}}, **quick
                )
        self._secrets.append(answer["secret"])

    def address(self, detail, random):
        """An event says which secret was the latest when it was sent."""
        if self._is_used and random.random() < SHARE:
            detail["to"].append(TARGET)
            detail["secret"] = len(self._secrets) - 1

    def check(self, request):
        detail = request.json["detail"]
        if any(is_signed(request, x) for x in reversed(self._secrets[detail["secret"] :])):
            self.verified += 1
        else:
            self._badly_signed.append(detail["n"])

    def breaches(self):
        return {OLD_SECRET: self._badly_signed} if self._badly_signed else {}


def rotations_are_not_stored():
    async def rotate(service, name, secret, overlap_ms):
        return endpoints.rotated(service.get(name), endpoints.new_secret(), 0, overlap_ms)

    EndpointService.rotate = rotate
