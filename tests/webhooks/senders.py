"""Requests as each sender makes them. Where its maker has a library, that does the signing."""

import base64
import hashlib
import hmac
import http.client
import json
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

SECRET = "whsec_" + base64.b64encode(b"a secret for the tests only!").decode()
LISTEN = '[daemon]\nwebhooks = "127.0.0.1:0"\n'
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.body)


def source(name, verify="none", **keys):
    keys = {"verify": verify} | ({} if verify == "none" else {"secret": SECRET}) | keys
    return f"[sources.{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


def request(daemon, path, body=b"", headers=JSON, method="POST"):
    with closing(http.client.HTTPConnection(daemon.ready["webhooks"], timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.read(), response.headers)


def post(daemon, name, body, headers=JSON):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return request(daemon, f"/in/{name}", body, headers)


def _digest(secret, body):
    return hmac.digest(secret.encode(), body, hashlib.sha256)


def github(body, key="1", secret=SECRET, age_s=0):
    return {
        "X-Hub-Signature-256": "sha256=" + _digest(secret, body).hex(),
        "X-GitHub-Event": "push",
        "X-GitHub-Delivery": key,
    }


def shopify(body, key="1", secret=SECRET, age_s=0):
    return {
        "X-Shopify-Hmac-Sha256": base64.b64encode(_digest(secret, body)).decode(),
        "X-Shopify-Topic": "orders/create",
        "X-Shopify-Webhook-Id": key,
    }


def stripe(body, key="1", secret=SECRET, age_s=0):
    from stripe import WebhookSignature

    at = int(time.time() - age_s)
    return {
        "Stripe-Signature": WebhookSignature.generate_signature_header(body.decode(), secret, at)
    }


def slack(body, key="1", secret=SECRET, age_s=0):
    from slack_sdk.signature import SignatureVerifier

    at = str(int(time.time() - age_s))
    signature = SignatureVerifier(secret).generate_signature(timestamp=at, body=body)
    return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": at}


def standard(body, key="1", secret=SECRET, age_s=0, brand="webhook"):
    from standardwebhooks import Webhook

    at = int(time.time() - age_s)
    signature = Webhook(secret).sign(key, datetime.fromtimestamp(at, UTC), body.decode())
    return {f"{brand}-id": key, f"{brand}-timestamp": str(at), f"{brand}-signature": signature}


def svix(body, key="1", secret=SECRET, age_s=0):
    return standard(body, key, secret, age_s, "svix")


def gitlab_token(body, key="1", secret=SECRET, age_s=0):
    return {"X-Gitlab-Token": secret, "X-Gitlab-Event": "Push Hook", "Idempotency-Key": key}


def gitlab_signed(body, key="1", secret=SECRET, age_s=0):
    return standard(body, key, secret, age_s) | {"X-Gitlab-Event": "Push Hook"}
