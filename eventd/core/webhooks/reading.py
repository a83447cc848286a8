"""A verified request's events. `detail` keeps the sender's bytes, unless they were a form."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Raw, Struct

from eventd.core import cloudevents
from eventd.core.envelope import BOM, MAX_DEPTH, OWN_SOURCE, SOURCE_KEY_MARK, Envelope, Webhook
from eventd.core.jsonpath import JsonPath
from eventd.core.rawjson import Document, skim, why_malformed
from eventd.core.units import shorten
from eventd.core.webhooks.forms import FORM, InvalidForm, parse_form
from eventd.core.webhooks.presets import Preset
from eventd.core.webhooks.selectors import Selector
from eventd.core.webhooks.verifying import Header

DEFAULT_TYPE = "Webhook"
MAX_ELEMENTS = 10_000
MAX_TYPE_CHARS = 256
MAX_KEPT_BYTES = 8 * 1024**2  # Of kept headers, over all the events of one request.

_LONG_TYPE = f"the type is longer than the limit of {MAX_TYPE_CHARS} characters"
_TYPE, _CHALLENGE = Selector("$.type"), Selector("$.challenge")
_is_like_json = re.compile(rb"(?:%b)?\s*+[\[{]" % BOM).match
_is_ssl_check = re.compile(rb"(?:token=[\w%-]*+&)?ssl_check=1(?:&token=[\w%-]*+)?").fullmatch


class BadBody(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Reading(Struct):
    envelopes: list[Envelope]
    keys: list[str | None]  # For each. Several have the same one if it is the whole request's.
    is_list: bool = False  # The body held any number of events, not just one.
    challenge: str | None = None  # A handshake, which is answered with this.


@dataclass(frozen=True, slots=True)
class Reader:
    name: str
    preset: Preset
    detail_type: Sequence[Selector]
    dedup_key: Sequence[Selector]
    uses_signed_id: bool
    split: JsonPath | None
    kept_headers: Sequence[str]
    is_cloudevents: bool
    source_names: frozenset[str]

    def is_probe(self, body: bytes) -> bool:
        """Slack tests the certificate with a request that it may not sign."""
        return _is_ssl_check(body[:1024]) is not None

    def read(
        self,
        header: Header,
        all_headers: Callable[[], Iterable[tuple[str, str]]],
        body: bytes,
        signed_id: str | None,
    ) -> Reading:
        """Raises BadBody."""
        if (header("Content-Encoding") or "identity").lower() != "identity":
            raise BadBody("the body is compressed; send it as it is")
        if self.preset.is_slack and self.is_probe(body):
            return Reading([], [])
        try:
            if self.is_cloudevents:
                reading = self._read_cloudevents(header, all_headers(), body)
            else:
                reading = self._read_plain(header, self._as_json(header, body), signed_id)
        except (InvalidForm, cloudevents.InvalidCloudEvent) as error:
            raise BadBody(str(error)) from None
        except UnicodeError:
            raise BadBody("the body is not UTF-8") from None
        except RecursionError:
            raise BadBody(f"the body is nested deeper than {MAX_DEPTH:,} levels") from None
        if self.kept_headers:
            self._keep_headers(header, reading.envelopes)
        return reading

    def _as_json(self, header: Header, body: bytes) -> bytes:
        """curl calls every body a form, so it must also look like one."""
        is_like_form = not _is_like_json(body) and b"=" in body
        if is_like_form and cloudevents.media_type(header("Content-Type") or "") == FORM:
            fields, field = parse_form(body), self.preset.form_field
            if field is None or not isinstance(inner := fields.get(field), str):
                return msgspec.json.encode(fields)
            body = inner.encode()
        return _checked(body)

    def _read_plain(self, header: Header, body: bytes, signed_id: str | None) -> Reading:
        document = Document(body)
        if self.preset.is_slack and _TYPE.in_document(document) == "url_verification":
            return Reading([], [], challenge=_CHALLENGE.in_document(document) or "")
        detail_type = _first(self.detail_type, header, document)
        delivery_id = signed_id if self.uses_signed_id else None
        delivery_id = delivery_id or _first(self.dedup_key, header, document)
        key = self._key(delivery_id) if delivery_id else None
        if self.split is None:
            if not body.startswith(b"{"):
                hint = '; for an event from each element, set split = "$"' * body.startswith(b"[")
                raise BadBody(f"the body must be a JSON object{hint}")
            return Reading([self._envelope(detail_type, body)], [key])
        found = self.split.select_in(document)
        if found is None or not found.startswith(b"["):
            raise BadBody(f"the body has no array at {self.split.text}")
        reading, seen = Reading([], [], is_list=True), set()
        for place, text in enumerate(_elements(found)):
            if not text.startswith(b"{"):
                raise BadBody(f"element {place} of {self.split.text} is not a JSON object")
            element, own_key = Document(text), None
            if key is None and (own_id := _first_in(self.dedup_key, element)):
                if (own_key := self._key(own_id)) in seen:
                    continue
                seen.add(own_key)
            own_type = detail_type or _first_in(self.detail_type, element)
            reading.envelopes.append(self._envelope(own_type, text))
            reading.keys.append(key or own_key)
        return reading

    def _envelope(self, detail_type: str | None, detail: bytes) -> Envelope:
        if detail_type and len(detail_type) > MAX_TYPE_CHARS:
            raise BadBody(_LONG_TYPE)
        if not (detail_type := detail_type or DEFAULT_TYPE).isascii():
            detail_type = _readable(detail_type)
        return Envelope(source=self.name, detail_type=detail_type, detail=Raw(detail))

    def _read_cloudevents(
        self, header: Header, all_headers: Iterable[tuple[str, str]], body: bytes
    ) -> Reading:
        kind = cloudevents.media_type(header("Content-Type") or "")
        if kind == cloudevents.BATCH:
            envelopes = self._read_batch(_checked(body))
        elif kind == cloudevents.STRUCTURED:
            envelopes = [self._allowed(cloudevents.from_structured(_checked(body)))]
        elif kind.startswith("application/cloudevents"):
            raise BadBody("CloudEvents must be in the JSON format")
        else:
            envelopes = [self._allowed(cloudevents.from_binary(all_headers, body))]
        firsts: dict[str, Envelope] = {}
        for each in envelopes:
            identity = f"{len(each.source)} {each.source}{cloudevents.own_id(each)}"
            firsts.setdefault(self._key(identity), each)
        return Reading(list(firsts.values()), list(firsts), kind == cloudevents.BATCH)

    def _read_batch(self, body: bytes) -> list[Envelope]:
        if not body.startswith(b"["):
            raise BadBody("a batch of CloudEvents must be a JSON array")
        envelopes = []
        for place, text in enumerate(_elements(body)):
            try:
                envelopes.append(self._allowed(cloudevents.from_structured(text)))
            except cloudevents.InvalidCloudEvent as error:
                raise BadBody(f"element {place}: {error}") from None
        return envelopes

    def _allowed(self, envelope: Envelope) -> Envelope:
        source = envelope.source
        if is_reserved(source) or (source != self.name and source in self.source_names):
            raise cloudevents.InvalidCloudEvent(f"it may not publish as {shorten(source)!r}")
        if len(envelope.detail_type) > MAX_TYPE_CHARS:
            raise cloudevents.InvalidCloudEvent(_LONG_TYPE)
        return envelope

    def _key(self, delivery_id: str) -> str:
        """Of one size, whatever the sender wrote."""
        text = f"{self.name} {delivery_id}".encode(errors="surrogatepass")
        return SOURCE_KEY_MARK + hashlib.blake2b(text, digest_size=16).hexdigest()

    def _keep_headers(self, header: Header, envelopes: list[Envelope]) -> None:
        kept = {name: _readable(x) for name in self.kept_headers if (x := header(name)) is not None}
        if sum(map(len, kept.values())) * len(envelopes) > MAX_KEPT_BYTES:
            raise BadBody("the kept headers are too large to go with so many events", 413)
        for envelope in envelopes:
            envelope.webhook = envelope.webhook or Webhook()
            envelope.webhook.headers = kept


def is_reserved(source: str) -> bool:
    return source == OWN_SOURCE or source.startswith("aws.")


def _checked(body: bytes) -> bytes:
    """It must be one value, or it could add keys to the envelope around it."""
    try:
        return bytes(skim(body.removeprefix(BOM)))
    except msgspec.DecodeError as error:
        raise BadBody(why_malformed(error, body) if body else "the body is empty") from None


def _elements(array: bytes) -> Iterable[bytes]:
    elements = msgspec.json.decode(array, type=list[Raw])
    if len(elements) > MAX_ELEMENTS:
        raise BadBody(f"there are more elements than the limit of {MAX_ELEMENTS:,}", 413)
    return map(bytes, elements)


def _first(selectors: Sequence[Selector], header: Header, body: Document) -> str | None:
    for selector in selectors:
        if found := selector.in_request(header, body):
            return found
    return None


def _first_in(selectors: Sequence[Selector], element: Document) -> str | None:
    return next(filter(None, (selector.in_document(element) for selector in selectors)), None)


def _readable(text: str) -> str:
    """A header may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
