"""Looking for words in an event's JSON text, whatever their case and however they are escaped."""

import orjson


class Words:
    def __init__(self, text: str) -> None:
        self._words = list(dict.fromkeys(text.casefold().split()))
        self._encoded = [word.encode() for word in self._words]

    def are_in(self, body: bytes) -> bool:
        if b"\\" not in body and body.isascii():
            lowered = body.lower()
            return all(map(lowered.__contains__, self._encoded))
        return all(map(_unescaped(body).casefold().__contains__, self._words))


def _unescaped(body: bytes) -> str:
    """All of the text is read as one JSON string."""
    if b"\\" not in body:
        return body.decode()
    inside = body.replace(rb"\\", rb"\u005c").replace(rb"\"", b'"').replace(b'"', rb"\"")
    return str(orjson.loads(b'"%b"' % inside.replace(b"\t", b" ")))
