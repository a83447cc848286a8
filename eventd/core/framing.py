"""Cut a byte stream into the events socket's lines."""

from io import BytesIO

from eventd.core.envelope import BOM, too_large
from eventd.core.model import Refused

_OPENING_BRACE = ord("{")


class LineFramer:
    """Gives each non-blank line once, perhaps with its line break: removing that means a copy.

    An over-long one is refused in its place, and not kept.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._partial = bytearray()
        self._refusal: Refused | None = None  # Of the line being skipped.

    @property
    def partial_bytes(self) -> int:
        return len(self._partial)

    def feed(self, data: bytes) -> list[bytes | Refused]:
        whole = BytesIO(data).readlines()  # Much quicker than `split`.
        rest = whole.pop() if whole and not data.endswith(b"\n") else b""
        lines: list[bytes | Refused] = []
        if whole and (self._partial or self._refusal):
            self._extend(whole.pop(0)[:-1])
            lines = self.finish()
        limit = self.max_bytes
        for line in whole:
            if line[0] == _OPENING_BRACE and len(line) <= limit:  # As nearly every line is.
                lines.append(line)
            elif entry := self._unusual(line[:-1]):
                lines.append(entry)
        self._extend(rest)
        return lines

    def finish(self) -> list[bytes | Refused]:
        """End the current line, as a newline or the end of the stream does."""
        entry = self._refusal or self._unusual(bytes(self._partial))
        self._partial, self._refusal = bytearray(), None
        return [entry] if entry else []

    def abandon(self, refusal: Refused) -> None:
        """Skip the rest of the current line, and answer it with `refusal`."""
        self._partial, self._refusal = bytearray(), refusal

    def _extend(self, piece: bytes) -> None:
        if self._refusal is None:
            self._partial += piece
            if len(self._partial) > self.max_bytes + len(BOM + b"\r"):
                self.abandon(too_large(self.max_bytes))

    def _unusual(self, line: bytes) -> bytes | Refused:
        line = line.removeprefix(BOM).removesuffix(b"\r")
        if len(line) > self.max_bytes:
            return too_large(self.max_bytes)
        return line.strip()
