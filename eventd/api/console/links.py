"""The console's URLs."""

import re
from urllib.parse import quote, urlencode

ROOT = "/console/"
_is_ours = re.compile(r"/console/[!-\[\]-~]*").fullmatch


def url(page: str = "", /, *names: str, **query: object) -> str:
    """An empty argument is left out."""
    path = "/".join([page, *map(_segment, names)])
    given = urlencode({key: x for key, x in query.items() if x not in (None, "")}, doseq=True)
    return f"{ROOT}{path}?{given}" if given else ROOT + path


def name_in(segment: str) -> str:
    """Of a segment that has been percent-decoded."""
    return segment[1:] if re.fullmatch(r"~+\.\.?", segment) else segment


def inside(target: str | None) -> str:
    """Where a browser may be sent on to: nowhere but the console."""
    return target if target and _is_ours(target) else ROOT


def _segment(name: str) -> str:
    """A browser would resolve `.` and `..`, however they were encoded."""
    return "~" + name if re.fullmatch(r"~*\.\.?", name) else quote(name, safe="")
