"""The two ways in which a resource is not made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eventd.config.values import ConfigError


class Mistake(Exception):
    """The template is wrong, so none of it takes effect."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Skipped(Exception):
    """It may be right on AWS, but eventd cannot make it. The rest of the template goes on."""


@contextmanager
def placing(
    path: Path, line: int | None = None, subject: str = "", hide: Callable[[str], str] = str
) -> Iterator[None]:
    """Turn a Mistake into a ConfigError that says where it is."""
    try:
        try:
            yield
        except RecursionError:
            raise Mistake("its conditions or values are nested too deeply") from None
    except Mistake as mistake:
        line = mistake.line or line
        place = f"{path}:{line}" if line else str(path)
        raise ConfigError(": ".join(filter(None, (place, subject, hide(str(mistake)))))) from None
