"""Name the characters that a word processor or a web page leaves unseen in text."""

import re
import unicodedata

_UNUSUAL = re.compile(r"[^\t\n -~]")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0\ufe0e\ufe0f\u034f"  # Python calls these printable.


def first_invisible(text: str) -> str | None:
    """Words for the first character that shows as a space or as nothing, and is not a space."""
    for found in _UNUSUAL.finditer(text):
        if not found[0].isprintable() or found[0] in _BLANK_LETTERS:
            name = unicodedata.name(found[0], "a control character").lower()
            return f"the invisible character U+{ord(found[0]):04X} ({name})"
    return None


def hidden_cause(text: str, position: int) -> str:
    """What to add to a parser's error at `position`, if the character there is a look-alike."""
    found = text[position : position + 1]
    if found and found in _CURLY_QUOTES:
        return f"; {found} is a curly quote, so type a straight one"
    invisible = first_invisible(found)
    return f"; {invisible} is there, so retype it" if invisible else ""
