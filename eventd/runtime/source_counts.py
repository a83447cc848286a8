"""What each webhook source has been sent since the start."""

from typing import Any

from msgspec import Struct

from eventd.core.units import time_or_none


class SourceCounts(Struct, array_like=True):
    """Of requests. The times are real, also under the manual clock."""

    verify: str = ""
    bus: str = ""
    accepted: int = 0
    duplicates: int = 0
    refused: int = 0
    accepted_ms: int | None = None
    refused_ms: int | None = None
    last_refusal: str | None = None
    is_refusing: bool = False  # The latest request was refused.

    @property
    def _latest_ms(self) -> int:
        return max(self.accepted_ms or 0, self.refused_ms or 0)

    def plus(self, other: "SourceCounts") -> "SourceCounts":
        """With another node's."""
        last_to_refuse = max(self, other, key=lambda each: each.refused_ms or 0)
        return SourceCounts(
            self.verify,
            self.bus,
            self.accepted + other.accepted,
            self.duplicates + other.duplicates,
            self.refused + other.refused,
            max(self.accepted_ms or 0, other.accepted_ms or 0) or None,
            last_to_refuse.refused_ms,
            last_to_refuse.last_refusal,
            max(self, other, key=lambda each: each._latest_ms).is_refusing,
        )

    def describe(self) -> dict[str, Any]:
        return {
            "verify": self.verify,
            "bus": self.bus,
            "state": "refusing" if self.is_refusing else "ok",
            "accepted": self.accepted,
            "duplicates": self.duplicates,
            "refused": self.refused,
            "last_accepted_at": time_or_none(self.accepted_ms),
            "last_refusal": self.last_refusal,
            "last_refusal_at": time_or_none(self.refused_ms),
        }
