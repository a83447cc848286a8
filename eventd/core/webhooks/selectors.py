"""Where a source finds a request's type and its id: in fixed text, a header or a path."""

from eventd.core.jsonpath import JsonPath
from eventd.core.rawjson import Document, as_text
from eventd.core.webhooks.verifying import Header

_HEADER = "header:"
_ELEMENT = "element:"


class Selector:
    __slots__ = ("header", "is_for_element", "path", "text")

    def __init__(self, text: str) -> None:
        """Raises PathError."""
        self.text = text
        self.is_for_element = text.startswith(_ELEMENT)
        self.header = text.removeprefix(_HEADER).strip() if text.startswith(_HEADER) else None
        is_path = self.is_for_element or text.startswith("$")
        self.path = JsonPath(text.removeprefix(_ELEMENT)) if is_path else None

    def in_request(self, header: Header, body: Document) -> str | None:
        if self.header is not None:
            return header(self.header)
        if self.path is None:
            return self.text
        return None if self.is_for_element else self.in_document(body)

    def in_document(self, document: Document) -> str | None:
        value = None if self.path is None else self.path.select_in(document)
        return None if value is None or value in (b"null", b"[]") else as_text(value)
