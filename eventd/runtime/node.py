"""What a node says of itself."""

from functools import cache


@cache
def version() -> str:
    from importlib.metadata import version  # Slow to import, and few starts need it.

    return version("eventd")
