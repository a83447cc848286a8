"""Copies of new fresh deliveries for targets that keep up, which then need no query."""

from collections.abc import Iterable

from eventd.core.model import Position
from eventd.store.deliveries import Shard

MAX_BYTES = 8 * 1024**2
MAX_ROWS = 64  # For one shard.
_ROW_BYTES = 128
_ITEM_BYTES = 40

PendingRow = tuple[int, list[int]]  # A batch, and one shard's items in it.


class Arrivals:
    """Giving up on a shard is always safe: its next read goes to the database."""

    def __init__(self) -> None:
        self._rows: dict[Shard, list[PendingRow]] = {}
        self._since: dict[Shard, Position] = {}
        self._size_bytes = 0

    def add(self, rows: Iterable[tuple[Shard, int, list[int]]]) -> None:
        for shard, seq, items in rows:
            if (followed := self._rows.get(shard)) is not None:
                followed.append((seq, items))
                self._size_bytes += _ROW_BYTES + _ITEM_BYTES * len(items)
                if self._size_bytes > MAX_BYTES or len(followed) > MAX_ROWS:
                    self.forget(shard)

    def begin_read(self, shard: Shard, through: Position) -> list[PendingRow] | None:
        """All the shard's rows after `through`, if they are known. Later ones are collected."""
        is_known = self._since.get(shard) == through
        rows = self.forget(shard)
        self._rows[shard] = []
        return rows if is_known else None

    def end_read(self, shard: Shard, through: Position) -> None:
        """The shard has nothing fresh after `through`, but what has come since `begin_read`."""
        if shard in self._rows:
            self._since[shard] = through

    def forget(self, shard: Shard) -> list[PendingRow]:
        self._since.pop(shard, None)
        rows = self._rows.pop(shard, [])
        for _, items in rows:
            self._size_bytes -= _ROW_BYTES + _ITEM_BYTES * len(items)
        return rows

    def forget_all(self) -> None:
        for shard in list(self._rows):
            self.forget(shard)
