"""Form bodies, as objects."""

from urllib.parse import unquote_to_bytes

FORM = "application/x-www-form-urlencoded"
MAX_FIELDS = 1_000


class InvalidForm(ValueError):
    pass


def parse_form(body: bytes) -> dict[str, str | list[str]]:
    """A name that comes more than once has a list."""
    pairs = body.replace(b"+", b" ").split(b"&", MAX_FIELDS)
    if len(pairs) > MAX_FIELDS:
        raise InvalidForm(f"the form has more fields than the limit of {MAX_FIELDS:,}")
    fields: dict[str, list[str]] = {}
    for pair in filter(None, pairs):
        name, _, value = pair.partition(b"=")
        fields.setdefault(_decode(name), []).append(_decode(value))
    return {name: values if values[1:] else values[0] for name, values in fields.items()}


def _decode(text: bytes) -> str:
    try:
        return unquote_to_bytes(text).decode()
    except UnicodeError:
        raise InvalidForm("the form is not UTF-8") from None
