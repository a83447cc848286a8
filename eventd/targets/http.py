"""The `http` target: one request for each event, or for each batch as a JSON array."""

import base64
import hashlib
import hmac
import math
import time
from collections.abc import Sequence

import orjson
from multidict import CIMultiDict

from eventd.config.http import header_path, parse_signing_keys, parse_url
from eventd.config.targets import EndpointTarget, HttpTarget
from eventd.core import cloudevents
from eventd.core.arn import split_arn
from eventd.core.jsonpath import JsonPath
from eventd.core.model import Delivery, Outcome
from eventd.runtime.clock import Clock
from eventd.targets.address_guard import PublicGuard
from eventd.targets.failures import Unsendable
from eventd.targets.http_answers import Answer, judge_answer, judge_error, with_whole_body
from eventd.targets.http_client import MAX_ANSWER_BYTES, HttpClient
from eventd.targets.http_connections import sockets_for
from eventd.targets.http_exchange import NETWORK_ERRORS
from eventd.targets.http_requests import basic_credentials, header_value, id_headers, url_secrets
from eventd.targets.payloads import as_json, as_json_array
from eventd.targets.redaction import Redactor, secret_values
from eventd.targets.sink import WHOLE_ANSWER_BYTES, Sink

_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": "eventd",
    "Accept-Encoding": "identity",
}


class _Structured(bytes):
    """A payload that has been made a CloudEvent already."""


class HttpSink(Sink):
    def __init__(self, name: str, target: HttpTarget, clock: Clock | None = None) -> None:
        """`clock` says when an endpoint's old secrets have run out."""
        self._target = target
        self._now_ms = (clock or Clock()).now_ms
        url = parse_url(target.url.value)
        self._url = url.with_user(None)
        headers = CIMultiDict(_DEFAULT_HEADERS)
        self._paths: dict[str, JsonPath] = {}
        secrets = url_secrets(url)
        if url.user or url.password:
            headers["Authorization"] = basic_credentials(url.user or "", url.password or "")
            secrets.append(headers["Authorization"])
        for header, value in target.headers.items():
            if path := header_path(value):
                self._paths[header] = path
            else:
                headers[header] = value.value.strip(" \t")
                secrets += secret_values([value])
        signing_secret = target.signing_secret.value if target.signing_secret else ""
        keys = parse_signing_keys(signing_secret) if signing_secret else []
        keys_until_ms = [(key, math.inf) for key in keys]
        guard = None
        if isinstance(target, EndpointTarget):
            guard = PublicGuard(target.allow_networks, target.deny_networks)
            for secret, until_ms in target.old_secrets:
                keys_until_ms += [(key, until_ms) for key in parse_signing_keys(secret.value)]
                secrets.append(secret.value.removeprefix("whsec_"))
        self._signers = [(hmac.new(key, digestmod="sha256"), ms) for key, ms in keys_until_ms]
        self._client = HttpClient(
            name, target.timeout_ms, headers=headers, ca_file=target.ca_file, guard=guard
        )
        self.descriptors = sockets_for(url)
        self._redactor = Redactor([*secrets, signing_secret.replace("whsec_", "")])
        if target.batch_size is not None:
            self.batch_count = target.batch_size
            self.batch_bytes = max(1, target.batch_bytes - target.batch_size - 1)  # Punctuation.
            if target.format == "cloudevents":
                self.envelope_growth_bytes = cloudevents.MAX_GROWTH_BYTES

    def finish_payload(self, delivery: Delivery) -> None:
        if self._target.format == "cloudevents" and self._target.batch_size is not None:
            delivery.payload = _Structured(_structured(delivery))

    def body_bytes(self, delivery: Delivery) -> int:
        if self._target.batch_size is None or delivery.payload is delivery.event:
            return len(delivery.payload) + self.envelope_growth_bytes
        return len(as_json(delivery) if self._target.format == "plain" else _structured(delivery))

    async def send(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        outcome, _ = await self._request(deliveries, MAX_ANSWER_BYTES)
        return [outcome] * len(deliveries)

    async def call(self, delivery: Delivery) -> tuple[Outcome, bytes]:
        return with_whole_body(*await self._request([delivery], WHOLE_ANSWER_BYTES))

    async def close(self) -> None:
        await self._client.close()

    async def _request(
        self, deliveries: Sequence[Delivery], most_bytes: int
    ) -> tuple[Outcome, Answer | None]:
        target = self._target
        if target.batch_size is None:
            (delivery,) = deliveries
            body = delivery.payload
            headers = id_headers(delivery.id)
            if target.webhook_id == "event-and-rule":
                headers["webhook-id"] = _id_with_rule(delivery)
            try:
                if target.format == "cloudevents":
                    body, headers["Content-Type"] = _structured(delivery), cloudevents.STRUCTURED
                elif target.format == "cloudevents-binary":
                    attributes, body = cloudevents.as_binary(*_event_and_data(delivery))
                    headers |= {name: header_value(name, x) for name, x in attributes.items()}
                for header, path in self._paths.items():
                    if (text := path.select_text(delivery.event)) is not None:
                        headers[header] = header_value(header, text)
            except Unsendable as error:
                return error.outcome, None
        elif target.format == "plain":
            body = as_json_array(deliveries)
            headers = id_headers(_batch_id(deliveries, body))
        else:
            body = b"[%b]" % b",".join(map(_structured, deliveries))
            headers = id_headers(_batch_id(deliveries, body)) | {"Content-Type": cloudevents.BATCH}
        if self._signers:
            self._sign(headers, body)
        try:
            answer = await self._client.request(
                target.method, self._url, headers, body, most_bytes=most_bytes
            )
        except NETWORK_ERRORS as error:
            return judge_error(error, target.timeout_ms), None
        return judge_answer(answer, self._redactor, as_aws=False), answer

    def _sign(self, headers: dict[str, str], body: bytes) -> None:
        """Standard Webhooks. Receivers check the time against theirs, so it is the real one."""
        headers["webhook-timestamp"] = timestamp = str(int(time.time()))
        start = f"{headers['webhook-id']}.{timestamp}.".encode()
        signatures, now_ms = [], self._now_ms()
        for keyed, until_ms in self._signers:
            if now_ms < until_ms:
                signer = keyed.copy()
                signer.update(start)
                signer.update(body)
                signatures.append("v1," + base64.b64encode(signer.digest()).decode())
        headers["webhook-signature"] = " ".join(signatures)


def _event_and_data(delivery: Delivery) -> tuple[bytes, bytes | None]:
    """What a transform made stands in for the detail. A pipe's message has no envelope."""
    event, arn = delivery.event, delivery.route.rule_arn
    if split_arn(arn).service == "pipes":
        fields = {"id": delivery.id, "source": arn, "detail-type": "Pipe Message", "detail": {}}
        return orjson.dumps(fields), as_json(delivery)
    return event, None if delivery.payload == event else as_json(delivery)


def _structured(delivery: Delivery) -> bytes:
    if type(delivery.payload) is _Structured:
        return delivery.payload
    return cloudevents.as_structured(*_event_and_data(delivery))


def _id_with_rule(delivery: Delivery) -> str:
    """The same at every retry, redrive and replay."""
    route = delivery.route
    names = repr((delivery.id, route.bus, route.rule, route.id)).encode()
    return "msg_" + hashlib.sha256(names).hexdigest()[:32]


def _batch_id(deliveries: Sequence[Delivery], body: bytes) -> str:
    """The same only for the same batch, so a receiver that drops repeats loses nothing."""
    members = [(delivery.id, delivery.batch, delivery.item) for delivery in deliveries]
    digest = hashlib.sha256(repr(members).encode())
    digest.update(body)
    return "batch_" + digest.hexdigest()[:32]
