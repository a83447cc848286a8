"""Copies of new `pending` rows for targets that keep up, which then need no query to find work."""

from collections.abc import Iterable

from eventd.core.model import Position

MAX_BYTES = 4 * 1024**2
MAX_ROWS = 64  # For one target.
_ROW_BYTES = 128

PendingRow = tuple[int, bytes]  # A batch, and the target's items in it.


class Arrivals:
    """Giving up on a target is always safe: its next read goes to the database."""

    def __init__(self) -> None:
        self._followed: dict[str, tuple[Position, list[PendingRow]]] = {}
        self._size_bytes = 0

    def follow(self, target: str, through: Position) -> None:
        """The target has nothing fresh after `through`, in any batch announced so far."""
        self._followed[target] = through, []

    def add(self, rows: Iterable[tuple[str, int, int, bytes]]) -> None:
        for target, seq, _, items in rows:
            if followed := self._followed.get(target):
                followed[1].append((seq, items))
                self._size_bytes += _ROW_BYTES + len(items)
                if self._size_bytes > MAX_BYTES or len(followed[1]) > MAX_ROWS:
                    self.pop(target)

    def pop(self, target: str, through: Position | None = None) -> list[PendingRow] | None:
        """Stop following the target. Returns all its rows after `through`, if they are known."""
        since, rows = self._followed.pop(target, (None, []))
        for _, items in rows:
            self._size_bytes -= _ROW_BYTES + len(items)
        return rows if since is not None and since == through else None
