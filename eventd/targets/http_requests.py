"""Put other people's text into headers and URLs, where it must stay text."""

import base64
import re
from urllib.parse import quote

from yarl import URL

from eventd.config.http import is_header_value
from eventd.targets.failures import Unsendable
from eventd.targets.redaction import SHORTEST_TOKEN_CHARS

MAX_HEADER_BYTES = 8000  # Of a value taken from an event. Common servers stop at 8 KiB a line.
_is_plain_id = re.compile(r"[A-Za-z0-9_-]+").fullmatch


def id_headers(event_id: str) -> dict[str, str]:
    """Percent-encoded where need be. A webhook id has no dots, since they part what is signed."""
    if _is_plain_id(event_id):
        return {"webhook-id": event_id, "X-Eventd-Event-Id": event_id}
    encoded = quote(event_id, safe="!#$&'()*+,/:;=?@[]")
    return {"webhook-id": encoded.replace(".", "%2E"), "X-Eventd-Event-Id": encoded}


def header_value(name: str, text: str) -> str:
    if not is_header_value(text):
        raise Unsendable(f"header {name}: the value holds a line break or control character")
    if len(text.encode()) > MAX_HEADER_BYTES:
        raise Unsendable(
            f"header {name}: the value is over the limit of {MAX_HEADER_BYTES:,} bytes"
        )
    return text.strip(" \t")


def basic_credentials(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def url_secrets(url: URL) -> list[str]:
    """The parts of a URL that may be a token: all but its scheme, host and port."""
    pieces = [*url.parts, *url.raw_parts, *url.query, *url.query.values()]
    found = [url.raw_path_qs, url.raw_path, url.path, url.raw_query_string, url.query_string]
    found += [url.user or "", url.password or ""]
    found += [piece for piece in pieces if len(piece) >= SHORTEST_TOKEN_CHARS]
    found += [value for value in url.query.values() if len(value) > 3]
    return [text for text in found if text != "/"]
