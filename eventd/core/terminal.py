"""Keep other people's text from acting on a terminal."""

import re

# C0 and C1 controls, line and paragraph separators, and the marks that reorder text.
_UNSAFE = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[\x00-\x1f{_UNSAFE}]")
_IN_JSON = re.compile(f"[{_UNSAFE}]")


def escape_controls(text: str) -> str:
    return _IN_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)


def escape_json_controls(json_text: str) -> str:
    """JSON has already escaped the C0 controls. The result is JSON with the same meaning."""
    return _IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", json_text)
