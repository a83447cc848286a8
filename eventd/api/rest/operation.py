"""What the operations have in common."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

import msgspec

from eventd.core.units import LAST_MS
from eventd.service.services import Services

Lines = AsyncIterator[dict[str, Any] | list[dict[str, Any]] | bytes]
"""A line of the reply, a page of lines, or bytes to send as they are."""

Operation = Callable[[Services, Any], Lines]
Rate = Annotated[float, msgspec.Meta(ge=0.0001, le=1e9)]
Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=LAST_MS)]


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    pass
