"""PostgreSQL's text cannot hold a NUL, and users' text may. So it is escaped at the connection.

NUL is stored as U+0001 U+0001, and U+0001 as U+0001 U+0002, which keeps the order of names.
"""

import re

_JSONB_VERSION = b"\x01"
_PLAIN_JSON = re.compile(rb"\\\\|\\u000[01]")
_ESCAPED_JSON = re.compile(rb"\\\\|\\u0001\\u000[12]")
_TO_STORED = {rb"\\": rb"\\", rb"\u0000": rb"\u0001\u0001", rb"\u0001": rb"\u0001\u0002"}
_FROM_STORED = {stored: plain for plain, stored in _TO_STORED.items()}


def encode_text(text: str) -> bytes:
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def decode_text(data: bytes) -> str:
    return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()


def encode_json(text: bytes) -> bytes:
    if rb"\u000" in text:
        text = _PLAIN_JSON.sub(lambda found: _TO_STORED[found[0]], text)
    return _JSONB_VERSION + text


def decode_json(data: bytes) -> bytes:
    if rb"\u0001" in data:
        data = _ESCAPED_JSON.sub(lambda found: _FROM_STORED[found[0]], data)
    return data[len(_JSONB_VERSION) :]
