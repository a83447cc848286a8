"""Hiding a target's secrets in what it answers or prints."""

import html
import json
import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import quote, quote_plus

from eventd.config.values import Secret

HIDDEN = "***"
SHORTEST_TOKEN_CHARS = 8  # Anything shorter could well be part of an ordinary word.


def secret_values(settings: Iterable[Secret]) -> list[str]:
    """All but the short values written in place, such as "1" or "debug"."""
    return [s.value for s in settings if not s.in_place or len(s.value) >= SHORTEST_TOKEN_CHARS]


class Redactor:
    """Hides secrets that a target echoes, whole or by the word, as they are or escaped."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = [secret for secret in secrets if secret.strip()]

    @cached_property
    def _spellings(self) -> list[str]:
        """Longest first, so that none is left half hidden by another."""
        words = [word for secret in self.secrets for word in secret.split()]
        found = set()
        for text in self.secrets + [word for word in words if len(word) >= SHORTEST_TOKEN_CHARS]:
            data = text.encode(errors="replace")
            in_json = json.dumps(text)[1:-1]  # Only `json` writes \u escapes, as many servers do.
            found |= {text, data.decode("latin-1"), html.escape(text)}
            found |= {in_json, in_json.replace("/", "\\/"), quote(data), quote_plus(data)}
        return sorted(found, key=len, reverse=True)

    @property
    def longest_chars(self) -> int:
        return len(self._spellings[0]) if self._spellings else 0

    def hide(self, text: str) -> str:
        for spelling in self._spellings:
            if len(spelling) >= SHORTEST_TOKEN_CHARS:
                text = text.replace(spelling, HIDDEN)
            elif spelling in text:
                before = r"(?<![^\W_])" if spelling[0].isalnum() else ""
                text = re.sub(rf"{before}{re.escape(spelling)}(?![^\W_])", HIDDEN, text)
        return text

    def hide_in_beginning(self, text: str) -> str:
        """As `hide`, for text that may have been cut off in the middle of a secret."""
        text = self.hide(text)
        for spelling in self._spellings:
            start = text.find(spelling[:3], max(0, len(text) - len(spelling)))
            while start >= 0 and not spelling.startswith(text[start:]):
                start = text.find(spelling[:3], start + 1)
            if start >= 0:
                text = text[:start] + HIDDEN
        return text
