"""The templates and static files, read and compiled once."""

import hashlib
from datetime import datetime
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2

from eventd.api.console import charts, drawing, formats
from eventd.api.console.links import fits, hidden_field, url
from eventd.api.console.visit import Context
from eventd.core.units import counted, format_size, shorten

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Renderer:
    def __init__(self) -> None:
        found = sorted((files(__package__) / "static").iterdir(), key=lambda each: each.name)
        contents = {each.name: each.read_bytes() for each in found}
        # The digest is in their path, so a browser may keep them for good.
        digest = hashlib.blake2s(b"".join(contents.values()), digest_size=6).hexdigest()
        self.static = {
            url("static", digest, name): (body, _TYPES[PurePath(name).suffix])
            for name, body in contents.items()
        }
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            finalize=formats.in_plain_order,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= _FILTERS
        self._templates.globals |= {
            "url": url,
            "fits": fits,
            "hidden_field": hidden_field,
            "static": lambda name: url("static", digest, name),
            "charts": charts,
            "box": (drawing.BOX_WIDTH, drawing.BOX_HEIGHT),
        }
        self._templates.globals["ui"] = self._templates.get_template("ui.html").module
        for name in self._templates.list_templates():
            self._templates.get_template(name)

    def page(self, name: str, context: Context) -> str:
        return self._templates.get_template(f"{name}.html").render(context)

    def has_live_part(self, name: str) -> bool:
        return "live" in self._templates.get_template(f"{name}.html").blocks

    def live_part(self, name: str, context: Context) -> str:
        template = self._templates.get_template(f"{name}.html")
        return "".join(template.blocks["live"](template.new_context(context)))


_FILTERS: dict[str, Any] = {
    "number": "{:,}".format,
    "counted": counted,
    "size": format_size,
    "shorten": shorten,
    "weekday": lambda text: f"{datetime.fromisoformat(text):%a}",
    "age": formats.age,
    "brief": formats.brief,
    "label": formats.label,
    "moment": formats.moment,
    "pretty": formats.pretty,
    "seconds": formats.seconds,
    "text": lambda raw: bytes(raw).decode(),
    "with_commands": formats.with_commands,
}
