"""A rate with a burst, as a value that is told the time."""


class Pace:
    """A second's worth may come at once."""

    __slots__ = ("_free_at_s", "rate")

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._free_at_s = float("-inf")  # When all that was taken has been paid for.

    def wait_s(self, now_s: float) -> float:
        """How long until one more is allowed."""
        return max(0.0, self._free_at_s - now_s - max(0.0, 1 - 1 / self.rate) - 1e-9)

    def take(self, now_s: float, count: float = 1) -> None:
        self._free_at_s = max(self._free_at_s, now_s) + count / self.rate
