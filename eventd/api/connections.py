"""A port's open connections, and which of them gives way to a newcomer."""

from collections.abc import Callable, Hashable

End = Callable[[], object]


class Connections:
    """By address, so that one host's flood closes only its own."""

    def __init__(self) -> None:
        self._hosts: dict[Hashable, str] = {}
        self._by_host: dict[str, dict[Hashable, End]] = {}  # Longest idle first, at both levels.

    def __len__(self) -> int:
        return len(self._hosts)

    def add(self, connection: Hashable, host: str, end: End) -> None:
        self._hosts[connection] = host
        self._by_host.setdefault(host, {})[connection] = end
        self.note_use(connection)

    def note_use(self, connection: Hashable) -> None:
        if (host := self._hosts.get(connection)) is not None:
            ends = self._by_host[host] = self._by_host.pop(host)
            ends[connection] = ends.pop(connection)

    def remove(self, connection: Hashable) -> None:
        if (host := self._hosts.pop(connection, None)) is not None:
            del self._by_host[host][connection]
            if not self._by_host[host]:
                del self._by_host[host]

    def end_one(self) -> None:
        """The one idle longest, of the host that has the most."""
        connection, end = next(iter(max(self._by_host.values(), key=len).items()))
        self.remove(connection)
        end()
