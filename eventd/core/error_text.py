"""Read the facts that libraries give only in the words of an error.

No other module looks inside such words, so a library that changes them breaks one set of tests.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_AT = r"(?: - at `\$(?P<path>[^`]*)`)?"
# msgspec's validation errors. The last form fits any text.
_FORMS = (
    r"Object contains unknown field `(?P<unknown_key>.*?)`",
    r"Object missing required field `(?P<missing_key>.*?)`",
    r"Expected `(?P<wanted_type>\w+)[^`]*`, got `(?P<given_type>\w+)`",
    r"Expected `str` of length (?:>= (?P<min_length>\d+)|<= (?P<max_length>\d+))",
    r".*?",
)


class Invalid(NamedTuple):
    """Why msgspec refused a value. A fact that the error does not state is None."""

    reason: str  # msgspec's own words, without the path.
    path: str  # As in ".resources[0]", or empty for the whole value.
    unknown_key: str | None = None
    missing_key: str | None = None
    wanted_type: str | None = None  # The first, if several would do.
    given_type: str | None = None
    min_length: int | None = None
    max_length: int | None = None

    def reworded(self, type_words: Mapping[str, str]) -> str:
        """The reason, with `type_words` in place of msgspec's names for types."""
        if not self.reason.startswith(("Expected", "Invalid enum")):
            return self.reason
        text = self.reason.replace(" | null", "").replace("Invalid enum", "unknown")
        text = re.sub(r"`(\w+)`", lambda word: type_words.get(word[1], word[1]), text)
        return text[0].lower() + text[1:]


def read_invalid(error: Exception) -> Invalid:
    """`error` is a msgspec.ValidationError."""
    matches = (re.fullmatch(f"(?P<reason>{form}){_AT}", str(error), re.DOTALL) for form in _FORMS)
    facts: dict[str, Any] = next(filter(None, matches)).groupdict()
    for name in ("min_length", "max_length"):
        facts[name] = int(facts[name]) if facts.get(name) else None
    facts["path"] = (facts["path"] or "").replace("[...]", "")  # msgspec's mark for any dict key.
    return Invalid(**facts)


def is_truncated(error: Exception) -> bool:
    """Whether msgspec reached the end of the text in the middle of a value."""
    return "truncated" in str(error)


def malformed_reason(error: Exception) -> str:
    """msgspec's words, except that they call half a surrogate pair a bad hex escape."""
    return str(error).replace("end of hex escape", r"end of a \u escape or surrogate pair")


def is_nested_too_deep(error: Exception) -> bool:
    """Whether orjson gave up at its limit on nesting."""
    return "depth" in str(error) or "recursion" in str(error)


def is_out_of_threads(error: BaseException) -> bool:
    """Whether the system refused Python a thread."""
    return isinstance(error, RuntimeError) and error.args == ("can't start new thread",)
